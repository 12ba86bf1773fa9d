"""Exercises that check themselves. An answer of None means "not solved yet", and is no error.

The exercises of the notebook NN_title.ipynb are in notebooks/exercises/NN_title.py. Each is a
function that takes the answer, and raises `NotYet` unless it is right.
"""

import copy
import dis
import functools
import inspect
import runpy
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import resources
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.values import QArray

_UNSOLVED = "Not solved yet: put your answer in place of None, and run this cell again."
_DOING_NOTHING = {"RESUME", "NOP", "LOAD_CONST", "RETURN_CONST", "RETURN_VALUE"}


class NotYet(Exception):
    """What is wrong with an answer, as a phrase. `hint` replaces the exercise's usual one."""

    def __init__(self, wrong: str, hint: str = "") -> None:
        super().__init__(wrong)
        self.hint = hint


class Unsolved(Exception):
    """The answer is still the blank that the notebook came with."""


@dataclass(frozen=True)
class Verdict:
    """True if the exercise is solved. It has been printed, so a notebook shows no more of it."""

    solved: bool
    reply: str = ""
    is_blank: bool = False

    def __bool__(self) -> bool:
        return self.solved

    def _ipython_display_(self) -> None:
        pass


# Each exercise's checked answers in order, which `lowpcl grade` reads.
attempts: defaultdict[str, list[tuple[Any, Verdict]]] = defaultdict(list)


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return " ".join(np.array2string(np.asarray(value), separator=", ", threshold=16).split())
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}..."


def difference(got: Any, expected: Any, rtol: float = 0) -> str | None:
    if isinstance(got, QArray) != isinstance(expected, QArray):
        return f"you gave a {type(got).__name__}, but a {type(expected).__name__} is right"
    if isinstance(expected, QArray):
        return difference(got.params, expected.params) or difference(got.values, expected.values)
    if np.shape(got) != np.shape(expected):
        return f"your result has shape {np.shape(got)}, but {np.shape(expected)} is right"
    same = np.isclose(got, expected, rtol, 0) if rtol else np.asarray(got) == np.asarray(expected)
    wrong = np.argwhere(~np.atleast_1d(same))
    if not len(wrong):
        return None
    if np.size(expected) <= 8:
        return f"you gave {_short(got)}, but {_short(expected)} is right"
    at = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {np.size(expected)} values differ; at {list(at)} "
        f"you gave {np.asarray(got)[at]}, but {np.asarray(expected)[at]} is right"
    )


def require(holds: Any, otherwise: str, *, hint: str = "") -> None:
    if not holds:
        raise NotYet(otherwise, hint)


def require_equal(got: Any, expected: Any, rtol: float = 0, *, hint: str = "") -> None:
    if wrong := difference(got, expected, rtol):
        raise NotYet(wrong, hint)


