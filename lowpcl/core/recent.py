"""A cache of what was made last."""

import threading
from collections.abc import Hashable
from typing import TypeVar

import numpy as np

T = TypeVar("T")


class Recent(dict[Hashable, T]):
    """Holds up to `size` values, and drops the oldest. Any thread may use it."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()

    def put(self, key: Hashable, value: T) -> T:
        with self._lock:
            self[key] = value
            if len(self) > self._size:
                del self[next(iter(self))]
        return value


class Contents:
    """Bytes as part of a key. Comparing all of them is much quicker than hashing all of them."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def __hash__(self) -> int:
        return hash(self._data[:: len(self._data) // 32 + 1])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and self._data == other._data

    @staticmethod
    def of(x: np.ndarray | None) -> Hashable:
        return None if x is None else (x.shape, x.dtype, Contents(x.tobytes()))
