"""A sign of life from long calls, in a terminal or a notebook. A log gets none."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
_DELAY = 2  # seconds before a bar shows


class _NotebookLine:
    """A file that rewrites one output. On stderr, a bar would leave an empty red box behind."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._output: Any = None

    def write(self, text: str) -> None:
        bar = text.strip()
        if bar and self._output is None:
            self._output = sys.modules["IPython.display"].display({}, raw=True, display_id=True)
        if self._output is not None:
            self._output.update({"text/plain": bar} if bar else {}, raw=True)


def _screen() -> Any:
    """Where someone may be watching, if anywhere."""
    if "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        return _NotebookLine()
    return sys.stderr if sys.stderr and sys.stderr.isatty() else None


@contextlib.contextmanager
def progress(steps: int, doing: str, unit: str = "layers") -> Iterator[Callable[[], object]]:
    """Gives a function to call after each step. A bar shows if the steps take over two seconds."""
    if steps < 2 or (screen := _screen()) is None:
        yield lambda: None
        return
    with tqdm(
        total=steps, desc=doing, unit=f" {unit}", file=screen, delay=_DELAY, leave=False
    ) as bar:
        yield bar.update


def with_progress(items: Iterable[T], doing: str, unit: str) -> Iterable[T]:
    """The items, each of which is a step."""
    if (screen := _screen()) is None:
        return items
    return tqdm(items, doing, unit=f" {unit}", file=screen, delay=_DELAY, leave=False)
