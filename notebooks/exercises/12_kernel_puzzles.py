"""The checks of the puzzles in 12_kernel_puzzles.ipynb.

The first trial of each is small enough to draw. The others try odd sizes and extreme values.
"""

import re

import numpy as np

from lowpcl import FixedPoint, QArray, quantize_multiplier, reference
from lowpcl.notebooks.kernel_checks import HARD_STAGES, ROUNDING_HINT, code_of, require_kernel
from lowpcl.tools.course.exercises import exercise, require
from lowpcl.tools.course.workbench import Trial

EVERY_BYTE = np.random.default_rng(0).permutation(np.arange(-128, 128)).astype(np.int8)
GUARD_HINT = "Dimension 0 runs along a row. Each of the two dimensions needs its own guard."


def some(*shape, low=-128, high=127, dtype=np.int8, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, endpoint=True)


def round_up(size, step):
    return size + -size % step


def require_sharing(source):
    """Both puzzles that ask for it could be solved without, by doing all in one work-item."""
    shares = re.search(r"local\b[\s\S]*\bbarrier\s*\(", code_of(source))
    require(
        shares,
        "the result is right, but this puzzle asks for __local memory and a barrier",
        hint="See how `reverse` passes its elements from one work-item to another.",
    )


@exercise(hint="Ask for this work-item's number, and use it as the index of both arrays.")
def relu(source):
    inputs = some(10), EVERY_BYTE
    require_kernel(source, [Trial(len(x), [x], np.maximum(x, 0)) for x in inputs])


@exercise(hint="The sum of two chars is an int. What happens when it is stored in a char?")
def add(source):
    extremes = np.int8([-128, -128, -128, 127, 127, 127]), np.int8([-128, -1, 127, -128, 1, 127])
    pairs = (some(10), some(10, seed=1)), extremes, (EVERY_BYTE, EVERY_BYTE[::-1])
    trials = [Trial(len(a), (a, b), np.int8((np.int32(a) + b).clip(-128, 127))) for a, b in pairs]
    require_kernel(source, trials)


@exercise(hint="Which work-items have no element of their own? They must neither read nor write.")
def recentre(source):
    trials = []
    for n, zero_point in [(5, 128), (16, 0), (1, 7), (43, 255)]:
        x = some(n, low=0, high=255, dtype=np.uint8)
        trials.append(Trial(round_up(n, 8), (x, n, zero_point), np.int16(x) - zero_point, 8))
    require_kernel(source, trials)


@exercise(hint="Dimension 0 runs along a row. Does your sum have all the 32 bits of an int?")
def add_bias(source):
    trials = []
    for rows, columns, size in [(3, 5, 99), (5, 2, 99), (4, 8, 2**30 - 1), (1, 1, 99)]:
        acc = some(rows, columns, low=-size, high=size, dtype=np.int32)
        bias = some(columns, low=-size, high=size, dtype=np.int32)
        items = round_up(columns, 4), round_up(rows, 4)
        trials.append(Trial(items, (acc, bias, rows, columns), acc + bias, (4, 4)))
    require_kernel(source, trials, stray=GUARD_HINT)


@exercise(hint="An index cannot be negative. Which entry belongs to the smallest input?")
def look_up(source):
    tanh = np.int8(np.rint(127 * np.tanh(np.arange(-8, 8) / 3)))
    cases = (np.int8([0, 1, -1, 7, -8, 3, -4, 2]), tanh), (np.int8(range(-8, 8)), some(16))
    require_kernel(source, [Trial(len(x), (x, table), table[x + 8]) for x, table in cases])


@exercise(hint="The first and last windows hold only two elements, and all may be negative.")
def max_pool(source):
    trials = []
    for x in some(10), some(7, high=-1), some(1), some(2, high=-1), np.int8([-128] * 3), some(33):
        expected = np.int8([x[max(i - 1, 0) : i + 2].max() for i in range(len(x))])
        trials.append(Trial(len(x), (x, len(x)), expected))
    require_kernel(source, trials)


