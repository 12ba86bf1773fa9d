"""Answers that students give in 03_fixed_point_multipliers.ipynb."""

import math


def recipe(finish):
    return lambda real: (finish(math.frexp(real)[0] * 2**31), -math.frexp(real)[1])


def with_a_carry(finish):
    def to_fixed_point(real):
        multiplier, shift = recipe(finish)(real)
        carry = multiplier >> 31
        return multiplier >> carry, shift - carry

    return to_fixed_point


SWEEP = [{"count": 1000}]
RIGHT = {
    "round_once": [lambda acc, m, shift: ((acc * m >> (30 + shift)) + 1) >> 1],
    "to_fixed_point": [with_a_carry(lambda x: int(x + 0.5))],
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
        recipe(lambda x: min(round(x), 2**31 - 1)),
        with_a_carry(lambda x: 2**31 if x > 2**31 - 1 else round(x)),
        recipe(int),
        recipe(lambda x: min(math.ceil(x), 2**31 - 1)),
        recipe(lambda x: 2**30 if round(x) == 2**31 else round(x)),
        lambda real: (round(real * 2**30), -1),
    ],
}
