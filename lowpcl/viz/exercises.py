"""Exercises that check themselves. An answer of None means "not solved yet", and is no error."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..core.values import QArray

_UNSOLVED = "Not solved yet: put your answer in place of None, and run this cell again."


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        return np.array2string(np.asarray(value), separator=", ", threshold=16)
    return repr(value)


def difference(got: Any, expected: Any) -> str | None:
    if isinstance(got, QArray) != isinstance(expected, QArray):
        return f"you gave a {type(got).__name__}, but a {type(expected).__name__} is right"
    if isinstance(expected, QArray):
        return difference(got.params, expected.params) or difference(got.values, expected.values)
    if np.shape(got) != np.shape(expected):
        return f"your result has shape {np.shape(got)}, but {np.shape(expected)} is right"
    wrong = np.argwhere(np.atleast_1d(got) != np.atleast_1d(expected))
    if not len(wrong):
        return None
    if np.size(expected) <= 8:
        return f"you gave {_short(got)}, but {_short(expected)} is right"
    at = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {np.size(expected)} values differ; at {list(at)} "
        f"you gave {np.asarray(got)[at]}, but {np.asarray(expected)[at]} is right"
    )


def check_function(
    yours: Callable[..., Any], expected: Callable[..., Any], cases: Iterable[Any], *, hint: str
) -> None:
    """Print whether two functions agree on each case, which is a tuple of arguments.

    >>> check_function(lambda x: x // 2, lambda x: int(x / 2), [(3,), (-3,)], hint="Mind the sign.")
    Not yet. For (-3), you gave -2, but -1 is right.
    Hint: Mind the sign.
    """
    cases = list(cases)
    if not cases:
        raise ValueError("cases is empty; pass at least one tuple of arguments")
    for case in cases:
        if (got := yours(*copy.deepcopy(case))) is None:
            print(_UNSOLVED)
            return
        if wrong := difference(got, expected(*case)):
            print(f"Not yet. For ({', '.join(map(_short, case))}), {wrong}.\nHint: {hint}")
            return
    print(f"Correct, in all {len(cases)} cases.")


def check_answer(answer: Any, is_right: Callable[[Any], Any], *, hint: str) -> None:
    """Print whether `answer` passes the test `is_right`.

    >>> check_answer(12, lambda x: x * x == 144, hint="Try a dozen.")
    Correct.
    """
    if answer is None:
        print(_UNSOLVED)
    else:
        print("Correct." if is_right(answer) else f"Not yet: {_short(answer)} fails.\nHint: {hint}")
