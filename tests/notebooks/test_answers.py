"""Each exercise accepts different right answers, and refuses plausible wrong ones with a hint."""

import pytest
from course import NOTEBOOKS, answers, solutions

from lowpcl import viz
from lowpcl.tools.course.exercises import exercises_of

each_exercise = pytest.mark.parametrize("name", [n for nn in NOTEBOOKS for n in exercises_of(nn)])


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


@each_exercise
def test_nonsense_gets_a_hint_and_a_blank_gets_none(name, capsys):
    for answer in (lambda *_: 1 / 0, lambda *args: print(len(args)), lambda *_: "7", object()):
        assert not viz.check_exercise(name, answer)
        assert "\nHint: " in capsys.readouterr().out
    assert not viz.check_exercise(name, None)
    assert capsys.readouterr().out.startswith("Not solved yet")
