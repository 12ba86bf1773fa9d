"""A convolution whose last rows read what lies after the input, where they should read padding."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowpcl.core.checks import LIMITS, Array
from lowpcl.core.rounding import apply_stage
from lowpcl.core.scaling import real_multiplier
from lowpcl.core.stages import Stage, bounds
from lowpcl.tools.diagnose.weighted_terms import PADDING, Terms, Weighted
from lowpcl.tools.networks.operators.windows import patches

from .evidence import Evidence
from .findings import Candidate

UNKNOWN_BYTES = "some bytes there give these values, to within a step"
_MOST_ROUNDS = 1500
_FEWEST_ERRORS = 8  # different ones. Stray bytes make errors of all sizes


def _addresses(layer: Weighted) -> Array:
    """Where each term lies in memory if nothing stops at the bottom edge, or -1 for padding."""
    window, (samples, height, width, depth) = layer.step.window, layer.x.shape
    assert window
    (top, bottom), sides = window.padding
    taller = replace(window, image=(height + bottom, width), padding=((top, 0), sides))
    image = np.arange((height + bottom) * width * depth, dtype=np.int32).reshape(-1, width, depth)
    starts = np.arange(samples, dtype=np.int32).reshape(-1, 1, 1, 1) * (height * width * depth)
    return layer.in_groups(patches(starts + image, taller, -1))


class _LastRows(NamedTuple):
    """The rows of results whose windows reach below their image."""

    layer: Weighted
    terms: Terms
    addresses: Array
    evidence: Evidence

    @property
    def reach(self) -> int:
        """How many bytes after the input they read."""
        return int(self.addresses.max() + 1 - self.layer.x.values.size)

    def sums(self, after: Array) -> Array:
        memory = np.concatenate([self.layer.x.values.ravel(), after]).astype(np.int16)
        x = np.where(self.addresses < 0, np.int16(PADDING), memory[self.addresses])
        return self.terms._replace(x=x).sums()

    def fits(self, sums: Array, stage: Stage) -> bool:
        return not self.evidence.differs(apply_stage(sums, stage)).any()

    def known_bytes(self, stage: Stage, memory: Iterable[Array]) -> str:
        """What lies after the input, if it is one value or the start of a known tensor."""
        dtype = self.layer.x.dtype
        at_zero, at_one = (self.sums(np.full(self.reach, value)) for value in (0, 1))
        for value in range(LIMITS[dtype][0], LIMITS[dtype][1] + 1):
            if self.fits(at_zero + value * (at_one - at_zero), stage):
                return f"the bytes there are all {value}"
        for tensor in (self.layer.x.values, *memory):
            after = np.frombuffer(tensor.tobytes()[: self.reach], dtype)
            if after.size == self.reach and self.fits(self.sums(after), stage):
                return "the bytes there are the start of a tensor of this run"
        return ""

    def has_a_solution(self, stage: Stage) -> bool:
        """Whether any bytes after the input give the observed values.

        The results are linear in those bytes, so this is a bounded problem of least squares.
        Gradient descent with momentum solves it.
        """
        layer, t, e, reach = self.layer, self.terms, self.evidence, self.reach
        real = real_multiplier(
            layer.x.params.scale, layer.w.params.scale, layer.to.scale, "float64"
        )
        groups, to = t.x.shape[2], layer.to
        slopes = ((t.w - t.w_zero_point) * real).reshape(len(t.w), groups, -1)
        places = self.addresses - layer.x.values.size
        places[places < 0] = reach  # a spare unknown, which stays 0

        def forward(w: Array, after: Array) -> Array:
            steps = np.einsum("rkg,kgc->rgc", np.append(after, 0)[places], w)
            return np.asarray(steps.reshape(e.observed.shape))

        def backward(w: Array, errors: Array) -> Array:
            pulls = np.einsum("rgc,kgc->rkg", errors.reshape(len(errors), groups, -1), w)
            return np.bincount(places.ravel(), pulls.ravel(), reach + 1)[:reach]

        # An observed value stands for half a step each way, and a clamped one for all beyond.
        (low, high), start = bounds(stage), self.sums(np.zeros(reach)) * real + to.zero_point
        lowest = np.where(e.seen & (e.observed > low), e.observed - 0.5, -np.inf) - start
        highest = np.where(e.seen & (e.observed < high), e.observed + 0.5, np.inf) - start
        stiffness = backward(abs(slopes), forward(abs(slopes), np.ones(reach))) + 1e-12
        after = before = np.zeros(reach)
        for turn in range(_MOST_ROUNDS):
            ahead = after + turn / (turn + 3) * (after - before)
            steps = forward(slopes, ahead)
            errors = steps - np.clip(steps, lowest, highest)
            if np.abs(errors).max() <= 0.5:
                return True
            pulled = ahead - backward(slopes, errors) / stiffness
            after, before = np.clip(pulled, *LIMITS[layer.x.dtype]), after
        return False


def overreads(
    layer: Weighted,
    terms: Terms,
    evidence: Evidence,
    results: Mapping[Candidate, Array],
    memory: Iterable[Array],
) -> Iterator[Candidate]:
    """`results` has those of each sound rule. One must give all rows but the last."""
    window = layer.step.window
    if window is None or not window.padding[0][1]:
        return
    lowest_tap = window.starts(0) + (window.size[0] - 1) * window.dilation[0]
    is_last = np.broadcast_to((lowest_tap >= window.image[0])[:, None], layer.shape[:3]).ravel()
    sound = [c for c, y in results.items() if not evidence.differs(y)[~is_last].any()]
    if not sound or is_last.all():
        return
    seen = Evidence(evidence.observed[is_last], seen=evidence.seen[is_last])
    last = _LastRows(layer, terms._replace(x=terms.x[is_last]), _addresses(layer)[is_last], seen)
    usual = results[sound[0]][is_last]
    if seen.differs(usual).sum() < 3:
        return

    def named(c: Candidate, what: str) -> Candidate:
        detail = f"the last row reads what follows the input, in place of padding; {what}"
        return c._replace(fault="reads_past_input", detail=detail, presets=(), rule=None)

    memory = list(memory)
    for c in {c.stage: c for c in sound}.values():
        if c.stage and (what := last.known_bytes(c.stage, memory)):
            yield named(c, what)
            return
    errors = np.where(seen.seen, seen.observed.astype(int) - usual, 0)
    is_widespread = errors.any(1).mean() > 0.5 and np.unique(errors).size > _FEWEST_ERRORS
    if is_widespread and sound[0].stage and last.has_a_solution(sound[0].stage):
        yield named(sound[0], UNKNOWN_BYTES)
