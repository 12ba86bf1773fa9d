"""Each exercise accepts different right answers, and refuses plausible wrong ones with a hint."""

import kernel_answers
import pytest
from course import NOTEBOOKS, answers, solutions

from lowpcl import viz
from lowpcl.tools.course import workbench
from lowpcl.tools.course.exercises import exercises_of
from lowpcl.tools.course.kernel_report import KernelReport

each_exercise = pytest.mark.parametrize("name", [n for nn in NOTEBOOKS for n in exercises_of(nn)])


@pytest.fixture(autouse=True)
def no_pictures_or_second_opinions(monkeypatch):
    """They would take most of the time, and tests/viz/test_workbench.py has them."""
    monkeypatch.setattr(workbench, "_second_opinion", lambda report, *_: report)
    monkeypatch.setattr(KernelReport, "plot", lambda _: None)


@each_exercise
def test_right_answers(name, capsys):
    number, variable = name.split(".")
    others = answers(number)["RIGHT"][variable]
    assert others
    for answer in (solutions(number)[variable], *others):
        solved, reply = viz.check_exercise(name, answer), capsys.readouterr().out
        assert solved and reply.splitlines()[-1].startswith("Correct"), reply


@each_exercise
def test_wrong_answers(name, capsys):
    number, variable = name.split(".")
    mistakes = answers(number)["WRONG"][variable]
    assert len(mistakes) >= 3
    for i, answer in enumerate(mistakes):
        solved, reply = viz.check_exercise(name, answer), capsys.readouterr().out
        assert not solved and "Not yet" in reply and "\nHint: " in reply, f"WRONG[{i}]: {reply}"


@pytest.mark.parametrize(
    ("old", "new", "hint"),
    [
        (" + (1L << (30 + shift))", "", "look at the rounding"),
        ("sum = 0;", "sum = 0", "syntax error"),
        (" + bias[column]", "", "the bias"),
        ("if (row >= m || column >= n) return;", "", "hangs over an edge"),
    ],
)
def test_a_puzzles_hint_suits_the_mistake(old, new, hint, capsys):
    (source,) = kernel_answers.edited("12", "tiled", (old, new))
    assert not viz.check_exercise("12.tiled", source)
    assert hint in capsys.readouterr().out.partition("Hint: ")[2]


@each_exercise
def test_nonsense_gets_a_hint_and_a_blank_gets_none(name, capsys):
    for answer in (lambda *_: 1 / 0, lambda *args: print(len(args)), lambda *_: "7", object()):
        assert not viz.check_exercise(name, answer)
        assert "\nHint: " in capsys.readouterr().out
    assert not viz.check_exercise(name, None)
    assert capsys.readouterr().out.startswith("Not solved yet")
