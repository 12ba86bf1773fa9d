"""Answers that students give in 03_fixed_point_multipliers.ipynb."""

import math


def recipe(finish):
    return lambda real: (finish(math.frexp(real)[0] * 2**31), -math.frexp(real)[1])


SWEEP = [{"count": 1000}]
RIGHT = {
    "round_once": [lambda acc, m, shift: ((acc * m >> (30 + shift)) + 1) >> 1],
    "to_fixed_point": [recipe(lambda x: min(round(x), 2**31 - 1))],
}
WRONG = {
    "round_once": [
        lambda acc, m, shift: acc * m >> (31 + shift),
        lambda acc, m, shift: (acc * m + 2**30) >> (31 + shift),
        lambda acc, m, shift: round(acc * m / 2 ** (31 + shift)),
        lambda acc, m, shift: math.ceil(acc * m / 2 ** (31 + shift)),
        lambda acc, m, shift: math.floor(acc * m / 2 ** (31 + shift) + 0.5),
    ],
    "to_fixed_point": [
        recipe(round),
        recipe(int),
        recipe(lambda x: min(math.ceil(x), 2**31 - 1)),
        recipe(lambda x: 2**30 if round(x) == 2**31 else round(x)),
        lambda real: (round(real * 2**30), -1),
    ],
}
