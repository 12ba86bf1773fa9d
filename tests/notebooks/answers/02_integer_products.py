"""Answers that students give in 02_integer_products.ipynb."""

import numpy as np

SWEEP = [{"k": 200}]
RIGHT = {
    "fold_zero_point": [lambda b, za, bias: np.full((1, len(b)), -za) @ b + bias],
    "largest_k": [np.int32(2**17 - 1)],
}
WRONG = {
    "fold_zero_point": [
        lambda b, za, bias: bias + za * b.sum(0),
        lambda b, za, bias: bias - za * b.sum(1),
        lambda b, za, bias: -za * b.sum(0),
        lambda b, za, bias: bias - (za * b).sum(0),
    ],
    "largest_k": [(2**31 - 1) // 127**2, 2**17, 33025, (2**31 - 1) / 128**2, "131071 terms"],
}
