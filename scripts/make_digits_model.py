"""Train the bundled digits classifier, fold its batch normalisation, and quantize it.

    python scripts/make_digits_model.py lowpcl/models/digits.tflite

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0). Every fifth image is held out.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

import lowpcl
from lowpcl import reference
from lowpcl.tools.networks.operators.windows import check_window, patches

BATCH, EPSILON = 64, 1e-3


class Block:
    """A convolution, batch normalisation and ReLU6. Weights are in TFLite's layout."""

    def __init__(self, rng, operator, shape, stride):
        self.operator, self.stride = operator, stride
        self.taps = "hwc" if operator == "depthwise_conv2d" else "hwi"
        self.filters = "ohwc" if operator == "depthwise_conv2d" else "chwi"
        channels = shape[self.filters.index("c")]
        self.parameters = [rng.normal(0, 0.3, shape), np.ones(channels), np.zeros(channels)]

    def forward(self, x):
        w, gain, shift = self.parameters
        self.window = check_window(x.shape[1:3], w.shape[1:3], self.stride, "same")
        self.seen = patches(x, self.window, 0)
        y = np.einsum(f"nyx{self.taps},{self.filters}->nyxc", self.seen, w, optimize=True)
        self.mean, self.std = y.mean((0, 1, 2)), np.sqrt(y.var((0, 1, 2)) + EPSILON)
        self.normal = (y - self.mean) / self.std
        self.out = np.clip(self.normal * gain + shift, 0, 6)
        return self.out

    def backward(self, grad):
        w, gain, _ = self.parameters
        grad = grad * ((self.out > 0) & (self.out < 6))
        by_gain, by_shift = (grad * self.normal).sum((0, 1, 2)), grad.sum((0, 1, 2))
        grad = (grad - (by_shift + self.normal * by_gain) / grad[..., 0].size) * gain / self.std
        to_w = f"nyx{self.taps},nyxc->{self.filters.lstrip('o')}"
        by_w = np.einsum(to_w, self.seen, grad, optimize=True).reshape(w.shape)
        self.gradients = [by_w, by_gain, by_shift]
        by_seen = np.einsum(f"nyxc,{self.filters}->yxhwn{self.taps[-1]}", grad, w, optimize=True)
        height, width = self.window.image
        pixels = patches(np.arange(height * width).reshape(height, width, 1), self.window, -1)
        by_x = np.zeros((height * width + 1, *by_seen.shape[-2:]))  # the last row takes the padding
        np.add.at(by_x, pixels[..., 0], by_seen)
        return by_x[:-1].reshape(height, width, len(grad), -1).transpose(2, 0, 1, 3)

    def folded(self):
        """Weights and bias that include the normalisation of the last forward pass."""
        w, gain, shift = self.parameters
        factor = gain / self.std
        return np.einsum(f"{self.filters},c->{self.filters}", w, factor), shift - self.mean * factor


def features(blocks, x):
    for block in blocks:
        x = block.forward(x)
    return x.reshape(len(x), -1)


def train(rng, images, labels, epochs):
    blocks = [
        Block(rng, "conv2d", (12, 3, 3, 1), 1),
        Block(rng, "depthwise_conv2d", (1, 3, 3, 12), 2),
        Block(rng, "conv2d", (16, 1, 1, 12), 1),
    ]
    w, bias = rng.normal(0, 0.05, (10, 256)), np.zeros(10)
    parameters = [w, bias, *(p for block in blocks for p in block.parameters)]
    velocities = [np.zeros_like(p) for p in parameters]
    for epoch in range(epochs):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            x = features(blocks, images[batch])
            logits = x @ w.T + bias
            odds = np.exp(logits - logits.max(1, keepdims=True))
            error = (odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[batch]]) / len(batch)
            grad = (error @ w).reshape(blocks[-1].out.shape)
            for block in reversed(blocks):
                grad = block.backward(grad)
            gradients = [error.T @ x, error.sum(0), *(g for b in blocks for g in b.gradients)]
            for p, velocity, g in zip(parameters, velocities, gradients, strict=True):
                velocity[...] = 0.9 * velocity + g + 1e-3 * p
                p -= 0.05 * (1 - epoch / epochs) * velocity
    return blocks, w, bias


def with_layer(model, operator, w, bias, results, **options):
    """Append a layer, with int8 weights per channel and parameters that cover `results`."""
    w = reference.quantize(w, symmetric=True, axis=3 if operator == "depthwise_conv2d" else 0)
    step = model.tensors[model.outputs[0]].params.scale * w.params.scale
    to = reference.quantize(results).params
    return model.then(operator, w, np.rint(bias / step).astype(np.int32), to=to, **options)


def main(path, epochs=40):
    digits = load_digits()
    images, held_out = digits.images[..., None] / 16, np.arange(len(digits.target)) % 5 == 0
    blocks, w, bias = train(
        np.random.default_rng(0), images[~held_out], digits.target[~held_out], epochs
    )
    logits = features(blocks, images[~held_out]) @ w.T + bias

    given = lowpcl.QParams(1 / 255, -128)
    model = lowpcl.Model.start((1, 8, 8, 1), given)
    for block in blocks:
        options = {"stride": block.stride, "padding": "same", "activation": "relu6"}
        model = with_layer(model, block.operator, *block.folded(), block.out, **options)
    model = with_layer(model.then("reshape", shape=(1, 256)), "fully_connected", w, bias, logits)
    model = model.then("softmax")
    lowpcl.save_tflite(model, path, overwrite=True)

    guesses = reference.run(model, reference.quantize(images[held_out], given)).argmax(1)
    print(f"{model}\n{np.sum(guesses == digits.target[held_out])} of {len(guesses)} held out right")


if __name__ == "__main__":
    main(sys.argv[1])
