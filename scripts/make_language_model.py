"""Train notebooks/tiny_language_model.npz on the prose of lowpcl's docs, notebooks and code.

It takes under two minutes on one core, with numpy 2. The gradients are written out by hand, and
are first checked against the transformer that the notebook runs.
"""

import json
import re
from pathlib import Path

import numpy as np

from lowpcl.core.checks import Array
from lowpcl.notebooks import language_models, transformer

ROOT = Path(__file__).parent.parent
WIDTH, HIDDEN, LAYERS = 64, 256, 2
STEPS, TEXTS, RATE, DECAY = 2000, 16, 6e-3, 0.1
UNSEEN = 12  # one paragraph in so many is kept for the notebook's tests

Weights = dict[str, Array]


def paragraphs() -> list[str]:
    """Those of plain sentences, without the marks of Markdown."""
    pages = [path.read_text("utf-8") for path in sorted(ROOT.glob("docs/*.md"))]
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        cells = json.loads(path.read_bytes())["cells"]
        pages += ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "markdown"]
    for path in sorted(ROOT.glob("lowpcl/**/*.py")):
        pages += re.findall(r'(?s)"""(.*?)"""', path.read_text("utf-8"))
    for path in sorted(ROOT.glob("kernels/**/*.h")):
        pages += [" ".join(re.findall(r"(?m)^// (\S.*)", path.read_text("utf-8")))]
    text = re.sub(r"(?s)```.*?```|\]\(.*?\)|[*`\[]", "", "\n\n".join(pages))
    found = (" ".join(part.split()) for part in text.split("\n\n"))
    return [part for part in found if re.fullmatch(r"[-\w][^|$<]{40,}", part)]


def initial_weights(rng: np.random.Generator) -> Weights:
    shapes = dict.fromkeys("qkvo", (WIDTH, WIDTH))
    shapes |= {"gate": (HIDDEN, WIDTH), "up": (HIDDEN, WIDTH), "down": (WIDTH, HIDDEN)}
    weights = {"tokens": rng.normal(0, 0.1, (len(language_models.LETTERS), WIDTH))}
    weights["last"] = np.ones(WIDTH)
    for layer in range(LAYERS):
        for name, shape in shapes.items():
            weights[f"{layer}.{name}"] = rng.normal(0, 0.5 / shape[1] ** 0.5, shape)
        weights[f"{layer}.attention"] = np.ones(WIDTH)
        weights[f"{layer}.feed_forward"] = np.ones(WIDTH)
    return {name: w.astype(np.float32) for name, w in weights.items()}


