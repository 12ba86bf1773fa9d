"""Observed values, and how well a candidate's results match them."""

import math
from collections.abc import Iterable
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import LIMITS, Array, DType, Shape
from lowpcl.core.values import plain

from .findings import Candidate, Example, Identification

_FEWEST_LEVELS = 4  # any gross fault gives values that all saturate


def check_same_order(name: str, given: Shape, shape: Shape) -> None:
    """Axes may be merged, as in a flat dump, or split, but not swapped."""
    ours, theirs = ({1, *accumulate(sizes, mul)} for sizes in (shape, given))
    if math.prod(given) != math.prod(shape) or not (ours <= theirs or theirs <= ours):
        raise ValueError(
            f"{name} has shape {given}; pass shape {shape}, or its {math.prod(shape)} values flat"
        )


def check_observed(observed: Any, shape: Shape, dtype: DType) -> Array:
    values = checks.as_integers("observed", plain(observed), *LIMITS[dtype]).astype(dtype)
    check_same_order("observed", values.shape, shape)
    return values.reshape(shape)


class Evidence:
    """Observed values and their accumulators, if they have any, as [rows, channels].

    `seen` says which of the values are real, where a dump held only some.
    """

    def __init__(self, observed: Array, acc: Array | None = None, seen: Any = True) -> None:
        self.shape, self.acc = observed.shape, acc
        flat = math.prod(self.shape[:-1]), math.prod(self.shape[-1:])
        self.observed = observed.reshape(flat)
        self.seen = np.broadcast_to(seen, self.shape).reshape(flat)

    def differs(self, predicted: Array) -> Array:
        return np.asarray((predicted.reshape(self.observed.shape) != self.observed) & self.seen)

    def surprise(self, usual: Array) -> float:
        """In bits, how unlikely a wrong guess is to give the observed values, and not the usual.

        A search among n guesses is to be believed only where this is well above log2(n).
        """
        differs = self.differs(usual)
        if np.unique(self.observed[self.seen]).size < _FEWEST_LEVELS:
            return 0
        errors = usual.reshape(differs.shape)[differs].astype(float) - self.observed[differs]
        count, wrong = int(self.seen.sum()), errors.size
        places = math.lgamma(count + 1) - math.lgamma(wrong + 1) - math.lgamma(count - wrong + 1)
        return places / math.log(2) + float(np.log2(2 * np.abs(errors)).sum())

    def picks(self, usual: Array, size: int) -> tuple[Array, Array]:
        """The rows and channels of a sample, half of it among the values that are not `usual`."""
        rng, seen = np.random.default_rng(0), np.flatnonzero(self.seen)
        if seen.size > size:
            odd = np.flatnonzero(self.differs(usual))
            pools = odd if odd.size else seen, seen
            seen = np.unique([rng.choice(pool, size // 2 + 1) for pool in pools])
        return np.divmod(seen, self.observed.shape[1])

    def score(self, candidate: Candidate, predicted: Array) -> Candidate:
        wrong = np.flatnonzero(self.differs(predicted))
        examples = tuple(
            Example(
                tuple(int(i) for i in np.unravel_index(at, self.shape)),
                None if self.acc is None else int(self.acc.flat[at]),
                int(self.observed.flat[at]),
                int(predicted.flat[at]),
            )
            for at in wrong[:3]
        )
        errors = predicted.take(wrong).astype(np.int64) - self.observed.take(wrong)
        largest = int(np.abs(errors).max(initial=0))
        return candidate._replace(wrong=wrong.size, largest=largest, examples=examples)

    def conclude(self, scored: Iterable[Candidate], advice: str = "") -> Identification:
        ranked = sorted(scored, key=lambda c: (c.wrong, not c.presets, bool(c.fault)))
        fits = sum(not c.wrong for c in ranked)
        count = int(self.seen.sum())
        return Identification(count, (*ranked[:fits],), (*ranked[fits:],), advice)
