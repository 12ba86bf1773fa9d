"""Solutions to the exercises of 02_integer_products.ipynb."""


def fold_zero_point(b, za, bias):
    return bias - za * b.sum(axis=0, dtype=int)


largest_k = (2**31 - 1) // (-128 * -128)
