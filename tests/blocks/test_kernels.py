"""Each kernel for weights in blocks has the reference's bits, and stays within its tensors."""

import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import children
import numpy as np
import pyopencl as cl
import pytest
from opencl.cases_blocks import KINDS, random_blocks, random_rows
from opencl.fenced import between_dead_pages
from support import assert_same, current_target, kernels_in

import lowpcl
from lowpcl import reference
from lowpcl.opencl import block_product
from lowpcl.opencl.block_product import tuned_kernels

KERNELS = ["blocks_portable", "blocks_avx2", "blocks_vnni", "blocks_nvidia"]
# Below, at and past the tiles, and more blocks than a warp takes at once.
SHAPES = [(1, 1, 1), (1, 33, 1300), (3, 15, 31), (4, 16, 64), (9, 17, 257), (17, 70, 1100)]


def only(name):
    """A stand-in for tuned_kernels that leaves a product to this kernel."""
    able = [kernel.name for kernel in tuned_kernels(current_target().features, 32, 1)]
    if name not in ("blocks_portable", *able):
        pytest.skip("the device cannot run this kernel")
    return lambda *asked: (kernel for kernel in tuned_kernels(*asked) if kernel.name == name)


@pytest.fixture(params=KERNELS)
def kernel(request, monkeypatch):
    monkeypatch.setattr(block_product, "tuned_kernels", only(request.param))
    return request.param


def check_shapes(kind, place=lambda x: x):
    """Returns the products' kernels."""
    rng, (*form, like) = np.random.default_rng(0), kind
    with lowpcl.launches() as record:
        for m, n, k in SHAPES:
            x, w = random_rows(rng, m, k), random_blocks(rng, n, k, *form)
            bias = random_rows(rng, 1, n)[0]
            x[0] = np.sign(w.integers()[0])  # only large sums show the order of the two scales
            if m > 4:
                x[1, -1], x[2, :40], x[3, 0] = np.inf, 0, 1e7
            expected = reference.fully_connected(x, w, bias, to="float32", like=like)
            operands = place(x), w.holding(place(w.values)), place(bias)
            y = lowpcl.fully_connected(*operands, to="float32", like=like)
            assert y.tobytes() == expected.tobytes(), (m, n, k)
    return {name for name in kernels_in(record) if name.startswith("blocks_")}


@pytest.mark.parametrize(
    "kind", [KINDS[0], *(pytest.param(k, marks=pytest.mark.sweep) for k in KINDS[1:])], ids=str
)
def test_the_bits_of_the_reference(kernel, kind):
    declines = kernel == "blocks_nvidia" and kind[1] % 32
    assert check_shapes(kind) == {"blocks_portable" if declines else kernel}


@pytest.mark.parametrize(("dtype", "integers"), [("int4", (-8, 7)), ("int8", (-128, 127))])
def test_the_largest_sums_do_not_saturate(dtype, integers):
    w = lowpcl.BlockQArray(np.repeat([integers], 32, 0).T, np.ones((2, 1), "float16"), dtype=dtype)
    for sign in (1, -1):
        y = lowpcl.fully_connected(np.full(32, sign * 127, np.float32), w, to="float32")
        assert y.tolist() == [sign * 32 * 127 * integer for integer in integers]


