"""The product and the convolutions with sdot and udot. Builds are slow under emulation, so few."""

import itertools

import numpy as np
import pytest
from opencl import cases_x86
from opencl.fenced import between_dead_pages
from support import (
    TYPE_PAIRS,
    assert_matches_reference,
    assert_ran,
    assert_same,
    current_target,
    random_values,
)

import lowpcl


@pytest.fixture(autouse=True)
def _dotprod():
    if not current_target().features.arm_dotprod:
        pytest.skip("the device cannot run this strategy")


def before_a_dead_page(x):
    copy = between_dead_pages(x.nbytes, at_end=True).view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.parametrize("types", TYPE_PAIRS, ids="-".join)
def test_every_leftover(types, rng):
    """Of a tile of 6 x 16 and of a register of 32 terms; then of the blocks around those."""
    tiles = itertools.product(range(1, 13), range(1, 33))
    shapes = [(m, n, k) for (m, n), k in zip(tiles, itertools.cycle(range(1, 66)))]
    for m, n, k in [*shapes, (139, 19, 1029), (7, 531, 2051)]:
        a, b = random_values(rng, (m, k), types[0]), random_values(rng, (k, n), types[1])
        out = before_a_dead_page(np.zeros((m, n), np.int32))
        with lowpcl.launches() as record:
            lowpcl.matmul(before_a_dead_page(a), b, out=out)
        assert_ran(record, "dotprod")
        assert_same(out, a.astype(np.int32) @ b)


@pytest.mark.parametrize("kernel", ["conv2d", "depthwise_conv2d"])
def test_convolutions(kernel, rng):
    ran = set()
    for name, x, w, bias, options in itertools.islice(cases_x86.layers(rng), 102):
        middle = 128 if w.dtype == np.uint8 else 0
        if name == kernel and np.all(w.params.zero_point == middle):
            record = assert_matches_reference(name, x, w, bias, **options)
            assert "-DISA=DOTPROD" in record[-1].options
            ran.add(record[-1].kernel)
    assert kernel in ran  # one channel alone makes a plain convolution


def test_a_model(rng):
    model, x = lowpcl.digits_model(), random_values(rng, (3, 8, 8, 1), "int8")
    record = assert_matches_reference("run", model, x)
    assert any("-DISA=DOTPROD" in launch.options for launch in record)


def test_weights_with_a_zero_point_take_the_product(rng):
    x = lowpcl.QArray(random_values(rng, (1, 5, 6, 7), "uint8"), 1, 99)
    w = lowpcl.QArray(random_values(rng, (9, 3, 3, 7), "uint8"), 1, 120)
    assert_ran(assert_matches_reference("conv2d", x, w, to=lowpcl.QParams(999.0)), "dotprod")
