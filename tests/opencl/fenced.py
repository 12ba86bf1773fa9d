"""Products whose stray accesses show on a real device. Each runs in a process of its own."""

import ctypes
import mmap

import numpy as np
import pyopencl as cl
from support import (
    assert_ran,
    assert_same,
    current_target,
    random_operand,
    random_stage,
    random_values,
    with_values,
)

import lowpcl
from lowpcl.opencl.runtime import programs

# Below, at and just past the tiles of each tuned kernel.
SHAPES = [
    (1, 1, 1),
    (5, 15, 3),
    (7, 17, 65),
    (32, 64, 64),
    (33, 65, 127),
    (128, 256, 128),
    (129, 257, 144),
    (127, 321, 1029),
    (265, 513, 16),
]


def plant(file, sound, faulty):
    read = programs.read_kernel_file
    assert sound in read(file)
    programs.read_kernel_file = lambda name: read(name).replace(sound, faulty)


def products():
    """Each shape with every vector that an epilogue can read, and plain with int32 out."""
    rng = np.random.default_rng(0)
    for m, n, k in SHAPES:
        a, b = random_operand(rng, (m, k), "uint8", 0), random_operand(rng, (k, n), "int8", 1)
        bias, stage = (
            random_values(rng, n, "int16").astype(np.int32),
            random_stage(rng, "double", n),
        )
        yield a, b, bias, stage
        yield lowpcl.QArray(a.values.view(np.int8)), lowpcl.QArray(b.values), bias, None


def between_dead_pages(nbytes, at_end):
    """Bytes that touch an inaccessible page with their last one, or with their first."""
    page, size = mmap.PAGESIZE, nbytes + -nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    return memory[page + (size - nbytes) * at_end :][:nbytes]


def run_between_dead_pages(strategy, at_end):
    """Fences the caller's arrays, and lowpcl's own: packed weights, sums and scales."""
    target, kept = current_target(), []

    def fenced(x):
        copy = between_dead_pages(x.nbytes, at_end).view(x.dtype).reshape(x.shape)
        copy[...] = x
        kept.append(copy)
        return copy

    def buffer(x):
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        return cl.Buffer(target.context, flags, hostbuf=fenced(x))

    target.allocate = lambda name, nbytes: buffer(np.zeros(nbytes, np.uint8))
    target.constant = buffer
    for a, b, bias, stage in products():
        expected = lowpcl.reference.matmul(a, b, bias=bias, stage=stage)
        a, b = (with_values(x, fenced(x.values)) for x in (a, b))
        out = fenced(np.zeros_like(expected))
        with lowpcl.launches() as record:
            lowpcl.matmul(a, b, bias=bias, stage=stage, strategy=strategy, out=out)
        assert_ran(record, strategy)
        assert_same(out, expected)


def run_among_guard_bytes(strategy):
    """Every tensor is a view into noise. The noise must neither change nor reach the result."""
    rng = np.random.default_rng(1)

    def among_noise(x, margin, is_output):
        """The view, the whole array, and what that must hold after the call."""
        *rows, columns = x.shape
        shape = [size + 4 for size in rows] + [columns + -columns % 16 + 2 * margin]
        noise = random_values(rng, shape, x.dtype)
        where = (*(slice(2, 2 + size) for size in rows), slice(margin, margin + columns))
        wanted = noise.copy()
        wanted[where] = x
        whole = lowpcl.to_device(noise if is_output else wanted)
        return whole[where], whole, wanted

    for a, b, bias, stage in products():
        expected = lowpcl.reference.matmul(a, b, bias=bias, stage=stage)
        for margin in (16, 16, 3):  # 16 keeps rows aligned, for the kernels' fastest paths
            arrays = a.values, b.values, bias, expected
            tensors = [among_noise(x, margin, x is expected) for x in arrays]
            left, right, vector, out = (view for view, _, _ in tensors)
            operands = with_values(a, left), with_values(b, right)
            with lowpcl.launches() as record:
                lowpcl.matmul(*operands, bias=vector, stage=stage, strategy=strategy, out=out)
            assert_ran(record, strategy)
            for _, whole, wanted in tensors:
                assert_same(whole.get(), wanted)
