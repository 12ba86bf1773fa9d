"""Taking a layer for notebook 15 from a reader's file."""

import numpy as np
import pytest
from course import run

from lowpcl.notebooks import large_layers
from lowpcl.tools.course.parameters import ParameterError


def test_the_notebook_runs_on_an_npz_with_a_batch_a_dead_feature_and_odd_sizes(
    tmp_path, rng, capsys
):
    x, w = np.float16(rng.normal(size=(2, 3, 7))), np.float32(rng.normal(size=(5, 7)))
    x[..., 2] = x[0, 1] = w[3] = 0
    np.savez(tmp_path / "layer.npz", x=x, w=w)
    run("15", {"model_path": str(tmp_path / "layer.npz")})
    assert " of 30 outputs depend on the processor" in capsys.readouterr().out


def test_an_onnx_file_gives_the_input_and_the_weights_of_the_layer_named(tmp_path):
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    graph = """<ir_version: 8, opset_import: ["" : 17]>
    encoder (int64[1, n] attention_mask) => (float[1, n, 3] y)
    <int64[1] last = {2}, float[1, 2] first = {1, 2}, float[2, 3] second = {1, 2, 3, 4, 5, 6}> {
        column = Unsqueeze(attention_mask, last)
        ones = Cast<to = 1>(column)
        hidden = MatMul(ones, first)
        y = MatMul(hidden, second)
    }"""
    onnx.save(onnx.parser.parse_model(graph), path := tmp_path / "encoder.onnx")
    x, w = large_layers.load(str(path), 1, 3)
    assert (x.tolist(), w.tolist()) == ([[1, 2]] * 3, [[1, 4], [2, 5], [3, 6]])
    with pytest.raises(ValueError, match=r"layer is 2, but .* has 2 MatMul nodes"):
        large_layers.load(str(path), 2, 3)


@pytest.mark.parametrize(
    ("arrays", "sentence"),
    [
        ({"x": np.ones((2, 3)), "w": np.ones((3, 4))}, r"w \(3, 4\); x must be"),
        ({"x": np.ones((2, 3)), "weight": np.ones((4, 3))}, r"holds \['x', 'weight'\]; save"),
        ({"x": np.ones((0, 3)), "w": np.ones((4, 3))}, "^x in .* not empty"),
        ({"x": [[1.0]], "w": [[np.nan]]}, "^w in .* must be finite"),
        ({"x": [["a word"]], "w": [[1.0]]}, "could not be read or run"),
    ],
)
def test_wrong_arrays_get_a_sentence(tmp_path, arrays, sentence):
    np.savez(path := tmp_path / "layer.npz", **arrays)
    with pytest.raises(ParameterError, match=sentence):
        large_layers.load(str(path), 0, 2)


@pytest.mark.parametrize("name", ["layer.npz", "model.onnx"])
def test_a_missing_or_foreign_file_gets_a_sentence(tmp_path, name):
    with pytest.raises(ParameterError, match=r"name an \.onnx or \.npz file that exists"):
        large_layers.load(str(tmp_path / name), 0, 2)
    (tmp_path / name).write_text("<html>Not found</html>")
    with pytest.raises(ParameterError, match=r"could not be read or run|pip install onnx"):
        large_layers.load(str(tmp_path / name), 0, 2)
