"""A step is arithmetic whose constants are all worked out. `compute` defines its bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from .checks import Array

T = TypeVar("T")
# From stored values, integers as int64, to the result in its own type.
Function: TypeAlias = Callable[..., Array]


class Step:
    def compute(self, *operands: Any, **unused: Any) -> Array | tuple[Array, ...]:
        """The result, from the operands' stored values."""
        raise NotImplementedError


@dataclass(frozen=True)
class Split(Generic[T]):
    """One arithmetic for the first `grouped` of every `run` results, and another for the rest."""

    main: T
    leftover: T | None = None
    run: int = 1
    grouped: int = 1

    def parts(self) -> list[tuple[slice, T]]:
        """Each arithmetic, with its columns when the results are laid out as [-1, run]."""
        if self.leftover is None:
            return [(slice(None), self.main)]
        return [(slice(self.grouped), self.main), (slice(self.grouped, None), self.leftover)]

    def apply(self, compute: Function, *operands: Array) -> Array:
        """compute(arithmetic, *operands), element by element."""
        if self.leftover is None:
            return np.asarray(compute(self.main, *operands), order="C")
        whole = np.broadcast_arrays(*operands)
        rows = [x.reshape(-1, self.run) for x in whole]
        parts = [compute(how, *(x[:, columns] for x in rows)) for columns, how in self.parts()]
        return np.hstack(parts).reshape(whole[0].shape)