def loss_and_gradients(w: Weights, tokens: Array) -> tuple[float, Weights]:
    """Each step gives its result, and a function from that result's gradient to its input's."""
    model, gradients = language_models.tiny(w), {}
    texts, length = len(tokens), tokens.shape[1] - 1
    positions, later = np.arange(length), np.triu(np.full((length, length), -1e9, np.float32), 1)

    def dense(x, name):
        def back(dy):
            gradients[name] = dy.T @ x
            return dy @ w[name]

        return x @ w[name].T, back

    def norm(x, name):
        size = np.sqrt((x * x).mean(-1, keepdims=True) + np.float32(1e-5))
        unit = x / size

        def back(dy):
            gradients[name], du = (dy * unit).sum(0), dy * w[name]
            return (du - unit * (du * unit).mean(-1, keepdims=True)) / size

        return unit * w[name], back

    def to_heads(x, turns):
        x = x.reshape(texts, length, -1, model.head_size)
        return transformer.rotated(x, turns * positions, model.rotation_base).swapaxes(1, 2)

    def from_heads(x, turns):
        x = transformer.rotated(x.swapaxes(1, 2), -turns * positions, model.rotation_base)
        return x.reshape(-1, WIDTH)

    def attend(x, layer):
        h, back_h = norm(x, f"{layer}.attention")
        (q, back_q), (k, back_k), (v, back_v) = (dense(h, f"{layer}.{name}") for name in "qkv")
        q, k, v = to_heads(q, 1) / model.head_size**0.5, to_heads(k, 1), to_heads(v, 0)
        scores = q @ k.mT + later
        p = np.exp(scores - scores.max(-1, keepdims=True))
        p /= p.sum(-1, keepdims=True)
        y, back_o = dense(from_heads(p @ v, 0), f"{layer}.o")

        def back(dy):
            dmixed = to_heads(back_o(dy), 0)
            dp = dmixed @ v.mT
            ds = p * (dp - (dp * p).sum(-1, keepdims=True))
            dq, dk = from_heads(ds @ k, 1) / model.head_size**0.5, from_heads(ds.mT @ q, 1)
            return dy + back_h(back_q(dq) + back_k(dk) + back_v(from_heads(p.mT @ dmixed, 0)))

        return x + y, back

    def feed_forward(x, layer):
        h, back_h = norm(x, f"{layer}.feed_forward")
        (gate, back_gate), (up, back_up) = dense(h, f"{layer}.gate"), dense(h, f"{layer}.up")
        sigmoid = 1 / (1 + np.exp(-gate))
        opened = gate * sigmoid
        y, back_down = dense(opened * up, f"{layer}.down")

        def back(dy):
            d = back_down(dy)
            dgate = d * up * (sigmoid + opened * (1 - sigmoid))
            return dy + back_h(back_gate(dgate) + back_up(d * opened))

        return x + y, back

    given, wanted = tokens[:, :-1].ravel(), tokens[:, 1:].ravel()
    x, backs = w["tokens"][given], []
    steps = [(step, layer) for layer in range(LAYERS) for step in (attend, feed_forward)]
    for step, argument in [*steps, (norm, "last"), (dense, "tokens")]:
        x, back = step(x, argument)
        backs.append(back)
    predicted, one_hot = transformer.log_probabilities(x), np.eye(x.shape[1], dtype=np.float32)
    d = (np.exp(predicted) - one_hot[wanted]) / len(wanted)
    for back in reversed(backs):
        d = back(d)
    gradients["tokens"] += one_hot[given].T @ d
    return float(-predicted[np.arange(len(wanted)), wanted].mean()), gradients


def true_loss(w: Weights, tokens: Array) -> float:
    model = language_models.tiny(w)
    return np.log(transformer.perplexity(model, lambda x, name: x @ w[name].T, tokens))


def check_gradients(w: Weights, tokens: Array) -> None:
    for name, gradient in loss_and_gradients(w, tokens)[1].items():
        size = float(np.linalg.norm(gradient))
        up, down = (
            true_loss(w | {name: w[name] + e * gradient / size}, tokens) for e in (0.01, -0.01)
        )
        assert np.isclose((up - down) / 0.02, size, rtol=0.02), name


def main() -> None:
    rng, found = np.random.default_rng(0), paragraphs()
    unseen = " ".join(found[::UNSEEN])
    seen = " ".join(part for number, part in enumerate(found) if number % UNSEEN)
    w = initial_weights(rng)
    model = language_models.tiny(w)
    windows = np.lib.stride_tricks.sliding_window_view(model.encode(seen), model.context + 1)
    check_gradients(w, windows[:200:100, :12])

    means, squares = dict.fromkeys(w, 0.0), dict.fromkeys(w, 0.0)
    for step in range(STEPS):  # Adam, with decay on the matrices
        loss, gradients = loss_and_gradients(w, windows[rng.integers(len(windows), size=TEXTS)])
        rate = RATE * min((step + 1) / 50, 1 - step / STEPS)
        for name, gradient in gradients.items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.98 * squares[name] + 0.02 * gradient**2
            w[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
            if w[name].ndim == 2:
                w[name] *= 1 - rate * DECAY
        if step % 250 == 0:
            print(f"step {step}: perplexity {np.exp(loss):.2f} on {len(seen):,} letters")

    stored = {name: each.astype(np.float16) for name, each in w.items()}
    path = ROOT / "notebooks" / "tiny_language_model.npz"
    np.savez_compressed(path, unseen_text=np.bytes_(unseen.encode()), **stored)
    tests = language_models.unseen_texts(model, 64)
    print(f"{path}: perplexity {np.exp(true_loss(w, tests)):.2f} on unseen text")


if __name__ == "__main__":
    main()
