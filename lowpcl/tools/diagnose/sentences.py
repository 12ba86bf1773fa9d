"""Lists of names and numbers, as sentences have them."""

from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from lowpcl.core import checks

T = TypeVar("T")


def distinct(items: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(items))


def one_of(names: Iterable[str]) -> str:
    return checks.either(distinct(names)).replace("'", "")


def listed(noun: str, numbers: Iterable[int]) -> str:
    """Such as "layers 1 to 3, 7"."""
    values = np.unique(list(numbers))
    runs = np.split(values, np.flatnonzero(np.diff(values) > 1) + 1)
    parts = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    more = f" and more, {len(values)} in all" if len(parts) > 8 else ""
    return f"{noun}{'s' if len(values) > 1 else ''} {', '.join(parts[:8])}{more}"