def test_a_row_is_the_same_alone_and_in_a_batch_wherever_it_lies(rng):
    x, w = random_rows(rng, 21, 200), random_blocks(rng, 37, 200)
    bias = random_rows(rng, 2, 37)
    expected = [reference.fully_connected(x, w, each, to="float32") for each in bias]
    assert lowpcl.to_device(w).values.nbytes == 37 * 7 * 16
    resident = lowpcl.to_device(x)
    for weights in (w, lowpcl.to_device(w), lowpcl.prepare(w)):
        for row in range(21):  # most of these are repeats
            alone = lowpcl.fully_connected(x[row], weights, bias[row % 2], to="float32")
            assert_same(alone, expected[row % 2][row])
            added = lowpcl.to_device(bias[row % 2]) if row > 9 else bias[row % 2]
            alone = lowpcl.fully_connected(resident[row // 4], weights, added, to="float32")
            assert_same(alone.get(), expected[row % 2][row // 4])
        for rows in (np.asfortranarray(x), x.astype(">f4"), x.reshape(3, 7, 200), resident) * 3:
            y = lowpcl.fully_connected(rows, weights, bias[1], to="float32")
            assert_same((y.get() if rows is resident else y).reshape(21, 37), expected[1])


def test_replays_do_not_keep_their_weights_alive(rng):
    x, w = random_rows(rng, 1, 32), random_blocks(rng, 3, 32)
    for _ in range(3):
        lowpcl.fully_connected(x, w, to="float32")
    watched = weakref.ref(w)
    del w
    assert watched() is None


def test_threads_share_weights(rng):
    x, w = random_rows(rng, 200, 96), random_blocks(rng, 40, 96)
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda row: lowpcl.fully_connected(row, w, to="float32"), x))
    assert_same(np.array(rows), reference.fully_connected(x, w, to="float32"))


def test_quantize_and_dequantize_on_the_device(rng):
    real = random_rows(rng, 3, 70)
    w, expected = (
        lowpcl.quantize(lowpcl.to_device(real), block=32),
        reference.quantize(real, block=32),
    )
    assert_same(w.values.get(), expected.values)
    assert_same(lowpcl.dequantize(w).get(), reference.dequantize(expected))


def run_between_dead_pages(name, at_end):
    """In a process of its own. Fences the caller's arrays, and lowpcl's own."""
    target, kept = current_target(), []

    def fenced(x):
        copy = between_dead_pages(x.nbytes, at_end).view(x.dtype).reshape(x.shape)
        copy[...] = x
        kept.append(copy)
        return copy

    def buffer(x):
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(target.context, flags, hostbuf=fenced(x))

    def borrow(x, writes=False):
        return buffer(x)

    target.allocate = lambda name, nbytes: buffer(np.zeros(nbytes, np.uint8))
    target.snapshot, target.borrow = buffer, borrow
    block_product.tuned_kernels = only(name)
    for kind in KINDS[0], KINDS[3]:
        assert check_shapes(kind) == {name}


def in_a_child(code, *fault):
    planting = f"from opencl.fenced import plant; plant(*{fault})" if fault else ""
    start = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    return children.start("\n".join([start, "from blocks.test_kernels import *", planting, code]))


@pytest.mark.sweep
@pytest.mark.parametrize("at_end", [False, True], ids=["start", "end"])
def test_against_inaccessible_pages(kernel, at_end):
    if not current_target().features.shares_host_memory:
        pytest.skip("the device does not work in the host's pages")
    children.finish(in_a_child(f"run_between_dead_pages({kernel!r}, {at_end})"))


@pytest.mark.sweep
def test_a_planted_stray_load_hits_the_page():
    if not current_target().features.shares_host_memory:
        pytest.skip("the device does not work in the host's pages")
    fault = "blocks/rows.cl", "start + BLOCK <= k", "start < k"
    child = in_a_child("run_between_dead_pages('blocks_portable', True)", *fault)
    child.communicate(timeout=300)
    assert -child.returncode in (signal.SIGSEGV, signal.SIGBUS)


@pytest.mark.sweep
@pytest.mark.parametrize("faulty", ["(word >> 3)", "(no such word)"], ids=["wrong", "unbuilt"])
def test_a_faulty_tuned_kernel_gives_way(faulty):
    only("blocks_avx2")
    code = """
with pytest.warns(RuntimeWarning, match="blocks_avx2") as caught:
    block_product.tuned_kernels = only("blocks_avx2")
    assert check_shapes(KINDS[0]) == {"blocks_portable"}
assert len(caught) == 1
"""
    children.finish(
        in_a_child(code, "blocks/x86/product.cl", "is_high ? word >> 4", f"is_high ? {faulty}")
    )
