"""What users see of an .onnx file: names, layouts, sizes, refusals, and errors for bad ones."""

import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_graphs import Graph, assert_live, onnx, session
from support import assert_same

import lowpcl
from lowpcl import reference
from lowpcl.tools.networks.tflite.write import to_bytes


def residual(g):
    x = g.node("Relu", g.conv("x", 6, 4, 3, 3, pads=[1] * 4))
    x = g.node("MaxPool", g.node("Add", g.conv(x, 6, 6, 1, 1), x), kernel_shape=[2, 2])
    x = g.node("Flatten", g.node("GlobalAveragePool", g.node("Concat", x, x, axis=1)))
    return g.node("Softmax", g.node("Gemm", x, g.weights(5, 12), g.weights(5), transB=1))


@pytest.fixture
def path(rng, tmp_path):
    g = Graph(rng)
    return g.quantize(tmp_path, residual(g), per_channel=True)


def edit(path, change):
    change((model := onnx.load(path, load_external_data=False)).graph)
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_tensors_keep_their_names_and_layout(ops, rng, tmp_path, form):
    g = Graph(rng)
    path, x = g.quantize(tmp_path, residual(g), form=form), g.sample()
    model = lowpcl.load_onnx(path)
    traced = {model.tensors[i].name: y for i, y in ops.trace(model, x).items()}
    stored = {name: y.values for name, y in traced.items() if isinstance(y, lowpcl.QArray)}
    assert len(stored) == len(model.layers) - 1 > 8
    listed = map(onnx.helper.make_empty_tensor_value_info, stored)
    edit(path, lambda graph: graph.output.extend(listed))
    for y, live in zip(stored.values(), session(path).run([*stored], {"x": x}), strict=True):
        assert_same(y, live)


def test_the_default_presets_are_the_runtimes_own(rng, path):
    model, x = lowpcl.load_onnx(path), Graph(rng).sample()
    assert_same(lowpcl.Runner(model)(x), session(path).run(None, {"x": x})[0])
    assert "onnxruntime and onnxruntime-no-vnni" in str(lowpcl.diff(model, x))
    with pytest.raises(ValueError, match="only a model in TFLite's layout"):
        to_bytes(model)


def test_displays_are_short_and_in_the_files_own_axes(rng, path):
    model = lowpcl.load_onnx(path)
    assert re.search(r"Concat +exact +axis 1 ", repr(model))
    assert f"like onnxruntime: {len(model.layers)} exact" in repr(model)
    traced = reference.trace(model, Graph(rng).sample())
    assert repr(traced).startswith(f"{len(traced)} tensors") and len(repr(traced)) < 2000
    assert repr(reference.Runner(model)).endswith(" layers, like='onnxruntime', in numpy)")


def test_open_sizes_come_from_the_input(ops, rng, tmp_path):
    g = Graph(rng, ("batch", 4, "height", "width"))
    path = g.quantize(tmp_path, residual(g))
    model, live = lowpcl.load_onnx(path), session(path)
    runner = ops.Runner(model)
    assert "takes (any, 4, any, any)" in repr(model)
    for shape in [(2, 4, 7, 5), (2, 4, 5, 7), (1, 4, 7, 5)]:
        x = rng.normal(size=shape).astype(np.float32)
        assert_same(runner(x), live.run(None, {"x": x})[0])
    assert_same(reference.run(pickle.loads(pickle.dumps(model)), {"x": x}), runner(x))
    with pytest.raises(ValueError, match=r"pass shape \(any, 4, any, any\)"):
        runner(x.transpose(0, 2, 3, 1))
    with pytest.raises(
        ValueError, match=r"the keys \['image'\], but the model's inputs are \['x'\]"
    ):
        runner({"image": x})


def test_input_shapes_fix_open_sizes(rng, tmp_path):
    g = Graph(rng, ("batch", 4, "height", "width"))
    path = g.quantize(tmp_path, residual(g))
    model = lowpcl.load_onnx(path, input_shapes={"x": (1, 4, 7, 5)})
    with pytest.raises(ValueError, match=r"pass shape \(1, 4, 7, 5\)"):
        reference.run(model, g.sample())
    with pytest.raises(ValueError, match="too large"):
        lowpcl.load_onnx(path, input_shapes=(1, 4, 10**6, 10**6))


def product(g, x, bias=None):
    return g.node("Conv", x, g.stored(4, 4, 1, 1), *([] if bias is None else [bias]))


def with_two_readers(g):
    x = g.pair("x")
    return g.pair(g.node("Add", g.pair(product(g, x)), x))


def with_a_bias(g, scale):
    bias = g.node("DequantizeLinear", np.int32([5, -900, 70, 0]), np.float32(scale), np.int32(0))
    return g.pair(product(g, g.pair("x"), bias))


