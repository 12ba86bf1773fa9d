"""The small float classifier that the course quantizes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowpcl.core.checks import FLOAT32, Array

_STEPS, _RATE, _MOMENTUM, _EPSILON = 100, 0.2, 0.9, 1e-5


@dataclass(frozen=True, repr=False)
class Digits:
    """Handwritten digits as rows of 64 pixels from 0 to 1, and a network trained on them."""

    train_images: Array
    test_images: Array
    test_labels: Array
    w1: Array
    b1: Array
    w2: Array
    b2: Array

    def hidden(self, images: Array) -> Array:
        """The first layer: ReLU6(images @ w1 + b1)."""
        return _dense(images, self.w1, self.b1).clip(0, 6)

    def scores(self, images: Array) -> Array:
        """The second layer: a score for each of the ten digits."""
        return _dense(self.hidden(images), self.w2, self.b2)

    def accuracy(self, scores: Array) -> float:
        """The share of test images whose highest score is the right digit's."""
        return float(np.mean(scores.argmax(1) == self.test_labels))


def _on_grid(x: Any) -> Array:
    """Sums of products of these are exact in float64, so no BLAS can change the result."""
    return np.asarray(np.rint(x * 2.0**14) / 2.0**14)


def _dense(x: Array, w: Array, b: Array) -> Array:
    return np.asarray(_on_grid(x.astype(np.float64)) @ w.astype(np.float64) + b, FLOAT32)


def _patch_mask() -> Array:
    """64 units, each of which sees a strip of three pixels, one above the other."""
    row, column = np.divmod(np.arange(64), 8)
    top = row * 6 // 8
    return np.asarray((column[:, None] == column) & np.isin(row[:, None] - top, range(3)))


def train_digits(*, local: bool = False) -> Digits:
    """Train a 64-64-10 network on scikit-learn's digits, to the same bits on every machine.

    With `local`, each hidden unit sees only three pixels and is batch-normalized, as in a
    depthwise layer. The normalization is then folded into w1 and b1.

    The data is Alpaydin and Kaynak's "Optical Recognition of Handwritten Digits" (UCI).
    """
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    held_out = np.arange(len(labels)) % 5 == 0
    x, signs = pixels[~held_out] / 16, np.where(labels[~held_out, None] == np.arange(10), 1, -1)
    rng, mask = np.random.default_rng(0), _patch_mask() if local else 1
    w1, w2 = (_on_grid((rng.random((64, n)) - 0.5) / 2) for n in (64, 10))
    w1, b1, b2 = w1 * mask, np.zeros(64), np.zeros(10)
    weights = w1, b1, w2, b2
    speeds = [np.zeros_like(w) for w in weights]
    for step in range(_STEPS + 1):
        z, mean, gain = x @ w1, np.zeros(1), np.ones(1)
        if local:
            mean = _on_grid(z.mean(0))
            gain = _on_grid(1 / np.sqrt(np.mean(_on_grid(z - mean) ** 2, 0) + _EPSILON))
        z = _on_grid((z - mean) * gain)
        if step == _STEPS:
            break
        hidden = (z + b1).clip(0, 6)
        # The loss is the squared hinge, which needs no exponential that libraries could round.
        error = _on_grid(-signs * np.maximum(1 - signs * (hidden @ w2 + b2), 0))
        back = through = _on_grid(error @ w2.T) * ((hidden > 0) & (hidden < 6))
        if local:
            through = _on_grid((back - back.mean(0) - z * np.mean(back * z, 0)) * gain)
        slopes = x.T @ through * mask, back.sum(0), hidden.T @ error, error.sum(0)
        for w, speed, slope in zip(weights, speeds, slopes, strict=True):
            speed[...] = _MOMENTUM * speed - _RATE * slope / len(x)
            w += _on_grid(speed)
    arrays = (_on_grid(a).astype(FLOAT32) for a in (w1 * gain, b1 - mean * gain, w2, b2))
    return Digits(
        x.astype(FLOAT32), (pixels[held_out] / 16).astype(FLOAT32), labels[held_out], *arrays
    )
