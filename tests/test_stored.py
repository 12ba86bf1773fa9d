"""What release 78662ac wrote still opens, and gives the bytes that it gave then."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

import lowpcl
from lowpcl import FixedPoint, FloatScale, IntegerScale, Preset, QArray, QParams, Rule

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def stored():
    return pickle.loads((STORED / "objects-78662ac.pickle").read_bytes())


def test_pickled_values_stages_and_presets(stored):
    assert stored["params"] == QParams([0.5, 0.25], [1, 2], "uint8", 0)
    assert_same(stored["array"], QArray(np.int8([[1, -2], [3, 4]]), [0.5, 0.25], axis=1))
    assert stored["fixed_point"] == FixedPoint([2**30, 2**30 + 5], [1, 2], 3)
    assert stored["float_scale"] == FloatScale(0.25, -1, rounding="float64")
    assert stored["integer_scale"] == IntegerScale(3, 2, 1)
    rule = Rule("single", group=4, leftover="double")
    assert stored["preset"] == Preset("chip", {"conv2d": rule}, fallback="tflite-micro")


@pytest.mark.parametrize("source", ["pickle", "copy", "parts", "tflite"])
def test_a_stored_model_gives_the_bytes_that_it_gave(ops, stored, source):
    model = stored["model"]
    if source == "copy":
        model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    elif source == "parts":
        layers = [type(a)(a.operator, a.inputs, a.output, dict(a.options)) for a in model.layers]
        model = lowpcl.Model(dict(model.tensors), tuple(layers), model.inputs, model.outputs)
    elif source == "tflite":
        model = lowpcl.load_tflite(STORED / "model-78662ac.tflite")
    opcodes = [layer.opcode for layer in model.layers]
    assert opcodes[:5] == ["QUANTIZE", "PAD", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"]
    assert model.layers[2].options["activation"] == "relu"
    for like, tensors in stored["traces"].items():
        traced = ops.trace(model, np.float32(stored["x"]), like=like)
        for index, values in tensors.items():
            assert getattr(traced[index], "values", traced[index]).ravel().tolist() == values


def test_an_export_still_holds_all_that_it_held(stored, tmp_path):
    lowpcl.export(stored["model"], np.float32(stored["x"])[:1], tmp_path / "now.npz")
    with np.load(STORED / "vectors-1.npz") as then, np.load(tmp_path / "now.npz") as now:
        for name in set(then) - {"manifest"}:
            assert_same(now[name], then[name])
        old, new = (json.loads(str(file["manifest"])) for file in (then, now))
    for name, entry in old.items():
        assert entry.items() <= new[name].items() if name.startswith("layer") else name in new
