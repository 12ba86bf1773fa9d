"""Each parameter states a range, works all over it, and gets a sentence outside it."""

import ast
from pathlib import Path

import numpy as np
import pytest
from course import NOTEBOOKS, answers, code_cells, run

from lowpcl import viz

each_notebook = pytest.mark.parametrize("number", NOTEBOOKS)


def ranges(number):
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(viz, "check_parameters", lambda _, **allowed: found.update(allowed))
        run(number, {}, cells=2)
    return found


def is_file(allowed):
    return allowed is Path or isinstance(allowed, str)


def as_setting(allowed, number):
    return [number] if list in allowed else number


@each_notebook
def test_each_range_is_stated_and_enforced(number):
    source, defaults = code_cells(number)[0].source, {}
    exec(source, {}, defaults)
    allowed = ranges(number)
    assert allowed.keys() == defaults.keys()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Name) and (limits := allowed.get(node.id)):
            if is_file(limits):
                outside = [7, "no such folder/a.tflite"]
            elif isinstance(limits, list):
                assert all(str(choice) in source for choice in limits)
                outside = ["another"]
            else:
                low, high = limits[:2]
                assert f"from {low:,} to {high:,}" in source.splitlines()[node.lineno - 1]
                outside = [as_setting(limits, low - 1), as_setting(limits, high + 1), "7"]
            for value in outside:
                with pytest.raises(ValueError, match=f"^{node.id} is .*; set it to"):
                    run(number, {node.id: value}, cells=2)


def settings(number):
    """All at their lowest, each at its highest, a point in between, and each choice."""
    allowed, quick, rng = ranges(number), answers(number)["QUICK"], np.random.default_rng(0)
    unswept = answers(number)["UNSWEPT"]
    allowed = {name: at for name, at in allowed.items() if not is_file(at) and name not in unswept}
    choices = {name: values for name, values in allowed.items() if isinstance(values, list)}
    numbers = {name: limits for name, limits in allowed.items() if name not in choices}

    def between(low, high):
        return type(low)(low + (high - low) * rng.random() ** 3)  # small values break most

    yield from answers(number)["SWEEP"]
    if numbers:
        yield {name: as_setting(limits, limits[0]) for name, limits in numbers.items()}
    highest = {name: as_setting(limits, limits[1]) for name, limits in numbers.items()}
    for name in sorted(numbers.keys() & quick.keys()):  # these are slow, so one at a time
        yield quick | {name: highest[name]}
    if numbers.keys() - quick.keys():
        yield highest | quick
        yield {name: as_setting(at, between(*at[:2])) for name, at in numbers.items()} | quick
    for turn in range(max(map(len, choices.values()), default=0)):
        offsets = enumerate(choices.items(), turn)
        yield quick | {name: values[i % len(values)] for i, (name, values) in offsets}


@pytest.mark.sweep
@each_notebook
def test_runs_all_over_its_ranges(number, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for parameters in settings(number):
        print("with", parameters)
        run(number, parameters)
