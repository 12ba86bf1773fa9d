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


def test_an_error_on_a_move_is_raised():
    widget = viz.explore(viz.accesses, 10, vector_size=[4, 5])
    with pytest.raises(ValueError, match="vector_size"):
        widget.controls["vector_size"].value = 5


@pytest.mark.parametrize("choices", [4, "naive", []])
def test_a_control_needs_several_values(choices):
    with pytest.raises(TypeError, match="pass a range, a list or a dict"):
        viz.explore(viz.accesses, 10, vector_size=choices)


def test_the_function_must_return_its_figure():
    with pytest.raises(TypeError, match="what draw returns"):
        viz.explore(lambda size: None, size=[1, 2])
