"""A transformer of the Llama family in numpy, for 17_a_language_model_in_four_bits.ipynb.

Each product with a matrix of weights is left to a function `dense(x, name)`. All other steps treat
each position by itself, in a fixed order, so they give the same bits at any batch size.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lowpcl.core.checks import Array

Dense = Callable[[Array, str], Array]
Memory = dict[str, Array]  # the keys and values of the positions so far


@dataclass(frozen=True)
class LanguageModel:
    """The matrix "tokens" has a row for each token. It both embeds them and scores them."""

    matrices: dict[str, Array]  # [outputs, inputs]
    gains: dict[str, Array]
    layers: int
    head_size: int
    rotation_base: float
    context: int  # the most positions that the notebook gives it
    encode: Callable[[str], list[int]]
    decode: Callable[[Sequence[int]], str]


def normalized(x: Array) -> Array:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5))


def rotated(x: Array, positions: Array, base: float) -> Array:
    """Turns pairs of features in x [texts, positions, heads, size] by their position's angles."""
    first, second = np.split(x, 2, axis=-1)
    pairs = first.shape[-1]
    angles = positions[:, None, None] / base ** (np.arange(pairs) / pairs)
    cos, sin = np.float32(np.cos(angles)), np.float32(np.sin(angles))
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def attention(queries: Array, keys: Array, values: Array, positions: Array) -> Array:
    """Each position takes a weighted mean of the values up to its own. Heads may share keys."""
    sharing = queries.shape[2] // keys.shape[2]
    keys, values = keys.repeat(sharing, axis=2), values.repeat(sharing, axis=2)
    mixed = np.empty_like(queries)
    for i, position in enumerate(positions):
        scores = (queries[:, i, None] * keys[:, : position + 1]).sum(-1, keepdims=True)
        weights = np.exp((scores - scores.max(1, keepdims=True)) / queries.shape[-1] ** 0.5)
        mixed[:, i] = (weights * values[:, : position + 1]).sum(1) / weights.sum(1)
    return mixed


def logits(
    model: LanguageModel, dense: Dense, tokens: Array, memory: Memory | None = None
) -> Array:
    """For tokens [texts, positions], the score of each token that could come next.

    With a `memory`, the tokens continue those of the earlier calls that had it.
    """
    memory = {} if memory is None else memory
    x = model.matrices["tokens"][tokens]
    in_heads = (*x.shape[:2], -1, model.head_size)
    start = memory["0.k"].shape[1] if memory else 0
    positions = start + np.arange(x.shape[1])
    for layer in range(model.layers):
        h = normalized(x) * model.gains[f"{layer}.attention"]
        q, k, v = (dense(h, f"{layer}.{name}").reshape(in_heads) for name in "qkv")
        q, k = (rotated(each, positions, model.rotation_base) for each in (q, k))
        for name, new in (f"{layer}.k", k), (f"{layer}.v", v):
            memory[name] = np.concatenate([memory[name], new], axis=1) if start else new
        mixed = attention(q, memory[f"{layer}.k"], memory[f"{layer}.v"], positions)
        x = x + dense(mixed.reshape(x.shape), f"{layer}.o")

        h = normalized(x) * model.gains[f"{layer}.feed_forward"]
        gate, up = dense(h, f"{layer}.gate"), dense(h, f"{layer}.up")
        sigmoid = (1 + np.tanh(gate / 2)) / 2
        x = x + dense(gate * sigmoid * up, f"{layer}.down")
    return dense(normalized(x) * model.gains["last"], "tokens")


def log_probabilities(scores: Array) -> Array:
    shifted = scores - scores.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def perplexity(model: LanguageModel, dense: Dense, tokens: Array) -> float:
    """Over tokens [texts, positions], of which all but each text's first are predicted."""
    predicted = log_probabilities(logits(model, dense, tokens[:, :-1]))
    right = np.take_along_axis(predicted, tokens[:, 1:, None], axis=-1)
    return float(np.exp(-right.mean(dtype=np.float64)))


def generate(model: LanguageModel, dense: Dense, prompt: str, count: int, seed: int = 0) -> str:
    """The prompt and `count` more tokens, each drawn with a preference for the likeliest."""
    rng, tokens = np.random.default_rng(seed), model.encode(prompt)
    if not tokens:
        raise ValueError("prompt is empty; give the model something to continue")
    memory: Memory = {}
    new = tokens
    for _ in range(count):
        scores = logits(model, dense, np.array([new]), memory)[0, -1]
        new = [int(np.argmax(2 * scores + rng.gumbel(size=scores.shape)))]
        tokens = tokens + new
    return model.decode(tokens)
