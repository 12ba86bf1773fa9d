"""A layer that its file spells as a group: DequantizeLinear, a float operator, QuantizeLinear.

The layer's operator is the integer one that a runtime may fuse them into. The rule "qdq_groups"
of a preset says whether it does. If not, the layer runs as it is written, in float32.
A chip that has its own rule for the operator runs it, whatever its fallback would do.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from lowpcl.core.checks import FLOAT32, INT8, UINT8, Array, Shape
from lowpcl.core.steps import Step
from lowpcl.core.values import QParams
from lowpcl.presets import Preset
from lowpcl.tools.networks.layers import Layer, arguments
from lowpcl.tools.networks.operators.operands import decode
from lowpcl.tools.networks.operators.resizing.interpolation import Interpolate
from lowpcl.tools.networks.operators.rulebook import Rulebook
from lowpcl.tools.networks.operators.steps import Formula, Lookup, elementwise
from lowpcl.tools.networks.operators.windows import Pair, patches
from lowpcl.tools.networks.tensors import TensorInfo

from .float_functions import softmax, sum_in_lanes, sum_of_rows
from .float_sums import in_order, quantized

RULE = "qdq_groups"


class Way(NamedTuple):
    """How a runtime runs one group."""

    fused: bool = True
    optimized: bool = False  # whether it has rewritten the graph at all
    unsigned: tuple[bool, ...] = (False, False)  # whether each of the first operands is uint8 there
    channels_last: bool = False
    rounds_constants: bool = False  # whether it has quantized float weights and a float bias
    gives_float: bool = False  # whether QuantizeLinear stays a step of its own


_INTEGER = Way()


def _has_own_rule(preset: Preset, operators: Collection[str]) -> bool:
    """Whether a rule for one of these comes before any word on groups, in the preset's lineage.

    A preset that runs ONNX files itself is a variant of a runtime, and fuses as its fallback does.
    """
    for each in preset.lineage:
        stated = [key for key, rule in each.rules.items() if rule.rounding != "fallback"]
        if RULE in stated:
            return False
        if "onnx" not in each.formats and any(key.split("/")[0] in operators for key in stated):
            return True
    return False


@dataclass(frozen=True, eq=False, kw_only=True)
class Fusable:
    """`ways` is by the rule's rounding. Under any other, the integer operator runs as it is."""

    ways: Mapping[str, Way] = field(default_factory=dict)

    def ruled_by(self, layer: Layer) -> Collection[str]:
        """The operators whose rules count only if the group runs in integers."""
        if layer.operator == "pool2d":
            return [f"{layer.options['kind']}_pool2d"]
        if layer.operator == "dynamic_dense":
            return ["dynamic_dense", "fully_connected"]
        if layer.operator == "block_dense":
            return ["block_rows", "block_sum"]
        return [layer.operator]

    def _way(self, layer: Layer, preset: Preset) -> Way:
        rule = preset.find(RULE)
        way = self.ways.get(rule.rounding, _INTEGER) if rule else _INTEGER
        skips_the_rule = way.gives_float or not way.fused
        if skips_the_rule and _has_own_rule(preset, self.ruled_by(layer)):
            return _INTEGER
        return way

    def is_float(self, layer: Layer, preset: Preset) -> bool:
        return not self._way(layer, preset).fused

    def plan(self, book: Rulebook, layer: Layer, tensors: Mapping[int, TensorInfo]) -> Step:
        book.rule_if_any(RULE)
        way = book.decide(lambda preset: self._way(layer, preset))
        if way is not _INTEGER:  # the layer's own `signed` is that of a default session
            cases = [case for case in book.cases if case != "signed"]
            book.cases = (*cases,) if way.unsigned[0] else (*cases, "signed")
        plan = self.fused if way.fused else self.as_written
        return plan(book, layer, way, *arguments(layer, tensors))

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        """`tensors` are the result and the operands, as the layer's operator sees them."""
        return layer.definition.plan(book, *tensors)

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        return self.fused(book, layer, way, *tensors)


def in_float(
    function: Callable[..., Array], y: TensorInfo, *operands: TensorInfo
) -> Callable[..., Array]:
    """A function of stored integers, from one of real numbers."""

    def compute(*stored: Array) -> Array:
        reals = (decode(q, x.per_tensor) for q, x in zip(stored, operands, strict=True))
        with np.errstate(all="ignore"):
            return quantized(function(*reals), y.per_tensor)

    return compute


def _unsigned(x: TensorInfo) -> TensorInfo:
    """The runtime adds some zero points in float32, where 128 more changes the rounding."""
    return TensorInfo.of(x.shape, QParams(x.scale, x.zero_point + 128, UINT8))


def _on_signed(function: Callable[..., Any]) -> Callable[..., Array]:
    def compute(*stored: Array) -> Array:
        y = function(*(q.astype(np.int64) + 128 for q in stored))
        return np.asarray(y.astype(np.int64) - 128, INT8)

    return compute


def _channels_last(shape: Shape, rank: int) -> Shape:
    if not shape:
        return shape
    batch, channels, *sizes = (1,) * (rank - len(shape)) + shape
    return batch, *sizes, channels


