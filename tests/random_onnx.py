"""Random tiny ONNX graphs, for the differential test. Run this file for more than CI does.

    python tests/random_onnx.py 0 20000

A graph goes through `quantize_static` with random options, or gets hand-made pairs of mixed types.
"""

import sys
import tempfile
from collections import Counter

import numpy as np
from onnx_graphs import SESSIONS, Graph, as_list, here, runtime, session

import lowpcl
from lowpcl import reference

OPERATORS = (
    *["conv"] * 7,
    *["arithmetic"] * 4,
    *["clamp"] * 3,
    *["activation", "average", "resize", "move"] * 2,
    *["max_pool", "global_average", "concat", "pad", "softmax", "dense", "matmul", "deconv"],
)
HARMLESS = ("exact", "close", "invalid", "refused")
REFUSALS = runtime.capi.onnxruntime_pybind11_state


class RandomGraph(Graph):
    """Float operators on images. `shapes` has each one's (channels, height, width)."""

    def __init__(self, rng):
        self.rng = rng
        shape = (self.pick(1, 2, 3, 4, 16), *rng.integers(3, 8, 2).tolist())
        batch, opset = self.pick(1, 2, "batch"), self.pick(11, 13, 13, 17, 17, 19, 21)
        super().__init__(rng, (batch, *shape), self.pick(np.uint8, np.int8), opset)
        self.shapes = {"x": shape}

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def chance(self, share):
        return self.rng.random() < share

    def finish(self, y):
        """What becomes of each result."""
        return y

    def operand(self, *shape, axis=None):
        return self.weights(*shape)

    def bias(self, x, w, count):
        return self.weights(count) / 4

    def build(self):
        x = self.finish("x")
        self.shapes = {x: self.shapes["x"]}
        for _ in range(self.rng.integers(2, 7)):
            source = x if self.chance(0.85) else self.pick(*self.shapes)
            y, shape = getattr(self, f"add_{self.pick(*OPERATORS)}")(source, *self.shapes[source])
            x = self.finish(y)
            self.shapes[x] = shape
        read = {name for node in self.nodes for name in node.input}
        outputs = [name for name in self.shapes if name not in read or self.is_shown(name)]
        return [name for name in outputs if name != "x"]

    def is_shown(self, name):
        return self.chance(0.03)

    def window(self, sizes, most=3, dilates=False):
        """Attributes, and the result's height and width."""
        kernel = [int(self.rng.integers(1, min(most, n) + 1)) for n in sizes]
        strides = [self.pick(1, 1, 1, 2, 2, 3) for _ in sizes]
        attributes = {"kernel_shape": kernel, "strides": strides}
        if self.chance(0.15):
            attributes["auto_pad"] = self.pick("SAME_UPPER", "SAME_LOWER")
            return attributes, [-(-n // s) for n, s in zip(sizes, strides, strict=True)]
        pads = [int(self.rng.integers(k)) if self.chance(0.6) else 0 for k in kernel * 2]
        reach = kernel
        if dilates and min(sizes) >= 5:
            attributes["dilations"], reach = [2, 2], [2 * k - 1 for k in kernel]
        room = [n + pads[i] + pads[i + 2] - reach[i] for i, n in enumerate(sizes)]
        return attributes | {"pads": pads}, [n // s + 1 for n, s in zip(room, strides, strict=True)]

    def add_conv(self, x, channels, *sizes):
        groups = self.pick(1, 1, 1, channels, 2 if channels % 2 == 0 else 1)
        filters = channels if self.chance(0.5) else groups * self.pick(1, 2, 3)
        attributes, out = self.window(sizes, dilates=self.chance(0.1))
        if self.chance(0.4):
            attributes, out = {"kernel_shape": [1, 1]}, sizes
        w = self.operand(filters, channels // groups, *attributes["kernel_shape"], axis=0)
        bias = [self.bias(x, w, filters)] if self.chance(0.8) else []
        return self.node("Conv", x, w, *bias, group=groups, **attributes), (filters, *out)

    def add_deconv(self, x, channels, *sizes):
        filters, kernel, stride = self.pick(1, 3), self.pick(2, 3), 1 if max(sizes) > 6 else 2
        w = self.operand(channels, filters, kernel, kernel, axis=1)
        y = self.node("ConvTranspose", x, w, self.bias(x, w, filters), strides=[stride] * 2)
        return y, (filters, *((n - 1) * stride + kernel for n in sizes))

    def flat(self, x):
        """PyTorch's x.view(x.size(0), -1), or Flatten."""
        if self.chance(0.7):
            return self.node("Flatten", x)
        batch = self.node("Gather", self.node("Shape", x), np.int64(0))
        axes = {"axes": [0]} if self.opset < 13 else {}
        batch = self.node("Unsqueeze", batch, *([] if axes else [np.int64([0])]), **axes)
        return self.node("Reshape", x, self.node("Concat", batch, np.int64([-1]), axis=0))

    def add_dense(self, x, *shape):
        x, terms, count = self.finish(self.flat(x)), int(np.prod(shape)), self.pick(1, 3, 6)
        if self.chance(0.25):
            y = self.node("MatMul", x, w := self.operand(terms, count, axis=1))
            y = self.node("Add", y, self.operand(count)) if self.chance(0.5) else y
        else:
            transposed, alpha = self.pick(0, 1), self.pick(1.0, 1.0, 1.0, 0.7)
            sizes = (count, terms) if transposed else (terms, count)
            w = self.operand(*sizes, axis=1 - transposed)
            bias = [self.bias(x, w, count)] if self.chance(0.8) else []
            y = self.node("Gemm", x, w, *bias, transB=transposed, alpha=alpha)
        return self.node("Reshape", self.finish(y), np.int64([0, count, 1, 1])), (count, 1, 1)

    def add_matmul(self, x, channels, height, width):
        if self.chance(0.5):
            return self.node("MatMul", x, self.operand(width, 3, axis=1)), (channels, height, 3)
        other = self.finish(self.node("Transpose", x, perm=[0, 1, 3, 2]))
        return self.node("MatMul", x, other), (channels, height, height)

    def add_arithmetic(self, x, *shape):
        fitting = [y for y, other in self.shapes.items() if other in (shape, (shape[0], 1, 1))]
        other = self.pick(*fitting)
        if self.chance(0.2):
            other = self.operand(*self.pick((shape[0], 1, 1), (1,), shape[2:]))
        operands = (x, other) if self.chance(0.5) else (other, x)
        return self.node(self.pick("Add", "Add", "Add", "Mul", "Mul", "Sub"), *operands), shape

    def add_clamp(self, x, *shape):
        if self.chance(0.6):
            return self.node("Relu", x), shape
        return self.node("Clip", x, *np.float32(self.pick((0, 6), (-0.4, 0.9)))), shape

    def add_activation(self, x, *shape):
        op = self.pick("Sigmoid", "LeakyRelu", "HardSigmoid", "HardSwish")
        return self.node("LeakyRelu" if op == "HardSwish" and self.opset < 14 else op, x), shape

    def add_softmax(self, x, *shape):
        return self.node("Softmax", x, axis=self.pick(1, -1)), shape

    def add_pool(self, op, x, channels, sizes, **attributes):
        window, out = self.window(sizes)
        if "pads" in window and self.chance(0.3):
            attributes["ceil_mode"], pads = 1, window["pads"]
            for i, (n, step) in enumerate(zip(sizes, window["strides"], strict=True)):
                has_rest = (n + pads[i] + pads[i + 2] - window["kernel_shape"][i]) % step
                if has_rest and out[i] * step >= n + pads[i]:  # the standard changed its mind here
                    return self.add_pool(op, x, channels, sizes)
                out[i] += bool(has_rest)
        return self.node(op, x, **window, **attributes), (channels, *out)

    def add_max_pool(self, x, channels, *sizes):
        return self.add_pool("MaxPool", x, channels, sizes)

    def add_average(self, x, channels, *sizes):
        if channels % 16 == 8:  # in float, the order then depends on the processor
            return self.add_max_pool(x, channels, *sizes)
        return self.add_pool("AveragePool", x, channels, sizes, count_include_pad=self.pick(0, 1))

    def add_global_average(self, x, channels, *sizes):
        if self.chance(0.7):
            return self.node("GlobalAveragePool", x), (channels, 1, 1)
        axes = {"axes": [2, 3]} if self.opset < 18 else {}
        y = self.node("ReduceMean", x, *([] if axes else [np.int64([2, 3])]), **axes)
        return y, (channels, 1, 1)

    def add_concat(self, x, channels, *sizes):
        other = self.pick(*(y for y, shape in self.shapes.items() if list(shape[1:]) == [*sizes]))
        return self.node("Concat", x, other, axis=1), (channels + self.shapes[other][0], *sizes)

    def add_pad(self, x, channels, height, width):
        top, left, bottom, right = self.rng.integers(0, min(height, width, 3), 4).tolist()
        pads, mode = (
            np.int64([0, 0, top, left, 0, 0, bottom, right]),
            self.pick(*["constant"] * 3, "reflect", "edge"),
        )
        value = [np.float32(0.4)] if mode == "constant" and self.chance(0.4) else []
        y = self.node("Pad", x, pads, *value, mode=mode)
        return y, (channels, top + height + bottom, left + width + right)

    def add_resize(self, x, channels, *sizes):
        scales = np.float32(
            [1, 1, *(self.pick(0.6, 1.05) if n > 6 else self.pick(1, 1.5, 2) for n in sizes)]
        )
        origin = self.pick("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
        attributes = {
            "coordinate_transformation_mode": origin,
            "mode": self.pick("nearest", "linear"),
        }
        y = self.node("Resize", x, np.float32([]), scales, **attributes)
        return y, (channels, *(np.float32(sizes) * scales[2:]).astype(int).tolist())

    def add_move(self, x, channels, height, width):
        match self.pick("transpose", "reshape", "slice", "identity"):
            case "transpose":
                return self.node("Transpose", x, perm=[0, 1, 3, 2]), (channels, width, height)
            case "reshape":
                return self.node("Reshape", x, np.int64([0, 0, width, -1])), (
                    channels,
                    width,
                    height,
                )
            case "slice" if height > 1:
                return self.node("Slice", x, *np.int64([[1], [99], [2]])), (
                    channels,
                    height - 1,
                    width,
                )
        return self.node("Identity", x), (channels, height, width)

    def write(self, folder):
        """Through the runtime's own tool."""
        from onnxruntime.quantization import QuantType

        outputs, form = self.build(), self.pick("QDQ", "QDQ", "QOperator")
        flags = ("ActivationSymmetric", "DedicatedQDQPair", "AddQDQPairToWeight")
        flags += ("ForceQuantizeNoInputCheck", "QDQKeepRemovableActivations")
        extra = {flag: True for flag in flags if self.chance(0.12)}
        is_unsigned = self.dtype == np.uint8 and self.chance(0.25)
        options = {
            "per_channel": self.opset >= 13 and self.chance(0.5),
            "reduce_range": self.chance(0.3),
            "weight_type": QuantType.QUInt8 if is_unsigned else QuantType.QInt8,
            "extra_options": extra | {"QuantizeBias": self.chance(0.9)},
        }
        return self.quantize(folder, *outputs, form=form, **options)


class HandMade(RandomGraph):
    """Pairs of either type, with round scales that put many results on ties. A few are left out."""

    def __init__(self, rng):
        super().__init__(rng)
        self.params, self.doubled, self.mixing = {}, set(), self.pick(0, 0, 0.3)

    def finish(self, y):
        if y != "x" and self.chance(0.08):
            return y
        last = self.nodes[-1] if self.nodes else None
        if last and last.op_type == "Transpose":  # it keeps its scale; see the refusals in onnx.md
            is_kept = last.input[0] in self.params and last.input[0] not in self.doubled
            return self.with_pair(y, self.params[last.input[0]]) if is_kept else y
        for _ in range(2 if self.chance(0.06) else 1):
            dtype = self.pick(np.uint8, np.int8) if self.chance(self.mixing) else self.dtype
            scale = np.float32(self.pick(0.0625, 0.05, 0.025, 0.03, self.rng.uniform(0.01, 0.06)))
            zero_point = self.pick(0, 128, 128, self.rng.integers(60, 200)) + np.iinfo(dtype).min
            y = self.with_pair(y, (scale, dtype(zero_point)))
        return y

    def is_shown(self, name):
        """The runtime may quantize a float output that also leads to a pair, which is a defect."""
        return name in self.params and self.chance(0.03)

    def with_pair(self, y, params):
        last = self.nodes[-1] if self.nodes else None
        is_second = y in self.params or (last and last.op_type == "Identity")
        y = self.node("DequantizeLinear", self.node("QuantizeLinear", y, *params), *params)
        if is_second:
            self.doubled.add(y)
        self.params[y] = params
        return y

    def operand(self, *shape, axis=None):
        if self.chance(0.05):
            return self.weights(*shape)
        dtype = self.dtype if axis is None else self.pick(np.int8, np.int8, np.int8, np.uint8)
        middle = np.iinfo(dtype).min + 128
        values = (self.rng.integers(-127, 128, shape) + middle).astype(dtype)
        size = shape[axis] if axis is not None and self.opset >= 13 and self.chance(0.4) else ()
        scale = np.float32(self.rng.choice([0.005, 0.0025, 2**-8, 2**-9], size))
        attributes = {"axis": axis} if size else {}
        y = self.node("DequantizeLinear", values, scale, np.full(size, middle, dtype), **attributes)
        self.params[y] = (scale, middle)
        return y

    def bias(self, x, w, count):
        if not isinstance(w, str) or x not in self.params or self.chance(0.2):
            return self.weights(count) / 4
        scale = self.params[x][0] * self.params[w][0] * np.float32(self.pick(*[1] * 8, 1.004, 2))
        zero_point = np.full(np.shape(scale), 7 if self.chance(0.04) else 0, np.int32)
        values = self.rng.integers(-2000, 2000, count).astype(np.int32)
        attributes = {"axis": 0} if np.ndim(scale) else {}
        return self.node("DequantizeLinear", values, scale, zero_point, **attributes)

    def write(self, folder):
        return self.save(folder, *self.build())


def make(seed, folder):
    """The file of a seed, and an input. One graph in four goes through quantize_static."""
    rng = np.random.default_rng(seed)
    g = RandomGraph(rng) if seed % 4 == 0 else HandMade(rng)
    return g.write(folder), g.sample(g.pick(1, 3))


def compare(seed, folder, ops=reference):
    """How a seed's graph fares. Only one with close layers can be "close" or "far"."""
    likes = SESSIONS if seed % 7 == 0 else ["onnxruntime"]
    try:
        path, x = make(seed, folder)
        wanted = {like: session(path, **SESSIONS[like]).run(None, {"x": x}) for like in likes}
    except (
        REFUSALS.Fail,
        REFUSALS.InvalidGraph,
        REFUSALS.InvalidArgument,
        REFUSALS.RuntimeException,
        REFUSALS.NotImplemented,
    ):
        return "invalid"
    model = lowpcl.load_onnx(path, strict=False)
    if any("auto_pad skips pixels" in layer.problem for layer in model.unsupported):
        return "refused"
    verdict = "exact"
    for like, expected in wanted.items():
        for y, live in zip(as_list(ops.run(model, x, like=here(like))), expected, strict=True):
            if np.array_equal(y, live):
                continue
            if y.shape != live.shape or not has_close_layers(model, like):
                return f"differs under {like}"
            verdict = "close" if np.allclose(y, live, 0, 1e-5 * abs(live).max()) else "far"
    return verdict


def has_close_layers(model, like):
    from lowpcl.tools.networks.layers import is_close
    from lowpcl.tools.networks.plans import make_plan

    plan = make_plan(model, model.inputs, model.outputs, here(like), 1)
    return any(is_close(planned.book) for planned in plan.steps)


if __name__ == "__main__":
    counts = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(*map(int, sys.argv[1:])):
            try:
                outcome = compare(number, scratch)
            except Exception as error:
                outcome = f"{type(error).__name__}: {error}"[:200]
            counts[outcome[:12]] += 1
            if outcome not in HARMLESS:
                print(number, outcome, flush=True)
    print(dict(counts))
