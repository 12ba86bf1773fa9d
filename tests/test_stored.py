"""What release 78662ac wrote still opens, and gives the bytes that it gave then."""

import copy
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import assert_same

import lowpcl
from lowpcl.core.values import plain

STORED = Path(__file__).parent / "stored"


@pytest.fixture(scope="module")
def stored():
    traced = json.loads((STORED / "traces-78662ac.json").read_text("utf-8"))
    return {"model": lowpcl.load_tflite(STORED / "model-78662ac.tflite"), **traced}


@pytest.mark.parametrize("source", ["file", "copy", "parts"])
def test_a_stored_model_gives_the_bytes_that_it_gave(ops, stored, source):
    model = stored["model"]
    if source == "copy":
        model = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    elif source == "parts":
        layers = [type(a)(a.operator, a.inputs, a.output, dict(a.options)) for a in model.layers]
        model = lowpcl.Model(dict(model.tensors), tuple(layers), model.inputs, model.outputs)
    opcodes = [layer.opcode for layer in model.layers]
    assert opcodes[:5] == ["QUANTIZE", "PAD", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D"]
    assert model.layers[2].options["activation"] == "relu"
    for like, tensors in stored["traces"].items():
        traced = ops.trace(model, np.float32(stored["x"]), like=like)
        for index, values in tensors.items():
            assert plain(traced[int(index)]).ravel().tolist() == values


def as_it_was_built(layer, entry):
    """The .tflite file spells the options out, and gives each layer with weights a bias."""
    inputs = layer.inputs if "bias" in entry["tensors"] else layer.inputs[:2]
    return replace(layer, options=entry["options"], inputs=inputs)


def test_an_export_still_holds_all_that_it_held(stored, tmp_path):
    then = np.load(STORED / "vectors-1.npz")
    old, model = json.loads(str(then["manifest"])), stored["model"]
    layers = [as_it_was_built(layer, old[f"layer{i}"]) for i, layer in enumerate(model.layers)]
    model = replace(model, layers=tuple(layers))
    lowpcl.export(model, np.float32(stored["x"])[:1], tmp_path / "now.npz", like=old["like"])
    with then, np.load(tmp_path / "now.npz") as now:
        for name in set(then) - {"manifest"}:
            assert_same(now[name], then[name])
        new = json.loads(str(now["manifest"]))
    for name, entry in old.items():
        assert entry.items() <= new[name].items() if name.startswith("layer") else name in new
