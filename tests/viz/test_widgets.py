import ipywidgets
import pytest

from lowpcl import viz


def test_controls_suit_their_values_and_reach_the_function():
    calls = []

    def draw(data, size=3, kind="b", flag=False, shape=None):
        calls.append((data, size, kind, flag, shape))
        return viz.bars({kind: size}, xlabel="size")

    widget = viz.explore(
        draw, "mine", size=range(5), kind=["a", "b"], flag=[True, False], shape={"wide": (1, 9)}
    )
    kinds = [type(control) for control in widget.controls.values()]
    assert kinds == [ipywidgets.SelectionSlider, *[ipywidgets.Dropdown] * 3]
    widget.controls["size"].value = 4
    assert calls == [("mine", 3, "b", False, (1, 9)), ("mine", 4, "b", False, (1, 9))]


def test_an_error_on_a_move_is_raised_and_takes_the_pictures_place():
    widget = viz.explore(viz.accesses, 10, vector_size=[4, 5])
    with pytest.raises(ValueError, match="vector_size"):
        widget.controls["vector_size"].value = 5
    assert widget.image not in widget.children
    assert "ValueError: vector_size is 5" in widget.children[-1].value
    widget.controls["vector_size"].value = 4
    assert widget.children[-1] is widget.image


@pytest.mark.parametrize(
    ("typed", "value"), [("8", 8), (" 7.2", 8), ("-1", 2), ("99", 16), ("many", 4), ("", 4)]
)
def test_a_typed_number_picks_the_nearest_value(typed, value):
    def draw(size=4):
        return viz.bars({"size": size}, xlabel="")

    widget = viz.explore(draw, size=[2, 4, 8, 16])
    slider, box = widget.children[0].children[0].children
    box.value = typed
    assert (slider.value, box.value) == (value, str(value))
    slider.value = 2
    assert box.value == "2"


def test_pyplot_is_left_no_figure_to_show_again():
    from matplotlib import pyplot

    own = pyplot.figure()
    widget = viz.explore(lambda n: pyplot.subplots(n)[0], n=[1, 2])
    widget.controls["n"].value = 2
    assert pyplot.get_fignums() == [own.number]
    pyplot.close(own)


@pytest.mark.parametrize("choices", [4, "naive", []])
def test_a_control_needs_several_values(choices):
    with pytest.raises(TypeError, match="pass a range, a list or a dict"):
        viz.explore(viz.accesses, 10, vector_size=choices)


def test_the_function_must_return_its_figure():
    with pytest.raises(TypeError, match="what draw returns"):
        viz.explore(lambda size: None, size=[1, 2])
