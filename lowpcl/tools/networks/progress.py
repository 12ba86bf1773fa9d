"""A sign of life from long calls."""

import contextlib
from collections.abc import Callable, Iterator

from tqdm import tqdm

_FEWEST_STEPS = 16  # what a small model prints must not depend on how busy the machine is


@contextlib.contextmanager
def progress(steps: int, doing: str, unit: str = "layers") -> Iterator[Callable[[], object]]:
    """Gives a function to call after each step. A bar shows if the steps take over two seconds."""
    if steps < _FEWEST_STEPS:
        yield lambda: None
        return
    with tqdm(total=steps, desc=doing, unit=f" {unit}", delay=2, leave=False) as bar:
        yield bar.update
