import numpy as np
import pytest
from oracles import TFLITE_LIKES, from_bytes, live_run, live_tensors
from support import assert_same, data_path, random_values

import lowpcl
from lowpcl import Preset, QParams, Rule, identify, identify_runtime, load_tflite, probe, reference
from lowpcl.core.scaling import MULTIPLIER_FORMS, SCALING_ROUNDINGS
from lowpcl.presets.weighted import WEIGHTED
from lowpcl.tools.diagnose.causes.findings import rules

OUTPUT = 3  # a probe's tensors are its input, weights, bias and output


def marks_unless(is_quick):
    return () if is_quick else pytest.mark.sweep


@pytest.mark.parametrize(
    "real",
    [
        pytest.param(r, marks=marks_unless(r == 0.22))
        for r in (2.5, 1, 0.25, 0.22, 0.03, 0.003, 0.0011)
    ],
)
def test_separates_whatever_a_sweep_of_all_accumulators_does(real):
    scales = (0.1, real * 3, QParams(0.3, 7))
    reach = int(140 / real)
    every = np.r_[-reach:reach, 2**30].astype(np.int32)
    by_sweep = {}
    for c in rules(*scales):
        by_sweep.setdefault(reference.requantize(every, c.stage).tobytes(), set()).add(c.key)
    p = probe(*scales)
    groups = {frozenset(c.key for c in group) for group in p.expected.values()}
    assert groups == set(map(frozenset, by_sweep.values())) and p.acc.size < len(groups) + 1
    for results, group in p.expected.items():
        found = identify(p.acc, results, a_scale=0.1, b_scale=p.b_scale, to=p.to)
        assert {c.key for c in found.fits} == {c.key for c in group}


def test_among_narrows_the_probe_and_its_answer():
    scales = {"a_scale": 0.5, "b_scale": 0.5, "to": QParams(1.0)}
    first = identify([5], [2], **scales)
    assert set(first.roundings) == {"double", "double_saturating", "double_up"}
    p = probe(**scales, among=first)
    assert p.acc.tolist() in ([-2], [-3])  # the high multiply takes both to -1, and -1 / 2 is a tie
    assert "double (any); double_saturating (any)" in repr(p)
    y = reference.fully_connected(p.x, p.w, p.bias, to=p.to, like="litert-optimized")
    assert p.identify(y).roundings == ("double_up",)


def test_nothing_to_separate():
    p = probe(1e-9, 1e-9, QParams(1.0))
    assert len(p.expected) == 1 and "double (any)" in p._repr_html_()


@pytest.mark.parametrize("operator", WEIGHTED)
@pytest.mark.parametrize(("b_scale", "dtype"), [([0.001, 0.004, 0.03], "int8"), (0.004, "uint8")])
def test_the_saved_model_runs_on_litert(tmp_path, operator, b_scale, dtype):
    p = probe(0.02, b_scale, QParams(0.1, 5, dtype), operator=operator)
    p.save(tmp_path / "probe.tflite")
    data = (tmp_path / "probe.tflite").read_bytes()
    (y,) = live_tensors(data, "xnnpack", [p.x.values], [OUTPUT])
    assert_same(y, getattr(reference, operator)(p.x, p.w, p.bias, to=p.to, like="xnnpack").values)
    found = p.identify(y)
    assert "xnnpack" in found.presets and "tflite-micro" not in found.presets
    with pytest.raises(FileExistsError):
        p.save(tmp_path / "probe.tflite")


@pytest.mark.parametrize("operator", WEIGHTED)
@pytest.mark.parametrize(
    "like", [pytest.param(n, marks=marks_unless(n == "litert-optimized")) for n in TFLITE_LIKES]
)
def test_live_runtimes_as_black_boxes(like, operator):
    found = identify_runtime(
        lambda data, x: live_tensors(data, like, [x], [OUTPUT])[0], operator=operator
    )
    expected = {
        "tflite-micro": ("double", "float64", ""),
        "litert-reference": (
            "float64" if operator == "fully_connected" else "double",
            "float64",
            "",
        ),
        "litert-optimized": ("double_up", "float64", "double" * (operator == "depthwise_conv2d")),
        "xnnpack": ("float32", "float32", ""),
    }[like]
    best = found.fits[0]
    assert (best.rounding, best.multiplier, best.leftover) == expected
    assert like in found.presets and not found.ambiguous
    assert best.detail == "double after groups of 8" * bool(best.leftover)


def simulated(folder, rule):
    def run(data, x):
        (folder / "model.tflite").write_bytes(data)
        chip = Preset("chip", {"fully_connected": rule})
        return reference.run(load_tflite(folder / "model.tflite"), x, like=chip)

    return run


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=marks_unless(f == "float64")) for f in MULTIPLIER_FORMS]
)
@pytest.mark.parametrize("rounding", SCALING_ROUNDINGS)
def test_every_rule_is_told_from_every_other(tmp_path, rounding, form):
    found = identify_runtime(simulated(tmp_path, Rule(rounding, form)), operator="fully_connected")
    same = rounding in ("float32", "acl") and form != "float64"  # two forms give one float32
    forms = ("float32", "float32_product") if same else (form,)
    assert {c.key[:2] for c in found.fits} == {(rounding, f) for f in forms}


@pytest.mark.parametrize("group", [pytest.param(n, marks=marks_unless(n == 4)) for n in (2, 4, 8)])
def test_the_group_size_is_found(tmp_path, group):
    found = identify_runtime(
        simulated(tmp_path, Rule("single", group=group, leftover="float32")),
        operator="fully_connected",
    )
    assert {(c.rounding, c.detail) for c in found.fits} == {
        ("single", f"float32 after groups of {group}")
    }


