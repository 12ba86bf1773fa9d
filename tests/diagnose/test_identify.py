import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from oracles import TFLITE_LIKES, live_onnx, live_tensors
from support import assert_same, data_path, random_values

from lowpcl import (
    Model,
    Preset,
    QArray,
    QParams,
    Rule,
    digits_model,
    identify,
    identify_layer,
    load_preset,
    reference,
)
from lowpcl.core.scaling import MULTIPLIER_FORMS, SCALING_ROUNDINGS, make_stage, real_multiplier
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.cli import main
from lowpcl.tools.networks.tflite.write import to_bytes

QUARTER = {"a_scale": 0.5, "b_scale": 0.5, "to": QParams(1.0)}


@pytest.mark.parametrize("form", MULTIPLIER_FORMS)
@pytest.mark.parametrize("rounding", SCALING_ROUNDINGS)
def test_matches_are_the_stages_that_fit(rng, rounding, form):
    b_scale, to = rng.uniform(0.05, 0.5, 5), QParams(0.3, 101, "uint8")
    acc = rng.integers(-900, 900, (400, 5), np.int32)
    stage = make_stage(real_multiplier(0.2, b_scale, to.scale, form), rounding, to, 7, 250)
    observed = reference.requantize(acc, stage)
    found = identify(acc, observed, a_scale=0.2, b_scale=b_scale, to=to, min=7, max=250)
    assert stage in found.matches
    assert len(found.fits) + len(found.misses) == 21
    for match in found.matches:
        assert_same(reference.requantize(acc, match), observed)
    assert [c.wrong for c in found.misses] == sorted(c.wrong for c in found.misses)
    for miss in found.misses:
        predicted = reference.requantize(acc, miss.stage)
        assert miss.wrong == np.count_nonzero(predicted != observed) > 0
        assert miss.largest == np.abs(predicted.astype(int) - observed).max()
        for at, *values in miss.examples:
            assert values == [acc[at], observed[at], predicted[at]]


def test_says_when_it_cannot_separate_and_when_none_fits():
    clear = identify([5, 10, -10, -6], [2, 3, -2, -1], **QUARTER)
    assert (clear.roundings, clear.presets[0]) == (("double_up",), "litert-optimized")
    assert not clear.ambiguous and "cannot separate" not in repr(clear)
    assert "[2] acc -10 gives -3, observed -2" in repr(clear)

    unclear = identify([4, 8], [1, 2], **QUARTER)
    assert set(unclear.roundings) == set(SCALING_ROUNDINGS)
    assert set(unclear.presets) >= {*TFLITE_LIKES, "onnxruntime", "cmsis-nn", "gemmlowp"}
    assert unclear.ambiguous and "cannot separate" in repr(unclear)
    assert "litert-reference (fully_connected)" in unclear._repr_html_()

    none = identify([4, 8], [1, 9], **QUARTER)
    assert none.matches == [] and repr(none).startswith("No candidate fits all 2 values.")


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 3)])
def test_scalars_and_empty_arrays(shape):
    assert len(identify(np.full(shape, 4), np.full(shape, 1), **QUARTER).fits) == 21


