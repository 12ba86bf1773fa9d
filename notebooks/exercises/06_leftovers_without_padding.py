"""The checks of the exercises in 06_leftovers_without_padding.ipynb."""

from lowpcl import leftover_accesses
from lowpcl.tools.course.exercises import exercise, require_equal

CASES = [(width, size) for size in (4, 3, 8, 1, 16) for width in range(size, 2 * size + 12)]


@exercise(hint="Work back from the end of the row. What happens when nothing is left over?")
def starts(yours):
    for width, size in CASES:
        items = leftover_accesses(width, size)
        require_equal(yours(width, size), [item.loads.start for item in items])


@exercise(hint="Draw viz.accesses(7, 4). How many work-items load each element?")
def after_adding_one(yours):
    for width, size in CASES:
        items = leftover_accesses(width, size)
        loads = [sum(i in item.loads for item in items) for i in range(width)]
        require_equal(yours(width, size), loads)
