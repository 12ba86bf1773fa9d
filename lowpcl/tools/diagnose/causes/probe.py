"""Small inputs on which rounding rules disagree, to run on a chip or a runtime."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lowpcl.core import checks
from lowpcl.core.checks import INT32_MAX, LIMITS, UINT8, Array
from lowpcl.core.files import PathLike
from lowpcl.core.rounding import apply_stage
from lowpcl.core.stages import Stage
from lowpcl.core.tables import Table, Tabular
from lowpcl.core.values import QArray, QParams, plain
from lowpcl.presets.weighted import WEIGHTED, weighted_stage
from lowpcl.tools.diagnose.sentences import distinct
from lowpcl.tools.diagnose.studied_layer import layer_of_operands
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.operators.operands import check_to
from lowpcl.tools.networks.operators.weighted.stages import stage_at
from lowpcl.tools.networks.tflite.write import save_tflite, to_bytes

from .evidence import Evidence, check_observed
from .findings import Candidate, Identification, Scope, name_forms, rules
from .fitting import all_candidates, faulty_candidates, simplest, sound_candidates
from .identify import check_scales
from .other_probes import BlackBox, probe_other_operators
from .search import Keys, LayerSearch, is_plain

_CHANNELS = 47  # groups of 2, 4, 8 and 16 each leave a different number over
_SWEEP = np.arange(-8, 8)  # the inputs: every channel sees the neighbours of its accumulator
_MOST_SCALES = 16  # of per-channel weights, searched for separating accumulators
_OVERFLOWING = np.array([3 << 28, -3 << 28, 1 << 30])  # any left shift takes one out of int32
# The first multiplier has exact ties. Each way to form the second gives another number, and
# every rounding rule shows that on some accumulator. The third needs a left shift.
_RUNTIME_SCALES = (
    (0.5, 0.5, QParams(1.0, -3)),
    (0.075, 0.0066, QParams(5.89, -3)),
    (0.5, 2.5, QParams(0.5, -3)),
)
# The probes that test a winner, as multipliers and the results that they span. Powers of two give
# exact ties, large ones show a second rounding, and tiny ones show every bit of the multiplier. The
# last two run into the clamp, and fill int32.
_FRESH = (
    *((real, (-118, 112)) for real in (2.0**-1, 2.0**-5, 0.37, 0.0113, 2.9e-6, 1.3e-7)),
    (1.7, (-140, 135)),
    (6.1e-8, (-118, 112)),
)
_LAST_PROBES = 12  # scales at which the rules that fit a narrow chip are told apart


def _steps(stages: Sequence[Stage], real: float) -> Array:
    """Where each stage's result goes up by one. Stages that differ at all differ at such a step."""
    reach = int(min(258 / max(real, 2.0**-32) + 2, INT32_MAX - _SWEEP.size))
    levels, found = np.arange(*LIMITS[stages[0].dtype]), []
    for stage in stages:
        low, high = np.full(levels.shape, -reach), np.full(levels.shape, reach)
        for _ in range(reach.bit_length() + 1):
            middle = (low + high) >> 1
            above = apply_stage(middle, stage) > levels
            low, high = np.where(above, low, middle), np.where(above, middle, high)
        found.append(high)
    steps = np.unique(found)
    return steps[np.argsort(np.abs(steps), kind="stable")]


def _with_usual_accumulator(stage: Any) -> Stage:
    """Then its results never fall, which a search for their steps needs."""
    usual: Stage = replace(stage, accumulator=32, overflow="wrap")
    return usual


def _separate(
    candidates: Sequence[Candidate], reals: Array
) -> tuple[list[tuple[int, int]], dict[tuple[int, ...], list[Candidate]]]:
    """Greedily chosen (accumulator, channel) pairs, and the candidates by their results on them."""
    chosen, seen = [], np.zeros((len(candidates), 0), np.int64)
    channels = np.unique(reals, return_index=True)[1][::-1][:_MOST_SCALES].tolist()
    for overflowing in (False, True):  # not every program defines an overflow, so it comes last
        for channel in channels:
            stages = [stage_at(c.stage, channel) for c in candidates if c.stage]
            rising = distinct(map(_with_usual_accumulator, stages))
            pool = _OVERFLOWING if overflowing else _steps(rising, reals[channel])
            results = np.array([apply_stage(pool, stage) for stage in stages], np.int64)
            while True:
                kinds = (seen[:, None] == seen).all(2).argmax(1)  # the first with the same results
                ranked = np.sort(kinds[:, None] * 1024 + results, axis=0)
                splits = np.count_nonzero(np.diff(ranked, axis=0), axis=0)
                if splits.max() < len(set(kinds)):
                    break
                chosen.append((int(pool[splits.argmax()]), channel))
                seen = np.column_stack([seen, results[:, splits.argmax()]])
    groups: dict[tuple[int, ...], list[Candidate]] = {}
    for candidate, row in zip(candidates, seen.tolist(), strict=True):
        groups.setdefault(tuple(row), []).append(candidate)
    return chosen, groups


