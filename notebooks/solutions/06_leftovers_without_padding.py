"""Solutions to the exercises of 06_leftovers_without_padding.ipynb."""


def starts(width, size):
    return [max(start - -width % size, 0) for start in range(0, width, size)]


def after_adding_one(width, size):
    row = [0] * width
    for start in starts(width, size):
        row[start : start + size] = [value + 1 for value in row[start : start + size]]
    return row  # the overlap is raised twice