@dataclass(frozen=True, eq=False)
class Arithmetic(Fusable):
    """Add or Mul."""

    function: np.ufunc

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        if way is _INTEGER:
            return super().fused(book, layer, way, *tensors)
        # Which operand the runtime takes first depends on the shapes as they lie in its memory.
        ends = zip((layer.output, *layer.inputs), tensors, strict=True)
        shapes = [layer.file_index(index, x.shape) for index, x in ends]
        if way.channels_last:
            shapes = [_channels_last(shape, len(shapes[0])) for shape in shapes]
        seen = [TensorInfo.of(shape, x.kind) for shape, x in zip(shapes, tensors, strict=True)]
        if tensors[0].dtype == UINT8 or not way.unsigned[0]:
            return super().fused(book, layer, way, *seen)
        step = super().fused(book, layer, way, *map(_unsigned, seen))
        assert isinstance(step, Lookup)
        return elementwise(_on_signed(step.functions.main), *tensors[1:])

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        return elementwise(in_float(self.function, *tensors), *tensors[1:])


@dataclass(frozen=True, eq=False)
class PoolAverage(Fusable):
    """AveragePool. Padding that counts is in its operand already, with any that ceil_mode adds.

    The float operator leaves out what lies `beyond` the padding, and adds in some `order`.
    """

    order: str
    is_padded: bool
    beyond: Pair

    def _windows(self, layer: Layer, x: TensorInfo, images: Array) -> Array:
        """[batch, y, x, channel, the window's rows, its columns]"""
        pool: Any = layer.definition
        return np.moveaxis(patches(images, pool.window(x), 0), -1, 3)

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x = tensors
        if y.params is None:
            return self.as_written(book, layer, way, y, x)
        if y.dtype == INT8 and way.unsigned[0]:
            step = self.fused(book, layer, way, *map(_unsigned, tensors))
            return Formula(_on_signed(lambda q: step.compute(q.astype(UINT8))))
        if self.is_padded and book.rule("average_pool2d", x.dtype.name).rounding == "reals":
            return Formula(lambda q: self._never_global(layer, y, x, q))
        return super().fused(book, layer, way, *tensors)

    def _never_global(self, layer: Layer, y: TensorInfo, x: TensorInfo, q: Array) -> Array:
        """A window over all of a padded image is not the runtime's global average."""
        windows = self._windows(layer, x, decode(q, x.per_tensor))
        terms = windows.reshape(*y.shape, -1)
        steps = in_order(terms) / np.float32(terms.shape[-1]) / y.scale + y.zero_point
        return quantized(steps, QParams(1.0, 0, y.dtype))

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x = tensors
        (_, height, width, channels), (below, right) = x.shape, self.beyond
        counted = np.zeros((1, height, width, 1), FLOAT32)
        counted[:, : height - below, : width - right] = 1
        counts = self._windows(layer, x, counted).sum((-2, -1))
        is_image = len(layer.file_index(layer.output, y.shape)) == 4
        is_blocked = way.optimized and is_image and channels % 8 == 0  # channels in whole vectors
        order = "rows" if is_blocked else self.order

        def average(real: Array) -> Array:
            windows = self._windows(layer, x, real)
            if order == "columns":
                return np.asarray(in_order(in_order(windows, -2)) / counts)
            add = sum_in_lanes if order == "lanes" else in_order
            return np.asarray(add(windows.reshape(*y.shape, -1)) / counts)

        return Formula(in_float(average, y, x) if y.params else average)


@dataclass(frozen=True, eq=False)
class LastAxesAverage(Fusable):
    """GlobalAveragePool, or ReduceMean over the last axes."""

    is_pool: bool

    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        y, x = tensors
        book.keep_together(4)  # a row's place in memory counts

        def average(real: Array) -> Array:
            rows = layer.to_file(layer.inputs[0], real).reshape(y.size, -1)
            if self.is_pool:
                sums = sum_in_lanes(rows)
            else:
                sums = in_order(rows) if way.channels_last else sum_of_rows(rows)
            return np.reshape(sums / np.float32(rows.shape[1]), y.shape)

        return Formula(in_float(average, y, x))


class SoftmaxGroup(Fusable):
    def as_written(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        return Formula(in_float(softmax, *tensors))


class LinearResize(Fusable):
    """Fused or not, it is the same operator. But the runtime has a kernel for each layout."""

    def ruled_by(self, layer: Layer) -> Collection[str]:
        return []

    def is_float(self, layer: Layer, preset: Preset) -> bool:
        return False

    def fused(self, book: Rulebook, layer: Layer, way: Way, *tensors: TensorInfo) -> Step:
        resize, (y, x) = layer.definition, tensors
        assert isinstance(resize, Interpolate)
        if not way.channels_last:
            return resize.plan(book, y, x)
        if resize.scale[0] != 1:
            mode = "linear" if resize.mode == "linear" else "linear_fixed_point"
            return replace(resize, mode=mode).plan(book, y, x)
        # A second axis that keeps its size is taken for the channels, and they for the columns.
        turned = (TensorInfo.of(_channels_last(t.shape, 4), t.kind) for t in tensors)
        size, scale = (y.shape[2], y.shape[3]), (resize.scale[1], 1)
        step = replace(resize, size=size, scale=scale).plan(book, *turned)

        def compute(q: Array) -> Array:
            return np.moveaxis(np.asarray(step.compute(np.moveaxis(q, 1, 3))), 3, 1).copy()

        return Formula(compute)
