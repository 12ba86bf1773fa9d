"""The models and the text of 17_a_language_model_in_four_bits.ipynb."""

import json
from importlib import resources
from pathlib import Path

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.notebooks.transformer import LanguageModel
from lowpcl.tools.course.parameters import ParameterError

TINY, SMOLLM2 = "tiny", "HuggingFaceTB/SmolLM2-135M-Instruct"
NAMES = [TINY, SMOLLM2]
LETTERS = [chr(code) for code in range(ord(" "), ord("~") + 1)]
# The notebook's name for each of a layer's weights, and the name in a Llama checkpoint.
_MATRICES = {name: f"self_attn.{name}_proj" for name in "qkvo"}
_MATRICES |= {name: f"mlp.{name}_proj" for name in ("gate", "up", "down")}
_GAINS = {"attention": "input_layernorm", "feed_forward": "post_attention_layernorm"}


def _stored() -> dict[str, Array]:
    path = resources.files("lowpcl.notebooks") / "tiny_language_model.npz"
    with path.open("rb") as file, np.load(file) as arrays:
        return dict(arrays)


def tiny(weights: dict[str, Array]) -> LanguageModel:
    """The model that scripts/make_language_model.py trains. Its tokens are letters."""
    return LanguageModel(
        matrices={name: w.astype(np.float32) for name, w in weights.items() if w.ndim == 2},
        gains={name: w.astype(np.float32) for name, w in weights.items() if w.ndim == 1},
        layers=sum(name.endswith(".q") for name in weights),
        head_size=16,
        rotation_base=1000,
        context=64,
        encode=lambda text: [LETTERS.index(c) if c in LETTERS else 0 for c in text],
        decode=lambda tokens: "".join(LETTERS[token] for token in tokens),
    )


def _from_hub(name: str) -> LanguageModel:
    try:
        import ml_dtypes  # noqa: F401, as it teaches numpy the checkpoint's bfloat16
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
        from tokenizers import Tokenizer
    except ImportError:
        raise ParameterError(
            f"{name} needs: pip install huggingface_hub ml_dtypes safetensors tokenizers"
        ) from None
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # from tokenizers 1.0, which transformers does not yet allow
        tokenizer = tokenizer.compile()
    stored = load_file(hf_hub_download(name, "model.safetensors"))
    layers = config["num_hidden_layers"]

    def weight(theirs: str) -> Array:
        return stored[f"model.{theirs}.weight"].astype(np.float32)

    def of_all_layers(names: dict[str, str]) -> dict[str, Array]:
        return {
            f"{layer}.{ours}": weight(f"layers.{layer}.{theirs}")
            for layer in range(layers)
            for ours, theirs in names.items()
        }

    return LanguageModel(
        matrices=of_all_layers(_MATRICES) | {"tokens": weight("embed_tokens")},
        gains=of_all_layers(_GAINS) | {"last": weight("norm")},
        layers=layers,
        head_size=config["hidden_size"] // config["num_attention_heads"],
        rotation_base=config["rope_theta"],
        context=128,
        encode=lambda text: [int(token) for token in tokenizer.encode(text).ids],
        decode=lambda tokens: tokenizer.decode(list(tokens)),
    )


def load(name: str) -> LanguageModel:
    """TINY, which comes with the notebook, or SMOLLM2, which is a download of 270 MB."""
    return tiny(_stored()) if name == TINY else _from_hub(name)


def unseen_texts(model: LanguageModel, count: int) -> Array:
    """Tokens [count, context] of prose about lowpcl, which the tiny model has never seen."""
    tokens = model.encode(_stored()["unseen_text"].item().decode())
    return np.reshape(tokens[: count * model.context], (count, model.context))
