"""A replay as a function from arrays to arrays, wherever those lie."""

from dataclasses import dataclass

import numpy as np

from lowpcl.core.checks import DType, Shape, Tensor

from .calls import Call
from .replay import Replay


def _is_plain(x: Tensor) -> bool:
    return type(x) is np.ndarray and x.size > 0 and x.flags.c_contiguous and x.flags.aligned


@dataclass(frozen=True)
class Compiled:
    replay: Replay
    wanted: list[tuple[Shape, DType]]
    in_place: bool

    def __call__(self, given: list[Tensor]) -> list[Tensor]:
        if self.in_place and all(map(_is_plain, given)):  # a Call takes longer than a small layer
            return self.replay.in_place(given, self.wanted)
        with Call(*given, queue=self.replay.target.queue) as call:
            sources = [call.whole("x", x) for x in given]
            results = [call.output(shape, dtype) for shape, dtype in self.wanted]
            call.replay(self.replay, [view.buffer for view in (*sources, *results)])
            return [call.result(view) for view in results]