@pytest.mark.parametrize(
    ("acc", "observed", "changes", "message"),
    [
        ([1, 2], [1], {}, r"observed has shape \(1,\); pass shape \(2,\)"),
        (np.ones((2, 3), int), np.ones((3, 2), int), {}, "observed has shape"),
        ([1, 2], [1, 200], {}, r"observed\[1\] is 200; use -128 to 127"),
        ([1.5], [1], {}, "acc is"),
        ([2**31], [1], {}, r"acc\[0\] is 2147483648"),
        ([1, 2], [1, 2], {"b_scale": [1, 2, 3]}, "b_scale has 3 values for 2 columns"),
        ([1], [1], {"a_scale": 0}, "a_scale is 0"),
        ([1], [1], {"to": 0.5}, "to is of type float"),
        ([1], [1], {"min": 3, "max": 2}, "min is 3 but max is 2"),
    ],
)
def test_bad_arguments(acc, observed, changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        identify(acc, observed, **QUARTER | changes)


def random_layer(rng, operator):
    """x, w, and the other arguments. Scales are powers of two, so a Fraction is exact."""
    depth = 12 if operator == "depthwise_conv2d" else 4
    shapes = {"fully_connected": (12, 20), "conv2d": (12, 3, 3, 4)}
    w = random_values(rng, shapes.get(operator, (1, 3, 3, 12)), np.int8)
    x = random_values(rng, (25, 20) if w.ndim == 2 else (1, 5, 5, depth), np.uint8)
    w = QArray(w, 2.0 ** -(np.arange(12) % 3 + 1), 5, axis=3 if depth == 12 else 0)
    options = {} if x.ndim == 2 else {"padding": 1}
    options |= {"bias": rng.integers(-9000, 9000, 12, np.int32), "to": QParams(64.0, -9)}
    return QArray(x, 0.5, 120), w, options


def int16(value):
    return min(max(value, -32768), 32767)


def faulty_chip(operator, x, w, options, fault):
    """A chip that rounds halves up, one element at a time, with one mistake."""
    image = x.values.astype(int)
    if operator != "fully_connected":
        fill = 0 if fault == "raw 0" else -120 if fault == "+x zero" else 120
        image = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)], constant_values=fill)
    out = np.empty((25, 12), int)
    for (row, c), _ in np.ndenumerate(out):
        if operator == "fully_connected":
            xs, ws = image[row], w.values[c]
        else:
            xs = image[0, row // 5 : row // 5 + 3, row % 5 : row % 5 + 3]
            xs, ws = (xs, w.values[c]) if operator == "conv2d" else (xs[..., c], w.values[..., c])
        pairs = list(zip(xs.ravel().tolist(), ws.ravel().tolist(), strict=True))
        zx, zw = -120 if fault == "+x zero" else 120, -5 if fault == "+w zero" else 5
        acc = 0
        for a, b in pairs:
            acc += (a - zx) * (b - zw)
            acc = int16(acc) if fault == "16-bit steps" else acc
        if fault == "pairs":
            sums = [sum(a * b for a, b in pairs[k : k + 2]) for k in range(0, len(pairs), 2)]
            acc += sum(map(int16, sums)) - sum(sums)
        acc = (acc + 2**14) % 2**15 - 2**14 if fault == "15 bits, then bias" else acc
        acc += int(options["bias"][c])
        acc = (acc + 2**15) % 2**16 - 2**15 if fault == "16 bits" else acc
        acc = min(max(acc, -(2**14)), 2**14 - 1) if fault == "saturate 15" else acc
        real = acc * Fraction(float(w.params.scale[0 if fault == "one scale" else c])) / 128
        y = {"floor": math.floor(real), "trunc": int(real)}.get(fault, math.floor(real + 0.5))
        y += 9 if fault == "-y zero" else -9
        out[row, c] = (y + 128) % 256 - 128 if fault == "wrap" else min(max(y, -128), 127)
    return out


FAULTS = {
    "pairs": ("saturating_pairs", "int16"),
    "16-bit steps": ("saturating_accumulator", "after each product"),
    "saturate 15": ("saturating_accumulator", "15 bits"),
    "16 bits": ("wrapping_accumulator", "16 bits"),
    "15 bits, then bias": ("wrapping_accumulator", "15 bits, before the bias"),
    "wrap": ("wrapping_output", "outside int8"),
    "+x zero": ("zero_point_sign", "input's"),
    "+w zero": ("zero_point_sign", "weights'"),
    "-y zero": ("zero_point_sign", "output's"),
    "raw 0": ("raw_zero_padding", "padding"),
    "floor": ("truncation", "down"),
    "trunc": ("truncation", "toward zero"),
    "one scale": ("per_tensor_scale", "channel 0"),
}


@pytest.mark.parametrize(
    ("operator", "fault"),
    [
        pytest.param(o, f, marks=() if o == "conv2d" else pytest.mark.sweep)
        for o in WEIGHTED
        for f in FAULTS
        if (o, f) != ("fully_connected", "raw 0")
    ],
)
def test_each_fault_is_named(rng, operator, fault):
    x, w, options = random_layer(rng, operator)
    observed = faulty_chip(operator, x, w, options, fault)
    found = identify_layer(x, w, observed, operator=operator, **options)
    name, detail = FAULTS[fault]
    assert found.faults == (name,) and found.matches == []
    assert any(detail in c.detail and c.rounding == "single" for c in found.fits)
    assert name in found.verdict


@pytest.mark.parametrize("operator", WEIGHTED)
def test_a_sound_chip_has_no_fault_and_a_stray_byte_has_no_cause(rng, operator):
    x, w, options = random_layer(rng, operator)
    observed = faulty_chip(operator, x, w, options, None)
    found = identify_layer(x, w, observed, operator=operator, **options)
    assert "single" in found.roundings and found.faults == ()
    observed[7, 3] ^= 16
    found = identify_layer(x, w, observed, operator=operator, **options)
    assert not found.fits and found.misses[0].wrong == 1
    assert found.misses[0].examples[0].at[-1] == 3


def test_a_fault_that_nearly_fits_is_the_nearest_miss(rng):
    x, w, options = random_layer(rng, "conv2d")
    observed = faulty_chip("conv2d", x, w, options, "raw 0")
    observed[12, 0] ^= 16
    found = identify_layer(x, w, observed, operator="conv2d", **options)
    assert not found.fits
    assert (found.misses[0].fault, found.misses[0].wrong) == ("raw_zero_padding", 1)


def test_a_fault_on_one_element_of_many_is_found(rng):
    x, w = rng.integers(0, 20, (5000, 2), np.uint8), np.int8([[100, 1], [100, 2]])
    x[3210] = 255
    observed = x.astype(int) @ w
    observed[3210, 0] = 32767
    assert "saturating_pairs" in identify_layer(x, w, observed, operator="matmul").faults


@pytest.mark.parametrize(("channels", "group", "sizes"), [(7, 4, "4"), (20, 16, "8 or 16")])
def test_another_rule_on_leftover_channels(channels, group, sizes):
    x, w = QArray(np.arange(-20, 20, dtype=np.int8)[:, None], 0.5), np.ones((1, channels), np.int8)
    acc = x.values.astype(int) * w
    observed = np.where(np.arange(channels) < group, np.rint(acc / 4), (acc + 2) >> 2).astype(int)
    found = identify_layer(x, QArray(w, 0.5), observed, operator="matmul", to=QParams(1.0))
    assert {(c.rounding, c.fault, c.detail) for c in found.fits} == {
        ("float32", "leftover_channels", f"single after groups of {sizes}")
    }


def test_wrapping_above_a_relu():
    x, to = np.int8([[-100], [3], [100]]), QParams(0.5, -10)
    found = identify_layer(
        x, np.int8([[1]]), [-10, -4, -66], operator="matmul", to=to, activation="relu"
    )
    assert found.faults == ("wrapping_output",)


def test_presets_that_quantize_a_bound_differently():
    x, to = np.int8([[100]]), QParams(12.0)  # 6 is half a step
    for y, preset in ((1, "tflite-micro"), (0, "xnnpack")):
        found = identify_layer(x, x, [y], operator="matmul", to=to, activation="relu6")
        assert preset in found.presets and len({"tflite-micro", "xnnpack"} & {*found.presets}) == 1


def test_onnx_runtime_is_exact_or_saturates_pairs(rng):
    """Which of the two depends on the processor."""
    a, b = random_values(rng, (16, 64), np.uint8), random_values(rng, (64, 16), np.int8)
    observed = live_onnx("MatMulInteger", a, b)
    found = identify_layer(a, b, observed, operator="matmul")
    exact = np.array_equal(observed, a.astype(int) @ b)
    assert found.fits and found.faults == (() if exact else ("saturating_pairs",))


@pytest.mark.parametrize("like", TFLITE_LIKES)
def test_every_layer_of_a_model_on_a_live_runtime(rng, like):
    model, x = digits_model(), random_values(rng, (1, 8, 8, 1), np.int8)
    indices = [layer.output for layer in model.layers]
    dumps = dict(zip(indices, live_tensors(to_bytes(model), like, [x], indices), strict=True))
    for number, index in enumerate(indices):
        assert like in identify_layer(model, x, dumps[index], layer=number, like=like).presets
        given = {model.inputs[0]: x, **dumps}
        assert like in identify_layer(model, given, dumps[index].ravel(), layer=number).presets


def test_an_output_that_earlier_layers_changed_is_traced_to_its_runtime(rng):
    model, x = digits_model(), random_values(rng, (40, 8, 8, 1), np.int8)
    (y,) = live_tensors(to_bytes(model), "xnnpack", [x], [model.layers[4].output])
    found = identify_layer(model, x, y, layer=4)
    assert not found.fits and "if the earlier layers too run like 'xnnpack'" in found.verdict
    y[0, 0] ^= 16
    assert "An earlier layer may differ" in identify_layer(model, x, y, layer=4).verdict


def test_a_layer_without_weights_is_tried_under_each_preset(rng):
    x = random_values(rng, (1, 4000), np.int8)
    other = QArray(random_values(rng, (1, 4000), np.int8), 0.25)
    model = Model.start(x.shape, QParams(0.5)).then("add", other, to=QParams(1.0, 1))
    found = identify_layer(model, x, reference.run(model, x, like="onnxruntime"))
    assert found.roundings == ("fused",) and "onnxruntime" in found.presets
    assert_same(
        reference.run(model, x, like=found.preset), reference.run(model, x, like="onnxruntime")
    )


@pytest.mark.parametrize("operator", ["conv2d", "fully_connected"])
@pytest.mark.parametrize("engine", ["fbgemm", "onednn", "qnnpack"])
def test_the_recorded_bytes_of_pytorch_name_their_engine(engine, operator):
    d = np.load(data_path("onnx/torch_layers.npz"))
    x, w, options = d["x"], d["w"], {"padding": 1}
    if operator == "fully_connected":
        x, w, options = x.reshape(-1, 72), w.reshape(-1, 72), {}
    x, w = QArray(x, d["x_scale"], d["x_zero_point"]), QArray(w, d["w_scale"], axis=0)
    options |= {"operator": operator, "to": QParams(d["out_scale"], d["out_zero_point"], "uint8")}
    found = identify_layer(x, w, d[f"{engine}_{operator}"], bias=d["bias"], **options)
    assert f"torch-{engine}" in found.presets and not found.faults
    assert ("torch-qnnpack" in found.presets) == (engine == "qnnpack")
    like = {"like": f"torch-{engine}"}
    y = getattr(reference, options.pop("operator"))(x, w, **options, **like)
    found = identify_layer(x, w, y, operator=operator, bias=d["bias"], **options, **like)
    assert found.faults == ("missing_bias",)


def test_saturated_pairs_name_the_preset_that_has_them():
    x, w = QArray(np.uint8([[211, 171]])), QArray(np.int8([[71, 107]]))
    options = {"operator": "fully_connected", "to": QParams(256.0, 0, "uint8")}
    found = identify_layer(x, w, [128], **options)
    assert found.presets == ("onnxruntime-no-vnni",) and "saturating_pairs" in found.faults
    assert reference.fully_connected(x, w, to=options["to"], like=found.preset).values == [128]
    assert "onnxruntime-no-vnni" not in identify_layer(x, w, [130], **options).presets


def test_the_warning_filters_are_never_touched(rng, monkeypatch):
    model, x = digits_model(), random_values(rng, (1, 8, 8, 1), np.int8)
    with monkeypatch.context() as patch:
        for name in ("catch_warnings", "simplefilter", "filterwarnings"):
            patch.setattr(warnings, name, None)
        assert identify_layer(model, x, reference.run(model, x)).fits
        assert not identify_layer(model, x, np.arange(10), layer=4).fits


def test_mistakes_in_naming_the_layer():
    model, x, ones = digits_model(), np.zeros((1, 8, 8, 1), np.int8), np.ones((2, 2), np.int8)
    for arguments, options, message in [
        ((model, x), {"layer": 6}, "layer, of 6, is 6; use -6 to 5"),
        ((model, x), {"to": QParams(1.0)}, "to is given, but a model's layer has its own"),
        ((model, {}), {"layer": 1}, "x lacks tensor"),
        ((model, {model.inputs[0]: ones}), {"layer": 0}, r"pass shape \(1, 8, 8, 1\)"),
        ((model.then("dequantize"), x), {}, "gives float32"),
        ((ones, ones), {}, "operator is None; use 'matmul'"),
        ((ones, ones), {"operator": "matmul", "stride": 2}, "an option of matmul is 'stride'"),
        ((ones, ones[:1]), {"operator": "matmul"}, r"make them \[..., K\], \[K, N\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            identify_layer(*arguments, [0], **options)


def test_a_float_bias_and_a_floor_of_minus_127_as_in_ncnn():
    x, w = (
        QArray(np.int8([[2], [-2], [10], [-10], [6], [-6]]), 0.5),
        QArray(np.int8([[1], [1], [100]]), 0.5),
    )
    seen = np.int8([[1, -1, 3, -3, 2, -2], [1, 0, 3, -2, 2, -1], [50, -50, 127, -127, 127, -127]]).T
    options = {"bias": np.float32([0, 0.1, 0]), "to": QParams(1.0)}
    found = identify_layer(x, w, seen, operator="fully_connected", **options)
    assert (found.roundings, found.faults) == (("real_bias_away",), ("narrow_clamp",))
    assert found.preset.rule("conv2d").clamp == (-127, 127)
    assert_same(reference.fully_connected(x, w, **options, like=found.preset).values, seen)


def test_accumulators_alone_give_a_chip_and_the_command_saves_it(rng, tmp_path):
    """The multiplier 0.3 * 0.011 / 1.0 is 108.1 / 2^15, and so 108 in 8 bits."""
    acc = rng.integers(-40000, 40000, 3000)
    wrapped = (acc + 2**15) % 2**16 - 2**15
    seen = ((wrapped * 108) >> 15).clip(-128, 127)
    found = identify(acc, seen, a_scale=0.3, b_scale=0.011, to=QParams(1.0))
    assert found.faults == ("wrapping_accumulator and short_multiplier and truncation",)
    assert Rule("single_cut_down", "8_bits", accumulator=16) in [c.rule for c in found.fits]

    np.save(tmp_path / "acc.npy", np.int32(acc))
    np.save(tmp_path / "seen.npy", np.int8(seen))
    words = ["identify", tmp_path / "seen.npy", "--acc", tmp_path / "acc.npy"]
    words += ["--a-scale", 0.3, "--b-scale", 0.011, "--out-scale", 1]
    words += ["--save-preset", tmp_path / "chip.toml"]
    assert [main(list(map(str, words))) for _ in range(2)] == [0, 2]  # it is not overwritten
    x, w = QArray(np.int8([[0]]), 0.3), QArray(np.zeros((3000, 1), np.int8), 0.011)
    like = load_preset(tmp_path / "chip.toml")
    y = reference.fully_connected(x, w, np.int32(acc), to=QParams(1.0), like=like)
    assert y.values.ravel().tolist() == seen.tolist()


def test_there_is_no_preset_for_what_no_rule_can_say(rng):
    x, w, options = random_layer(rng, "conv2d")
    observed = faulty_chip("conv2d", x, w, options, "raw 0")
    with pytest.raises(ValueError, match="no rule can say raw_zero_padding"):
        _ = identify_layer(x, w, observed, operator="conv2d", **options).preset
    with pytest.raises(ValueError, match="no rule fits"):
        _ = identify([4, 8], [1, 9], **QUARTER).preset


@pytest.mark.parametrize("name", ["mine", "tflite-micro"])
@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (Rule("single", "6_bits", accumulator=15), "wrapping_accumulator and short_multiplier"),
        (Rule("single", "6_bits"), "short_multiplier"),
        (Rule("double", clamp=(-100, 20)), "narrow_clamp"),
    ],
)
def test_a_chips_own_rule_is_not_called_a_plain_rounding(rng, name, rule, fault):
    model, x = digits_model(), random_values(rng, (4, 8, 8, 1), "int8")
    chip = Preset(name, {"conv2d": rule}, fallback="tflite-micro")
    y = reference.trace(model, x, like=chip)[3].values
    found = identify_layer(model, x, y, layer=0, like=chip)
    assert found.faults == (fault,) and found.verdict.startswith("No plain rule fits")
    assert_same(reference.trace(model, x, like=found.preset)[3].values, y)
