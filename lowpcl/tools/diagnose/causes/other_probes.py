"""Which runtime a black box follows in the operators that have no weights."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.core.values import QArray, QParams, plain
from lowpcl.presets import PRESETS, Rule
from lowpcl.tools.diagnose.studied_layer import Subject
from lowpcl.tools.networks.graph import Model
from lowpcl.tools.networks.inputs import Batch
from lowpcl.tools.networks.tflite.write import to_bytes

from .evidence import Evidence, check_observed
from .other_operators import other_roundings, rule_key

# From the bytes of a .tflite file and its input to its output.
BlackBox: TypeAlias = Callable[[bytes, Array], Any]
_SHAPE = (1, 32, 32, 16)


def _layers(rng: np.random.Generator) -> Iterator[Model]:
    """Rules differ on few inputs, so each has many. Some scales give exact ties."""
    start, to = Model.start(_SHAPE, QParams(0.047, -9)), QParams(0.094, 7)
    other = QArray(rng.integers(-128, 128, _SHAPE, np.int8), 0.0282, 4)
    for operator in ("add", "subtract"):
        yield start.then(operator, other, to=to)
    yield start.then("multiply", other, to=QParams(0.047 * 0.0282 * 64, 7))
    yield start.then("pool2d", kind="average", size=2)
    yield Model.start((1, 4, 4, 1021), QParams(0.047, -9)).then("mean", axis=(1, 2), to=to)
    yield Model.start((1024, 16), QParams(0.047, -9)).then("softmax")
    yield start.then("logistic")
    yield start.then("tanh")
    yield start.then("hard_swish", to=QParams(0.027, -114))
    yield start.then("leaky_relu", alpha=0.1, to=to)
    yield start.then("quantize", to=QParams(0.188, 7))
    yield start.then("resize_bilinear", size=(48, 40), half_pixel_centers=True)


class _Answer(NamedTuple):
    key: str
    presets: list[str]  # those that give its bytes
    rule: Rule | None


def _ask(run: BlackBox, model: Model, x: Array) -> _Answer:
    subject = Subject.of(model, 0, Batch({0: x}, 1), "tflite-micro")
    key = rule_key(subject)
    try:
        observed = check_observed(plain(run(to_bytes(model), x)), subject.y.shape, subject.y.dtype)
    except Exception:  # a chip need not have every operator, and may refuse one in any way
        return _Answer(key, [], None)
    fits: dict[tuple[Rule, ...], bool] = {}
    presets, rules = [], []
    for other in subject.under_each_preset():
        if other.rules() not in fits:
            fits[other.rules()] = np.array_equal(other.result(), observed)
        if fits[other.rules()]:
            presets.append(other.plan.preset.name)
            rules.append(replace(other.rules()[-1], types=None, ratios=None))
    if not rules:
        rules = [c.rule for c in other_roundings(subject, Evidence(observed)) if c.rule]
    return _Answer(key, presets, rules[0] if rules else None)


class OtherOperators(NamedTuple):
    fallback: str  # the runtime that fits the most operators
    rules: dict[str, Rule]  # for those that it does not fit
    fitted: list[str]
    unknown: list[str]


def probe_other_operators(run: BlackBox, known: Iterable[Iterable[str]]) -> OtherOperators:
    """`known` has, for each operator that was probed already, the presets that fit it."""
    rng = np.random.default_rng(0)
    answers = [
        _ask(run, model, rng.integers(-128, 128, model.tensors[0].shape, np.int8))
        for model in _layers(rng)
    ]
    votes = Counter(name for answer in answers for name in answer.presets)
    earlier = Counter(name for names in known for name in names)
    runtimes = [name for name, preset in PRESETS.items() if "tflite" in preset.lineage[-1].formats]
    fallback = max(runtimes, key=lambda name: (votes[name], earlier[name]))
    rules = {a.key: a.rule for a in answers if a.rule and fallback not in a.presets}
    fitted = [answer.key for answer in answers if answer.rule]
    return OtherOperators(fallback, rules, fitted, [a.key for a in answers if not a.rule])
