"""Kernels that students write, as changes to an exercise's solution."""

from course import solutions


def rewritten(number, name, body):
    """The solution's signature with another body, in which i is the work-item's number."""
    signature = solutions(number)[name].partition("{")[0]
    return f"{signature}{{\n    int i = get_global_id(0);\n{body}\n}}"


def edited(number, name, *changes):
    """The solution once for each (old, new) pair."""
    source = solutions(number)[name]
    assert all(old in source for old, _ in changes), name
    return [source.replace(old, new) for old, new in changes]