class _Watched:
    """A student's function. It gets copies of its arguments, and we remember the last ones."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.calls = function, 0
        self.args: tuple[Any, ...] = ()

    def __call__(self, *args: Any) -> Any:
        self.args, self.calls = args, self.calls + 1
        try:
            result = self.function(*copy.deepcopy(args))
        except Exception as error:
            own = traceback.extract_tb(error.__traceback__)[1:]
            code = f"`{own[0].line}`" if own and own[0].line else "your function"
            raise NotYet(f"{code} raised {type(error).__name__}: {error}") from error
        if result is None and self._is_blank():
            raise Unsolved
        require(result is not None, "your function gave None. Is a `return` missing?")
        return result

    def _is_blank(self) -> bool:
        return inspect.isfunction(self.function) and all(
            step.opname in _DOING_NOTHING for step in dis.get_instructions(self.function)
        )


class Steps:
    """The functions that a notebook builds on, by name. A student's may replace any of them.

    Each gets copies of its arguments, as it did when it was checked. So `w /= scale` is harmless.
    """

    def __init__(self, **functions: Callable[..., Any]) -> None:
        for name, function in functions.items():
            setattr(self, name, function)

    def __setattr__(self, name: str, function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def on_copies(*args: Any, **keywords: Any) -> Any:
            return function(*copy.deepcopy(args), **copy.deepcopy(keywords))

        super().__setattr__(name, on_copies)


@dataclass(frozen=True)
class Exercise:
    check: Callable[[Any], None]
    hint: str

    def judge(self, answer: Any) -> Verdict:
        """Print the verdict on an answer, and return it."""
        verdict = self._verdict(answer)
        print(verdict.reply)
        return verdict

    def _verdict(self, answer: Any) -> Verdict:
        watched, hint = _Watched(answer), self.hint
        try:
            if answer is None:
                raise Unsolved
            self.check(watched if callable(answer) else answer)
        except Unsolved as blank:
            return Verdict(False, str(blank) or _UNSOLVED, is_blank=True)
        except NotYet as error:
            wrong, hint = str(error), error.hint or hint
        except Exception as error:  # an answer of the wrong form can trip the check anywhere
            wrong = f"the answer is not of the form asked for ({type(error).__name__}: {error})"
        else:
            cases = f", in all {watched.calls} cases" if watched.calls > 1 else ""
            return Verdict(True, f"Correct{cases}.")
        case = f". For ({', '.join(map(_short, watched.args))})," if watched.calls else ":"
        if not wrong.endswith((".", "?")):
            wrong += "."
        return Verdict(False, f"Not yet{case} {wrong}\nHint: {hint}")


def exercise(*, hint: str) -> Callable[[Callable[[Any], None]], Exercise]:
    """Marks a check as an exercise. It has the name of the variable that holds the answer."""
    return lambda check: Exercise(check, hint)


@functools.cache
def exercises_of(number: str) -> dict[str, Exercise]:
    """A notebook's exercises in order, by names such as "03.round_once"."""
    with resources.as_file(resources.files("lowpcl.notebooks") / "exercises") as folder:
        return {
            f"{number}.{name}": value
            for path in folder.glob("*.py")
            if path.name.startswith(f"{number}_")
            for name, value in runpy.run_path(str(path)).items()
            if isinstance(value, Exercise)
        }


def check_exercise(name: str, answer: Any) -> Verdict:
    """Print whether `answer` solves one of the course's exercises, and give a hint if not.

    >>> solved = check_exercise("02.largest_k", None)
    Not solved yet: put your answer in place of None, and run this cell again.
    """
    checks.check_instance("name", name, str)
    if not (known := exercises_of(name.partition(".")[0])):
        raise ValueError(f"name is {name!r}; pass a notebook's exercise, such as '02.largest_k'")
    checks.check_choice("name", name, known)
    verdict = known[name].judge(answer)
    attempts[name].append((answer, verdict))
    return verdict


def check_function(
    yours: Callable[..., Any], expected: Callable[..., Any], cases: Iterable[Any], *, hint: str
) -> None:
    """Print whether two functions agree on each case, which is a tuple of arguments.

    >>> check_function(lambda x: x // 2, lambda x: int(x / 2), [(3,), (-3,)], hint="Mind the sign.")
    Not yet. For (-3), you gave -2, but -1 is right.
    Hint: Mind the sign.
    """
    results = [(case, expected(*copy.deepcopy(case))) for case in cases]
    if not results:
        raise ValueError("cases is empty; pass at least one tuple of arguments")

    def check(function: Any) -> None:
        for case, result in results:
            require_equal(function(*case), result)

    Exercise(check, hint).judge(yours)


def check_answer(answer: Any, is_right: Callable[[Any], Any], *, hint: str) -> None:
    """Print whether `answer` passes the test `is_right`.

    >>> check_answer(12, lambda x: x * x == 144, hint="Try a dozen.")
    Correct.
    """
    Exercise(lambda _: require(is_right(answer), f"{_short(answer)} fails"), hint).judge(answer)
