import numpy as np
import pytest

from lowpcl import QArray, viz


@pytest.mark.parametrize(
    ("got", "expected", "reply"),
    [
        (None, 1, "Is a `return` missing?"),
        ([1, 2], np.int8([1, 2]), "Correct"),
        ([1, 2], [[1, 2]], "shape (2,), but (1, 2) is right"),
        (np.arange(20) % 19, np.arange(20), "1 of 20 values differ; at [19] you gave 0, but 19"),
        (np.int8([1]), QArray(np.int8([1])), "you gave a ndarray, but a QArray is right"),
        (QArray(np.int8([1]), 0.5), QArray(np.int8([1])), "scale=0.5"),
        ("1", 1, "you gave '1', but 1 is right"),
    ],
)
def test_check_function_says_what_differs(got, expected, reply, capsys):
    viz.check_function(lambda: got, lambda: expected, [()], hint="Think.")
    printed = capsys.readouterr().out
    assert reply in printed
    assert ("Hint: Think." in printed) == printed.startswith("Not yet")


def test_an_answer_cannot_change_its_case(capsys):
    viz.check_function(lambda x: x.clear() or 0, len, [([1, 2],)], hint="")
    assert "you gave 0, but 2 is right" in capsys.readouterr().out


@pytest.mark.parametrize(("answer", "reply"), [(0, "Correct"), (1, "Hint"), (None, "Not solved")])
def test_check_answer(answer, reply, capsys):
    viz.check_answer(answer, lambda x: x == 0, hint="Less.")
    assert reply in capsys.readouterr().out


def test_a_blank_is_not_a_mistake(capsys):
    def blank(x):
        """Double x."""
        return None

    viz.check_function(blank, abs, [(1,)], hint="Think.")
    assert capsys.readouterr().out.startswith("Not solved yet")


def test_an_exception_names_its_line_and_gets_the_hint(capsys):
    def inverse(x):
        return 1 // x

    viz.check_function(inverse, abs, [(1,), (0,)], hint="Think.")
    reply = capsys.readouterr().out
    assert reply.startswith("Not yet. For (0), `return 1 // x` raised ZeroDivisionError")
    assert reply.endswith("\nHint: Think.\n")


@pytest.mark.parametrize(("name", "known"), [("03.round", "03.round_once"), ("99", "02.largest_k")])
def test_an_unknown_exercise_is_named(name, known):
    with pytest.raises(ValueError, match=f"{name}.*{known}"):
        viz.check_exercise(name, 1)
