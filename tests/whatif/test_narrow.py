import numpy as np
import pytest
from networks import NETWORKS
from oracles import live_tensors
from support import assert_same, data_path, random_values

import lowpcl
from lowpcl import Model, QArray, QParams, narrow, reference

DIGITS = lowpcl.digits_model()


def dense(w, bias=None, x=QParams(1.0), **options):  # noqa: B008
    return Model.start((1, w.shape[1]), x).then("fully_connected", w, bias, **options)


def test_symmetric_weights_and_their_bias_by_hand():
    w = QArray(np.int8([[127, -60, 9], [-127, 10, 100], [3, -7, 0]]), [0.5, 0.25, 1], axis=0)
    tensors = narrow(dense(w, np.int32([1270, -127, 5])), weight_bits=4).tensors
    assert tensors[1].data.tolist() == [[7, -3, 0], [-7, 1, 6], [3, -7, 0]]
    assert tensors[1].params.scale == pytest.approx([0.5 * 127 / 7, 0.25 * 127 / 7, 1])
    assert tensors[2].data.tolist() == [70, -7, 5]


def test_weights_with_a_zero_point_by_hand():
    w = QArray(np.uint8([[0, 85, 170, 255, 100]]), 0.1, 85)
    narrowed = narrow(dense(w, x=QParams(1.0, 0, "uint8")), weight_bits=2).tensors[1]
    assert narrowed.data.tolist() == [[0, 1, 2, 3, 1]]
    assert narrowed.params == QParams(8.5, 1, "uint8")


def test_activations_by_hand():
    """Four levels, 85 apart. The zero point rounds to the third, and the ends saturate."""
    model = dense(QArray(np.int8([[2]])))
    x = np.int8([[-128], [-64], [-63], [-22], [-21], [21], [22], [127]])
    y = reference.run(narrow(model, activation_bits=2), x, like="xnnpack")
    assert y.ravel().tolist() == [-128, -128, -85, -85, 0, 0, 85, 85]


def test_eight_bits_change_nothing_and_narrowing_twice_is_narrowing_once(rng):
    assert repr(narrow(DIGITS)) == repr(DIGITS)
    once = narrow(DIGITS, weight_bits=4, activation_bits=5)
    twice, x = (
        narrow(once, weight_bits=4, activation_bits=5),
        random_values(rng, (9, 8, 8, 1), "i1"),
    )
    assert_same(reference.run(twice, x), reference.run(once, x))


def test_only_the_chosen_layers_change(rng):
    x = random_values(rng, (20, 8, 8, 1), np.int8)
    model = narrow(DIGITS, weight_bits=3, activation_bits=3, layers=[1])
    before, after = reference.trace(DIGITS, x), reference.trace(model, x)
    first, second, third = (layer.output for layer in DIGITS.layers[:3])
    assert_same(after[first], before[first])
    assert np.unique(after[second].values).size <= 8 < np.unique(after[third].values).size
    changed = [np.unique(model.tensors[a.inputs[1]].data).size <= 7 for a in DIGITS.layers[:3]]
    assert changed == [False, True, False]


def test_shared_weights_stay_for_the_layer_that_was_not_chosen():
    model = dense(QArray(np.int8([[127, 1], [1, 127]]), 0.01)).then("fully_connected", 1)
    narrowed = narrow(model, weight_bits=2, layers=[0])
    stored = [narrowed.tensors[layer.inputs[1]].data[0].tolist() for layer in narrowed.layers]
    assert stored == [[1, 0], [127, 1]]


@pytest.mark.parametrize("network", NETWORKS[:2] + NETWORKS[3:4])
def test_other_operators_keep_their_ends_and_nearly_their_results(rng, network):
    model = network(rng)
    narrowed = narrow(model, activation_bits=7)
    x = random_values(rng, model.tensors[0].shape, np.int8)
    assert len(narrowed.layers) > len(model.layers)
    assert narrowed.tensors[narrowed.outputs[0]].params == model.tensors[model.outputs[0]].params
    assert np.abs(reference.run(narrowed, x).astype(int) - reference.run(model, x)).max() <= 16


@pytest.mark.parametrize("name", ["digits", "pretrainedResnet_quant"])
@pytest.mark.parametrize("like", ["tflite-micro", "xnnpack"])
def test_a_runtime_gives_the_saved_model_the_same_bytes_in_few_levels(rng, tmp_path, name, like):
    model = DIGITS if name == "digits" else lowpcl.load_tflite(data_path(f"models/{name}.tflite"))
    narrowed, path = narrow(model, weight_bits=5, activation_bits=4), tmp_path / "narrow.tflite"
    lowpcl.save_tflite(narrowed, path)
    x = random_values(rng, model.tensors[model.inputs[0]].shape, np.int8)
    indices, ours = (
        [layer.output for layer in model.layers],
        reference.trace(narrowed, x, like=like),
    )
    for index, y in zip(indices, live_tensors(path.read_bytes(), like, [x], indices), strict=True):
        assert_same(ours[index].values, y)
        assert np.ptp(y.astype(int)) < 16 or index == indices[-1]


def test_mistakes():
    for options, message in [
        ({"weight_bits": 1}, "weight_bits is 1; use 2 to 8"),
        ({"activation_bits": 16}, "activation_bits is 16; use 2 to 8"),
        ({"weight_bits": (4, 6)}, "weight_bits"),
        ({"weight_bits": 4, "layers": [9]}, "layer, of 6, is 9"),
        ({"weight_bits": 4, "layers": [3]}, "no chosen layer"),
        ({"activation_bits": 4, "layers": [5]}, "no chosen layer"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            narrow(DIGITS, **options)
    with pytest.raises(TypeError, match="model is of type str"):
        narrow("model.tflite")


def test_one_layer_needs_no_list():
    small = narrow(DIGITS, weight_bits=4, layers=2)
    largest = [np.abs(small.tensors[small.layers[n].inputs[1]].data).max() for n in (0, 2)]
    assert largest == [127, 7]
    with pytest.raises(TypeError, match="layer"):
        narrow(DIGITS, weight_bits=4, layers=2.5)


def test_weights_are_rounded_a_second_time():
    """An odd weight is just under half of a step of 127/63 from its lower neighbour."""
    small = narrow(dense(QArray(np.int8([[127, 1, 3, -5]]))), weight_bits=7)
    assert small.tensors[1].data.tolist() == [[63, 0, 1, -2]]
