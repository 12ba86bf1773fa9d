"""Answers that students give in 16_design_your_own_accelerator.ipynb."""

import numpy as np

from lowpcl.notebooks.accelerator import Design


def ends(w, bias, top):
    terms = np.int64(w) * top
    return int((terms.clip(max=0).sum(1) + bias).min()), int(
        (terms.clip(min=0).sum(1) + bias).max()
    )


def width(low, high):
    return max(high, ~low).bit_length() + 1


QUICK = {"bits": 3}
RIGHT = {
    "bits_needed": [lambda w, bias, top: width(*ends(w, bias, top))],
    "wrapped": [lambda sums, bits: (sums << (64 - bits)) >> (64 - bits)],
    "to_nearest": [lambda sums, m: np.int64((2 * sums * m + 1) // 2)],
    "design": [Design(4, 4, 13, 4), Design(4, 4, 14, 4, rounding="down")],
}
WRONG = {
    "bits_needed": [
        lambda w, bias, top: width(*ends(w, 0, top)),
        lambda w, bias, top: width(*ends(w, bias, top)) - 1,
        lambda w, bias, top: max(map(abs, ends(w, bias, top))).bit_length() + 1,
        lambda w, bias, top: width(0, ends(w, bias, top)[1]),
        lambda w, bias, top: width(0, int((abs(np.int64(w)).sum(1) * top + abs(bias)).max())),
        lambda w, bias, top: width(*(int(f(np.int64(w).sum(1) * top + bias)) for f in (min, max))),
    ],
    "wrapped": [
        lambda sums, bits: sums % 2**bits,
        lambda sums, bits: np.clip(sums, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1),
        lambda sums, bits: np.fmod(sums, 2 ** (bits - 1)),
        lambda sums, bits: (sums + 2**bits) % 2 ** (bits + 1) - 2**bits,
        lambda sums, bits: sums.astype(np.int8),
    ],
    "to_nearest": [
        lambda sums, m: np.round(sums * m),
        lambda sums, m: np.int64(sums * m + 0.5),
        lambda sums, m: np.floor(sums * m),
        lambda sums, m: np.sign(sums) * np.floor(abs(sums * m) + 0.5),
        lambda sums, m: np.floor(np.float32(sums) * np.float32(m) + 0.5),
    ],
    "design": [
        Design(),
        Design(3, 3, 13, 4),
        Design(4, 4, 9, 4),
        Design(4, 4, 14, 8),
        Design(4, 4, -14, 4),
        Design(4, 4, 13, 4, rounding="up"),
        (4, 4, 13, 4),
    ],
}
