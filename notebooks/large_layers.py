"""A dense layer's inputs and weights, for 15_large_models.ipynb. Both have a column a feature."""

from pathlib import Path

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.tools.course.parameters import ParameterError

_COMMON_TOKENS = 1000, 5000  # in the usual vocabularies these are ordinary words


def made_up(tokens: int) -> tuple[Array, Array]:
    """Random numbers, with a few large features and a first token that is far larger still."""
    rng = np.random.default_rng(0)
    w, x = rng.normal(0, 0.05, (96, 256)), rng.normal(size=(tokens, 256))
    x[:, [37, 120, 201]] = rng.normal([-40, 25, -60], 6, (tokens, 3))
    w[:, [37, 120, 201]] /= 4
    x[0] *= 8
    return x, w


def _from_onnx(path: Path, layer: int, tokens: int) -> tuple[Array, Array]:
    import onnx
    import onnxruntime

    model = onnx.load(path)
    weights = {w.name: w for w in model.graph.initializer if w.data_type == onnx.TensorProto.FLOAT}
    dense = [
        node.input
        for node in model.graph.node
        if node.op_type == "MatMul" and node.input[1] in weights
    ]
    if layer >= len(dense):
        raise ParameterError(
            f"layer is {layer}, but {path} has {len(dense)} MatMul nodes with float32 weights; "
            "choose a lower number, in a model that is not yet quantized."
        )
    x_name, w_name = dense[layer]
    model.graph.output.add().name = x_name
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ids = np.random.default_rng(0).integers(*_COMMON_TOKENS, (1, tokens))
    known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    names = [given.name for given in session.get_inputs()]
    if unknown := [name for name in names if name not in known]:
        raise ParameterError(
            f"{path} takes {unknown[0]}, and only {', '.join(known)} can be made up; "
            "save a layer's x and w with numpy.savez, and name that file."
        )
    (x,) = session.run([x_name], {name: known[name] for name in names})
    return x, onnx.numpy_helper.to_array(weights[w_name]).T


def _from_npz(path: Path) -> tuple[Array, Array]:
    with np.load(path) as arrays:
        if not {"x", "w"} <= set(arrays):
            raise ParameterError(f"{path} holds {list(arrays)}; save it with x=... and w=...")
        return arrays["x"].astype(float), arrays["w"].astype(float)


def load(model_path: str, layer: int, tokens: int) -> tuple[Array, Array]:
    """From an .npz with x and w, or from a float .onnx text encoder that is run on random words."""
    path = Path(str(model_path)).expanduser()
    kind = path.suffix.lower()
    if kind not in (".onnx", ".npz") or not path.is_file():
        raise ParameterError(
            f"model_path is {model_path!r}; name an .onnx or .npz file that exists."
        )
    try:
        x, w = _from_onnx(path, layer, tokens) if kind == ".onnx" else _from_npz(path)
    except ParameterError:
        raise
    except ImportError as error:
        raise ParameterError(f"{error}; run `pip install onnx onnxruntime`.") from error
    except Exception as error:  # zipfile, protobuf and ONNX Runtime share no other base class
        raise ParameterError(f"{path} could not be read or run: {error}") from error
    if w.ndim != 2 or x.shape[-1:] != w.shape[1:]:
        raise ParameterError(
            f"{path} gives x the shape {x.shape} and w {w.shape}; "
            "x must be [..., features], and w [outputs, features]."
        )
    for name, values in ("x", x), ("w", w):
        if not values.any() or not np.isfinite(values).all():
            raise ParameterError(f"{name} in {path} must be finite, and not empty or all 0.")
    return x.reshape(-1, w.shape[1])[:tokens].astype(float), w.astype(float)