@dataclass(frozen=True, eq=False, repr=False)
class Probe(Tabular):
    """A layer of 47 channels and its input of 16 rows, as arrays and as a model.

    `acc` holds the few accumulators that do the separating, and `b_scale` their weight scales.
    `expected` has the candidates by their results on those; a shared entry cannot be separated.
    """

    operator: str
    x: QArray
    w: QArray
    bias: Array
    to: QParams
    acc: Array
    b_scale: Any
    expected: dict[tuple[int, ...], list[Candidate]]
    among: Keys = None

    @property
    def model(self) -> Model:
        start = Model.start(self.x.shape, self.x.params)
        return start.then(self.operator, self.w, self.bias, to=self.to)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the layer as a .tflite file. Run it on `x.values`."""
        save_tflite(self.model, path, overwrite=overwrite)

    def _search(self, observed: Any) -> LayerSearch:
        like = "tflite-micro"
        subject = layer_of_operands(self.x, self.w, self.operator, self.bias, self.to, like, {})
        evidence = Evidence(check_observed(observed, subject.y.shape, self.to.dtype))
        layer = subject.weighted()
        assert layer
        return LayerSearch(layer, None, evidence, True, self.among)

    def identify(self, observed: Any) -> Identification:
        """Name the arithmetic from the layer's output for x."""
        search = self._search(observed)
        found = search.run()
        if found.fits or self.among is not None:
            return found
        return replace(found, fits=tuple(faulty_candidates(search.scaling)))

    def _table(self) -> Table:
        rows = []
        for results, group in self.expected.items():
            roundings = distinct(c.rounding for c in group)
            names = (f"{r} ({name_forms(c for c in group if c.rounding == r)})" for r in roundings)
            rows.append((*results, "; ".join(names)))
        title = (
            f"A {self.operator} probe, with input {self.x.shape} and {_CHANNELS} channels.\n"
            "Results by accumulator. These scales cannot separate candidates that share a row."
        )
        return Table((*map(str, self.acc[: len(rows[0]) - 1]), "rule (multiplier)"), rows, title)


def probe(
    a_scale: Any,
    b_scale: Any,
    to: QParams,
    *,
    operator: str = "fully_connected",
    among: Identification | None = None,
) -> Probe:
    """An input that separates all candidates that these scales can, or those that fit in `among`.

    >>> from lowpcl import reference
    >>> p = probe(0.5, 0.5, QParams(1.0, -3))
    >>> p.identify(reference.run(p.model, p.x, like="litert-reference")).roundings
    ('float64',)
    """
    checks.check_choice("operator", operator, WEIGHTED)
    (a_scale, b_scale), to = check_scales(a_scale, b_scale), check_to(to, None)
    candidates, keys = list(rules(a_scale, b_scale, to)), None
    if among is not None:
        checks.check_instance("among", among, Identification)
        left = {(r, c.multiplier) for c in among.fits for r in (c.rounding, c.leftover)}
        rare = [
            c._replace(stage=weighted_stage(operator, c.rule, (a_scale, b_scale), to, None))
            for c in among.fits
            if c.rule and not is_plain(c.rule)
        ]
        usual = [c for c in candidates if c.key[:2] in left]
        candidates = [*usual, *rare] or candidates
        if not rare and not any(c.fault for c in among.fits):
            keys = {c.key for c in candidates}
    scales = np.ravel(b_scale)
    chosen, groups = _separate(candidates, scales * np.float64(a_scale) / to.scale)
    acc, channels = np.array(chosen or [(0, 0)], np.int32).T

    # The bias holds the accumulators in turn. The last channels, which may be leftovers, get the
    # ones that separate most.
    turn, per_channel = np.arange(_CHANNELS)[::-1] % acc.size, scales.size > 1
    x, w = _operands(operator, a_scale, scales[channels[turn]] if per_channel else scales[0], to)
    b_scale = scales[channels] if per_channel else scales[0]
    return Probe(operator, x, w, acc[turn], to, acc, b_scale, groups, keys)