def with_a_relu(g, zero_point):
    return g.pair(g.node("Relu", product(g, g.pair("x"))), zero_point=zero_point)


@pytest.mark.parametrize(
    ("build", "dtype", "fuses"),
    [
        (with_two_readers, np.uint8, True),
        (with_two_readers, np.int8, False),
        (lambda g: g.pair(product(g, g.pair("x"))), np.int8, True),
        (lambda g: with_a_bias(g, 0.0003), np.uint8, True),
        (lambda g: with_a_bias(g, 0.002), np.uint8, False),
        (lambda g: with_a_relu(g, 0), np.uint8, True),
        (lambda g: with_a_relu(g, 9), np.uint8, False),
    ],
)
def test_the_table_says_where_the_runtime_leaves_a_float_layer(rng, tmp_path, build, dtype, fuses):
    g = Graph(rng, dtype=dtype)
    path = g.save(tmp_path, build(g))
    session(path, optimized := tmp_path / "optimized.onnx")
    left = {"Conv", "FusedConv"} & {node.op_type for node in onnx.load(optimized).graph.node}
    table = repr(assert_live(path, g.sample()))
    assert bool(left) == bool(re.search("Conv +exact, not fused", table)) != fuses


def test_accumulators_wrap_as_in_the_runtime(ops, rng, tmp_path):
    g = Graph(rng)
    bias = np.int32([2**31 - 9, -(2**31) + 9, 0, 0])
    bias = g.node("DequantizeLinear", bias, np.float32(0.0003), np.int32(0))
    path, x = g.save(tmp_path, g.pair(product(g, g.pair("x"), bias))), g.sample()
    y = ops.run(lowpcl.load_onnx(path), x)
    assert_same(y, session(path).run(None, {"x": x})[0])
    assert len(np.unique(y[:, 0])) == 2  # both ends, from a bias that should give only the upper


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g: g.node("NonZero", "x"), "NonZero: its result's size depends on the values"),
        (lambda g: g.node("RandomNormalLike", "x"), "its result is random"),
        (lambda g: g.node("Mine", g.pair("x"), domain="com.microsoft"), "Mine: lowpcl does not"),
        (lambda g: g.node("Exp", g.node("Cast", "x", to=10)), "Exp: it computes in 16-bit floats"),
        (lambda g: g.pair(g.node("Relu", g.pair("x"), slope=2)), "Relu: .*attribute: slope"),
    ],
)
def test_nodes_that_cannot_run_follow_strict(rng, tmp_path, build, cause):
    g = Graph(rng)
    path = g.save(tmp_path, build(g))
    with pytest.raises(ValueError, match=f"{cause}.*Pass strict=False"):
        lowpcl.load_onnx(path)
    model = lowpcl.load_onnx(path, strict=False)
    assert f"unsupported: {model.unsupported[0].problem}" in repr(model)


def test_trace_goes_past_an_unknown_node_when_given_its_result(ops, rng, tmp_path):
    g = Graph(rng)
    unknown = g.node("QuickGelu", g.pair("x"), domain="com.microsoft")
    path, x = g.save(tmp_path, g.pair(product(g, g.pair(unknown))), unknown), g.sample()
    expected, between = session(path).run(None, {"x": x})
    model = lowpcl.load_onnx(path, strict=False)
    assert model.outputs[0] not in ops.trace(model, x)
    traced = ops.trace(model, x, given={model.unsupported[0].output: between})
    assert_same(traced[model.outputs[0]], expected)


@pytest.fixture
def apart(path):
    """A model in a folder of its own, with its weights in a second file."""
    (folder := path.parent / "my model").mkdir()
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 40}
    onnx.save(onnx.load(path), moved := folder / "model.onnx", **options)
    return moved


def relocate(path, **entries):
    def change(graph):
        for entry in (e for tensor in graph.initializer for e in tensor.external_data):
            entry.value = str(entries.get(entry.key, entry.value))

    edit(path, change)


def test_external_data(rng, apart, tmp_path):
    x = Graph(rng).sample()
    expected = reference.run(assert_live(apart, x), x)
    (blobs := tmp_path / "blobs").mkdir()  # as a download cache keeps them
    for number, file in enumerate([*apart.parent.iterdir()]):
        file.symlink_to(file.rename(blobs / str(number)))
    assert_same(reference.run(lowpcl.load_onnx(apart), x), expected)


def test_external_data_that_is_short_or_missing(apart):
    data = apart.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"'weights\.bin', which is too short"):
        lowpcl.load_onnx(apart)
    data.unlink()
    with pytest.raises(ValueError, match=r"'weights\.bin', which is missing"):
        lowpcl.load_onnx(apart, strict=False)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(apart, tmp_path, how):
    outside = apart.with_name("weights.bin").rename(tmp_path / "weights.bin")
    apart.with_name("link").symlink_to(outside)
    relocate(apart, location={"relative": "../weights.bin", "absolute": outside}.get(how, "link"))
    with pytest.raises(ValueError, match="outside the model's folder"):
        lowpcl.load_onnx(apart)