@exercise(hint="Use a whole vector only where four elements are left. What if n is under four?")
def magnitudes(source):
    inputs = [*map(some, (10, 8, 13, 7, 3, 1)), EVERY_BYTE]
    trials = [
        Trial(round_up(len(x), 4) // 4, (x, len(x)), np.uint8(abs(np.int32(x)))) for x in inputs
    ]
    require_kernel(source, trials)


@exercise(hint="Which of your values can outgrow an int? What is half a step for a shift of 0?")
def requantize(source):
    trials, extremes = [], [-(2**31), 2**31 - 1]
    for real, zero_point in [
        (0.25, 10),
        (0.3, -128),
        (0.5, 0),
        (0.999, 127),
        (0.01, -3),
        (3e-8, 5),
    ]:
        spread = (some(40, low=-260, high=260, dtype=np.int32) / real).clip(*extremes)
        acc = np.int32([*extremes, *range(-20, 21), *spread])
        if not trials:
            acc = np.int32([-600, -10, -6, -5, -2, 0, 2, 5, 6, 10, 600])
        pair = quantize_multiplier(real)
        expected = reference.requantize(acc, FixedPoint(*pair, zero_point))
        trials.append(Trial(len(acc), (acc, *pair, zero_point), expected))
    for acc, *pair in HARD_STAGES:
        expected = reference.requantize(acc, FixedPoint(*pair, zero_point=2))
        trials.append(Trial(len(acc), (np.int32(acc), *pair, 2), expected))
    require_kernel(source, trials, rounding=ROUNDING_HINT)


@exercise(hint="Is each element added just once, whatever the width? Can your parts overflow?")
def row_sums(source):
    inputs = some(3, 8, low=-9, high=9), some(2, 21), some(4, 3), np.full((1, 300), -128, np.int8)
    trials = [Trial(8 * len(x), (x, x.shape[1]), x.sum(1, np.int32), 8) for x in inputs]
    require_kernel(source, trials)
    require_sharing(source)


@exercise(hint="The byte ff means 255 in a, and -1 in b. Widen before you multiply.")
def dot4(source):
    small = (
        some(4, 4, low=0, high=9, dtype=np.uint8),
        some(4, 4, low=-3, high=3),
        np.int32([0, 0, 100, -5]),
    )
    largest = np.full((2, 4), 255, np.uint8), np.int8([[-128] * 4, [127] * 4]), np.int32([-1, 1])
    mixed = some(32, 4).view(np.uint8), some(32, 4, seed=1), np.int32(some(32)) << 20
    trials = []
    for a, b, acc in small, largest, mixed:
        words = [x.view(np.uint32).ravel() for x in (a, b)]
        trials.append(Trial(len(a), (*words, acc), acc + (np.int32(a) * b).sum(1, np.int32)))
    require_kernel(source, trials)


@exercise(hint="A step along k moves one element in a, but a whole row in b.")
def product(source):
    cases = [(some(2, 3, low=0, high=5), some(3, 4, low=-3, high=3), 2)]
    cases += [
        (some(m, k), some(k, n, seed=1), z) for m, n, k, z in [(5, 3, 9, -128), (1, 6, 1, 127)]
    ]
    largest = np.full((1, 601), 127, np.int8)  # their sum has more bits than a float
    cases += [(largest, largest.T, -128)]
    trials = []
    for a, b, zero_point in cases:
        (m, k), n = a.shape, b.shape[1]
        expected = reference.matmul(QArray(a, zero_point=zero_point), b)
        items = round_up(n, 4), round_up(m, 4)
        trials.append(Trial(items, (a, b, m, n, k, zero_point), expected, (4, 4)))
    require_kernel(source, trials, stray=GUARD_HINT)


@exercise(
    hint="Check the places in your tiles. Then the bias, the product's 64 bits, and saturation."
)
def tiled(source):
    cases = []
    for m, n, k, size, real in [
        (3, 5, 6, 3, 0.25),
        (6, 3, 13, 127, 0.007),
        (4, 8, 4, 127, 0.003),
        (1, 1, 1, 9, 0.6),
    ]:
        a, b = some(m, k, low=-size, high=size), some(k, n, low=-size, high=size, seed=1)
        bias = some(n, low=-(size**2), high=size**2, dtype=np.int32)
        cases.append((a, b, bias, *quantize_multiplier(real)))
    largest = np.full((1, 5), 127, np.int8)  # their sum has more bits than a short
    cases.append((largest, largest.T, np.int32([0]), *quantize_multiplier(0.001)))
    for acc, *pair in HARD_STAGES:  # with a of zeros, the bias is the whole accumulator
        cases.append((np.int8([[0]]), some(1, len(acc)), np.int32(acc), *pair))
    trials = []
    for a, b, bias, *pair in cases:
        (m, k), n = a.shape, b.shape[1]
        sums = np.int32(a) @ b + bias
        expected = reference.requantize(sums, FixedPoint(*pair, rounding="single"))
        items = round_up(n, 4), round_up(m, 4)
        trials.append(Trial(items, (a, b, bias, m, n, k, *pair), expected, (4, 4)))
    require_kernel(
        source,
        trials,
        race="A tile must be whole before it is read, and read before it is overwritten.",
        stray="Where a tile hangs over an edge, load nothing from the array and store nothing.",
        rounding=ROUNDING_HINT,
    )
    require_sharing(source)