def chip(folder, scale):
    """scale(acc, real multiplier) is all that it does its own way."""

    def run(data, x):
        (folder / "model.tflite").write_bytes(data)
        given, w, bias, y = map(load_tflite(folder / "model.tflite").tensors.get, range(4))
        acc = x.astype(np.int64) @ w.data.T + bias.data
        real = float(given.scale) * float(w.scale) / float(y.scale)
        return np.clip(scale(acc, real) + y.zero_point, -128, 127).astype(np.int8)

    return run


def away(y):
    return np.sign(y) * np.floor(np.abs(y.astype(float)) + 0.5)


def without_the_nudge(acc, real):
    """ESP-NN's SKIP_NUDGE."""
    fraction, exponent = np.frexp(real)
    high = np.int32(acc << max(exponent, 0)).astype(np.int64) * round(fraction * 2**31) >> 31
    return away(high / 2.0 ** max(-exponent, 0))


@pytest.mark.parametrize(
    ("rounding", "scale"),
    [
        ("float32_away", lambda acc, m: away(np.float32(acc) * np.float32(m))),  # C's roundf
        pytest.param(
            "float64_down", lambda acc, m: np.ceil(acc * m - 0.5), marks=pytest.mark.sweep
        ),
        pytest.param("double_floor", without_the_nudge, marks=pytest.mark.sweep),
    ],
)
def test_rules_that_no_preset_has_get_their_own_names(tmp_path, rounding, scale):
    found = identify_runtime(chip(tmp_path, scale), operator="fully_connected")
    assert found.roundings == (rounding,) and not found.presets


@pytest.mark.sweep
def test_a_winner_that_fails_on_fresh_probes_is_dropped(tmp_path):
    found = identify_runtime(chip(tmp_path, lambda acc, m: away(acc * m * (m > 1e-6))))
    assert not found.fits and "none of the known rules" in found.verdict
    assert "fit the first probes, but not those at other scales" in found.verdict


def test_black_boxes_that_fit_nothing(rng):
    found = identify_runtime(lambda data, x: rng.integers(-9, 9, (16, 47)))
    assert not found.fits and "No candidate fits" in repr(found)
    with pytest.raises(ValueError, match=r"pass shape \(16, 47\)"):
        identify_runtime(lambda data, x: x)
    with pytest.raises(TypeError, match="run is 'chip'"):
        identify_runtime("chip")


def running(like):
    return lambda data, x: reference.run(from_bytes(data), x, like=like)


CHIPS = [
    Rule("single", "12_bits", accumulator=16, overflow="saturate"),
    Rule("double_cut_down", accumulator=17),
    Rule("real_bias_away", "float32", clamp=(-127, 127)),
    Rule("double", "22_bits", accumulator=16),
    Rule("float32", "float32", accumulator=31, overflow="saturate"),
    Rule("single_even", "16_bits", accumulator=24, clamp=(-127, 127)),
    Rule("shift_first"),
]


@pytest.mark.parametrize(
    "rule", [pytest.param(r, marks=marks_unless(i < 1), id=repr(r)) for i, r in enumerate(CHIPS)]
)
def test_a_probed_chip_and_its_saved_preset_give_a_network_the_same_bytes(rng, tmp_path, rule):
    hidden = Preset("hidden", dict.fromkeys(WEIGHTED, rule), fallback="tflite-micro")
    found = identify_runtime(running(hidden), operator="conv2d")
    assert rule in [c.rule for c in found.fits]
    preset = lowpcl.load_preset(found.preset.save(tmp_path / "chip.toml"))
    model, x = lowpcl.digits_model(), random_values(rng, (200, 8, 8, 1), np.int8)
    ours, theirs = (reference.trace(model, x, like=like) for like in (preset, hidden))
    for index, y in theirs.items():
        assert_same(ours[index], y)
    assert lowpcl.verify(model, x, theirs, like=preset).ok


def test_each_operator_of_a_chip_gets_its_own_rule_and_a_refused_one_is_said():
    own = {"conv2d": Rule("single"), "add": Rule("weighted_sum"), "mean": Rule("double_cut_down")}
    hidden = Preset("hidden", own, fallback="tflite-micro")

    def run(data, x):
        if (model := from_bytes(data)).layers[0].operator in ("tanh", "depthwise_conv2d"):
            raise RuntimeError("no such operator")
        return reference.run(model, x, like=hidden)

    preset = identify_runtime(run).preset
    for operator in (*own, "fully_connected", "softmax", "multiply"):
        assert preset.rule(operator, "int8").rounding == hidden.rule(operator, "int8").rounding
    assert preset.evidence.endswith("no rule is known for depthwise_conv2d, tanh")


@pytest.mark.sweep
@pytest.mark.parametrize("like", ["litert-reference", "xnnpack"])
def test_the_preset_of_a_live_runtime_runs_a_public_network_as_that_does(rng, like):
    def run(data, x):
        return live_tensors(data, like, [x], from_bytes(data).outputs)[0]

    preset = identify_runtime(run).preset
    model = load_tflite(data_path("models/pretrainedResnet_quant.tflite"))
    for _ in range(5):
        x = random_values(rng, (1, 32, 32, 3), np.int8) // 4
        assert_same(reference.run(model, x, like=preset), live_run(model, x, like))