@pytest.mark.parametrize(
    "entry", [{"offset": -1}, {"offset": "first"}, {"length": 10**15}, {"location": "a\0"}]
)
def test_external_data_with_absurd_entries(apart, entry):
    relocate(apart, **entry)
    with pytest.raises(ValueError, match=r"cannot load .*model\.onnx: "):
        lowpcl.load_onnx(apart)


def test_a_truncated_file(path):
    whole = path.read_bytes()
    for size in (0, 1, *range(9, len(whole) - 40, 97), len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="truncated, damaged or no ONNX model"):
            lowpcl.load_onnx(path, strict=False)


@pytest.mark.parametrize(
    "data",
    [
        b"version https://git-lfs",
        b"PK\x03\x04",
        b"<!DOCTYPE html>",
        to_bytes(lowpcl.digits_model()),
    ],
    ids=["pointer", "checkpoint", "page", "tflite"],
)
def test_a_foreign_file(tmp_path, data):
    (path := tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ValueError, match="no ONNX model"):
        lowpcl.load_onnx(path)


@pytest.mark.parametrize("sizes", [[10**6, 10**6], [-5], [9] * 7])
def test_a_constant_of_an_absurd_size(path, sizes):
    edit(path, lambda graph: graph.initializer[0].dims.extend(sizes))
    with pytest.raises(ValueError, match=r"too large|is -5|does not fill shape"):
        lowpcl.load_onnx(path, strict=False)


HUGE = np.int64([1, 4, 10**6, 10**6])


@pytest.mark.parametrize(
    "build",
    [
        lambda g, x: g.node("Resize", x, "", "", HUGE),
        lambda g, x: g.node("Resize", x, "", np.float32([1, 1, 1e30, 1])),
        lambda g, x: g.node("Pad", x, np.append(HUGE, HUGE), mode="edge"),
        lambda g, x: g.node("Conv", x, g.stored(4, 4, 1, 1), pads=[10**8] * 4),
        lambda g, x: g.node("MaxPool", x, kernel_shape=[10**8] * 2, pads=[10**8 - 1] * 4),
        lambda g, x: g.node("Add", x, g.node("ConstantOfShape", HUGE)),
        lambda g, x: g.node("Add", x, g.node("Range", *np.float32([0, 1e12, 1]))),
        lambda g, x: g.node("Add", x, g.node("Expand", np.float32(1), HUGE)),
        lambda g, x: g.node("Add", x, g.node("Add", g.weights(10**5, 1), g.weights(10**5))),
    ],
)
def test_a_node_that_asks_for_an_absurd_size(rng, tmp_path, build):
    g = Graph(rng)
    with pytest.raises(ValueError, match=r"too large|1 to \d+"):
        lowpcl.load_onnx(g.save(tmp_path, g.pair(build(g, g.pair("x")))))


def test_a_cycle(path):
    edit(path, lambda graph: graph.node[-1].input.insert(0, graph.output[0].name))
    with pytest.raises(ValueError, match="is read before it has a value"):
        lowpcl.load_onnx(path, strict=False)


@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_mutated_files_run_or_raise_a_value_error(rng, tmp_path, form, count):
    g, refused = Graph(rng), 0
    path = g.quantize(tmp_path, residual(g), form=form, per_channel=True)
    original = np.fromfile(path, np.uint8)
    numbers = np.flatnonzero((original < 32) | (original > 126))  # a changed name says little
    for _ in range(count):
        data = original.copy()
        data[rng.choice(numbers)] = rng.choice([0, 1, 2, 3, 7, 127, rng.integers(256)])
        data.tofile(path)
        try:
            model = lowpcl.load_onnx(path, strict=False)
        except ValueError as error:
            assert "model.onnx" in str(error)
            refused += 1
            continue
        x = [np.ones(model.tensors[i].shape, model.tensors[i].dtype) for i in model.inputs]
        assert repr(model) and reference.trace(model, x if len(x) > 1 else x[0])
    assert 0.2 < refused / count < 0.9


def test_without_the_onnx_package(monkeypatch, path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "lowpcl.tools.networks.onnx.file", raising=False)
    with pytest.raises(ImportError, match="pip install onnx"):
        lowpcl.load_onnx(path)


def test_the_manual_lists_what_loads():
    from lowpcl.tools.networks.onnx.nodes import ROWS

    manual = (Path(__file__).parents[2] / "docs/onnx.md").read_text(encoding="utf-8")
    section = manual.split("## What loads\n")[1].split("\n## ")[0]
    assert {*re.findall(r"`(\w+)`", "".join(re.findall(r"\n\|.*", section)))} == {*ROWS}
