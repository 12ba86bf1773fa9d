"""Launching each arithmetic of a Split on its own part of the result."""

from collections.abc import Iterator
from typing import TypeVar

from lowpcl.core.steps import Split

from .calls import Call
from .views import View

T = TypeVar("T")


def by_part(
    call: Call, split: Split[T], out: View, *inputs: View
) -> Iterator[tuple[T, list[View]]]:
    """Each arithmetic, with the parts of the result and of the inputs that it is for."""
    if split.leftover is None:
        yield split.main, [out, *inputs]
        return
    views = [out, *(call.dense(x).broadcast_to(out.shape) for x in inputs)]
    for columns, how in split.parts():
        yield how, [view.in_runs(split.run)[..., columns] for view in views]
