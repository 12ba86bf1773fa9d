"""What an OpenCL run leaves out must not show in its bytes."""

import numpy as np
import pytest
from support import assert_same, random_operand, random_values

import lowpcl
from lowpcl import QArray, QParams, reference
from lowpcl.tools.networks.graph import Model

TO = QParams(40.0, 3)


def padded_convolution(rng, operator, widths, **options):
    shape = (1, 3, 2, 4) if operator == "depthwise_conv2d" else (5, 3, 2, 4 + sum(widths[3]))
    model = Model.start((1, 6, 7, 4), QParams(0.5, -77)).then("pad", widths=widths)
    return model.then(operator, QArray(random_values(rng, shape, "int8"), 0.5), to=TO, **options)


@pytest.mark.parametrize(
    ("operator", "channels", "options", "folds"),
    [
        ("conv2d", (0, 0), {"stride": 2}, True),
        ("conv2d", (0, 0), {"padding": "same", "dilation": 2}, True),
        ("depthwise_conv2d", (0, 0), {"padding": "same", "stride": 2}, True),
        ("conv2d", (1, 0), {}, False),
    ],
)
def test_a_convolution_does_the_pad_before_it(rng, operator, channels, options, folds):
    model = padded_convolution(rng, operator, ((0, 0), (1, 2), (0, 3), channels), **options)
    x = random_values(rng, (2, 6, 7, 4), "int8")
    lowpcl.run(model, x)
    with lowpcl.launches() as record:
        assert_same(lowpcl.run(model, x), reference.run(model, x))
    assert any(launch.kernel == "strided_copy" for launch in record) != folds
    traced = lowpcl.trace(model, x)
    for index, expected in reference.trace(model, x).items():
        assert_same(traced[index], expected)


def test_a_runner_repeats_on_other_values_and_strides(rng):
    model = lowpcl.digits_model()
    runner, x = lowpcl.Runner(model), random_operand(rng, (8, 8, 8, 1), "int8").values
    whole = lowpcl.to_device(x)
    parts = [(lowpcl.to_device(part), part) for part in np.split(x, 2) * 2]
    parts += [(whole[where], x[where]) for where in np.s_[4:, ::2, :4, :4]]
    results = [runner(on_device) for on_device, _ in parts]
    for result, (_, values) in zip(results, parts, strict=True):
        assert_same(result.get(), reference.run(model, values))
        assert_same(runner(values), result.get())