def _operands(operator: str, a_scale: Any, b_scale: Any, to: QParams) -> tuple[QArray, QArray]:
    """An input and weights whose sums, in every channel, are the sweep."""
    depth = _CHANNELS if operator == "depthwise_conv2d" else 1
    middle = 128 if to.dtype == UINT8 else 0
    rows = (_SWEEP.size,) if operator == "fully_connected" else (1, 4, _SWEEP.size // 4)
    x = (_SWEEP + middle).repeat(depth).reshape(*rows, depth).astype(to.dtype)
    shape = (_CHANNELS // depth, *[1] * (len(rows) - 1), depth)
    axis = shape.index(_CHANNELS) if np.ndim(b_scale) else None
    w = QArray(np.full(shape, middle + 1, to.dtype), b_scale, middle, axis)
    return QArray(x, a_scale, middle), w


def _fresh_probe(operator: str, real: float, span: tuple[int, int]) -> Probe:
    """Made with no candidate in mind: each channel lies at another step of the result."""
    a_scale, to = (0.5, QParams(1.0, 5)) if math.frexp(real)[0] == 0.5 else (0.031, QParams(0.7, 5))
    x, w = _operands(operator, a_scale, real * to.scale / a_scale, to)
    ties = np.linspace(*span, _CHANNELS).round() + 0.5
    acc = np.rint(ties * to.scale / (np.float64(x.params.scale) * w.params.scale)).astype(np.int32)
    return Probe(operator, x, w, acc, to, acc, w.params.scale, {})


def _narrowed(found: Identification, p: Probe, observed: Any) -> Identification:
    """The candidates that also fit another probe."""
    if not found.fits:
        return found
    new = replace(p, among={c.key for c in found.fits})._search(observed).run()
    return Identification(found.count + new.count, new.fits, new.misses + found.misses)


class _Interview:
    """Probes of one operator on a black box, and its answers."""

    def __init__(self, run: BlackBox, operator: str) -> None:
        self.run, self.operator = run, operator
        self.answers: list[tuple[Probe, Array]] = []

    def _ask(self, p: Probe) -> tuple[Probe, Array]:
        self.answers.append((p, np.array(plain(self.run(to_bytes(p.model), p.x.values)))))
        return self.answers[-1]

    def _separating(self, scales: Any, found: Identification) -> list[tuple[Probe, Array]]:
        """One more answer, if these scales can tell any of the fits apart."""
        p = probe(*scales, operator=self.operator, among=found)
        return [self._ask(p)] if found.fits and len(p.expected) > 1 else []

    def _fitted_chip(self) -> Identification:
        """All answers together, and then more at scales where the sums fill the accumulator."""
        trials = [p._search(y).scaling for p, y in self.answers]
        found = Identification(0, tuple(sound_candidates(trials) or all_candidates(trials)), ())
        rng = np.random.default_rng(0)
        for turn in range(_LAST_PROBES):
            if len(found.fits) < 2:
                break
            bits = min(c.rule.accumulator for c in found.fits if c.rule)
            real = rng.uniform(128, 256) / 2 ** min(bits - 1, 30)
            scales = (
                _RUNTIME_SCALES[2] if turn == 0 else (0.031, real * 0.7 / 0.031, QParams(0.7, 5))
            )
            for p, y in self._separating(scales, found):
                trials.append(trial := p._search(y).scaling)
                fits = tuple(c for c in found.fits if c.rule and not trial.misses(c.rule))
                found = replace(found, fits=fits)
        count = sum(trial.acc.size for trial in trials)
        return Identification(count, tuple(simplest(found.fits)), ())

    def conclude(self) -> Identification:
        first, observed = self._ask(probe(*_RUNTIME_SCALES[0], operator=self.operator))
        found = first._search(observed).run()
        for scales in _RUNTIME_SCALES[1:]:
            for answer in self._separating(scales, found):
                found = _narrowed(found, *answer)
        winners = found.roundings
        for real, span in _FRESH:
            found = _narrowed(found, *self._ask(_fresh_probe(self.operator, real, span)))
        if found.fits and (not found.faults or found.fits[0].leftover):
            return found
        if (chip := self._fitted_chip()).fits:
            return chip
        advice = "The answer is none of the known rules."
        if winners:
            advice += (
                f" {checks.either(winners)} fit the first probes, but not those at other scales."
            )
        return replace(found, advice=advice)


def _whole_chip(run: BlackBox, dense: Identification) -> Scope:
    """Probes the other operators too. A chip need not have them all."""
    by_operator = {"fully_connected": dense}
    for operator in WEIGHTED[1:]:
        with contextlib.suppress(Exception):
            by_operator[operator] = _Interview(run, operator).conclude()
    weighted = {
        name: found for name, found in by_operator.items() if any(c.rule for c in found.fits)
    }
    others = probe_other_operators(run, [found.presets for found in weighted.values()])
    own = {name: next(c.rule for c in found.fits if c.rule) for name, found in weighted.items()}
    evidence = f"probed in {', '.join([*weighted, *others.fitted])}"
    if unknown := [name for name in WEIGHTED if name not in weighted] + others.unknown:
        evidence += f"; no rule is known for {', '.join(unknown)}"
    if all(others.fallback in found.presets for found in weighted.values()):
        return Scope((), others.fallback, others.rules, evidence)
    own["transpose_conv2d"] = own.get("conv2d", own["fully_connected"])
    return Scope(None, others.fallback, own | others.rules, evidence)


def identify_runtime(run: BlackBox, *, operator: str | None = None) -> Identification:
    """Name the rule of a black box, and test the winner on fresh probes at other scales.

    `run` takes the bytes of a one-layer int8 .tflite file and its input, and returns the output.
    With no `operator`, the result is that of "fully_connected", and the other operators are probed
    too, so that `.preset` runs whole networks as the black box does. `run` may refuse those.
    """
    if not callable(run):
        raise TypeError(f"run is {run!r}; pass a function of a .tflite file's bytes and an input")
    found = _Interview(run, operator or "fully_connected").conclude()
    if operator is None and any(c.rule for c in found.fits):
        return replace(found, scope=_whole_chip(run, found))
    return found
