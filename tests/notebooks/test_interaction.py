"""What a reader does once a notebook has run: move its controls, and answer its exercises."""

import ast
import itertools
import runpy

import numpy as np
import pyopencl as cl
import pytest
from course import FOLDER, NOTEBOOKS, code_cells

import lowpcl
from lowpcl import viz

QUICK = {
    "00": {"size": 64, "rounds": 1},
    "07": {"rounds": 1},
    "09": {"sizes": [32], "layer": 64, "rounds": 1},
    "11": {"rows": 64, "columns": 67},
}
FORGETS_ZERO_POINT = """
__kernel void gemv(__global int *y, __global const char *x, __global const char *w, int n, int z) {
    int row = get_global_id(0), sum = 0;
    for (int k = 0; k < n; k++) sum += x[row * n + k] * w[k];
    y[row] = sum;
}"""
ROUNDS_DOWN = """
__kernel void stage(__global char *y, __global const int *acc, int m, int shift) {
    y[get_global_id(0)] = convert_char_sat((long)acc[get_global_id(0)] * m >> (31 + shift));
}"""
# For each exercise, the mistake that a student is most likely to make.
MISTAKES = {
    "to_real": lambda q, scale, zero_point: scale * (q - zero_point),
    "mistakes": lambda scores, labels: scores.argmax(1) != labels,
    "choose_params": lambda low, high: ((high - low) / 255, round(-low / (high - low) * 255)),
    "to_int8": lambda q: (q.values.astype(int) - 128).astype("int8"),
    "fold_zero_point": lambda b, za, bias: bias + za * b.sum(0),
    "largest_k": (2**31 - 1) // 127**2,
    "round_once": lambda acc, multiplier, shift: acc * multiplier >> (31 + shift),
    "to_fixed_point": lambda real: (round(np.frexp(real)[0] * 2**31), -np.frexp(real)[1]),
    "scale": lambda acc, multiplier, shift: np.rint(acc * (multiplier / 2**31)) * 2.0**-shift,
    "relu6_bounds": lambda scale, zero_point: (0, round(6 / scale) + zero_point),
    "column_scales": lambda w: np.abs(w).max(0) / 127,
    "two_inputs": ([4, 0], [0, 0]),
    "starts": lambda width, size: list(range(0, width, size)),
    "after_adding_one": lambda width, size: [1] * width,
    "packed_place": lambda i, j, m0, k0: (i // m0, j),
    "best_tile": (2, 12),
    "tanh_table": lambda scale: np.rint(np.tanh(scale * np.arange(-128, 128)) * 128),
    "average": lambda window: sum(window) // len(window),
    "ceiling": lambda m, n, k, bandwidth, peak: peak,
    "fewest_rows": 125,
    "accumulator": 4,
    "rule": "single",
    "my_gemv": FORGETS_ZERO_POINT,
    "my_stage": ROUNDS_DOWN,
}


def run_notebook(number, monkeypatch):
    """Its variables and its widgets."""
    names, widgets, explore = {}, [], viz.explore
    monkeypatch.setattr(viz, "explore", lambda *a, **k: widgets.append(explore(*a, **k)))
    parameters, *cells = code_cells(number)
    exec(parameters.source, names)
    assert QUICK.get(number, {}).keys() <= names.keys()
    names |= QUICK.get(number, {})
    for cell in cells:
        exec(cell.source, names)
    return names, widgets


def drive_to_extremes(widget):
    """Visit each corner of the controls. Each control must change the picture in some corner."""
    controls, pictures = widget.controls.values(), {}
    for corner in itertools.product((0, 1), repeat=len(controls)):
        for control, end in zip(controls, corner, strict=True):
            control.index = end * (len(control.options) - 1)
        pictures[corner] = bytes(widget.image.value)
        assert pictures[corner].startswith(b"\x89PNG")
    for i, name in enumerate(widget.controls):
        assert any(pictures[c] != pictures[(*c[:i], 0, *c[i + 1 :])] for c in pictures), name


def answer(cell, names, answers, capsys):
    """What an exercise prints when its first statement, the blank, is filled from `answers`."""
    code = ast.parse(cell.source)
    blank = code.body.pop(0)
    name = blank.name if isinstance(blank, ast.FunctionDef) else blank.targets[0].id
    capsys.readouterr()
    exec(compile(code, name, "exec"), names | {name: answers[name]})
    return capsys.readouterr().out


# One test for each notebook, so that it runs once however the tests are shared out.
@pytest.mark.parametrize("number", NOTEBOOKS)
def test_widgets_and_exercises(number, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    names, widgets = run_notebook(number, monkeypatch)

    assert widgets or number == "11"
    with monkeypatch.context() as patch, lowpcl.launches() as record:
        patch.setattr(cl.Program, "build", lambda *_, **__: pytest.fail("a move compiled"))
        for widget in widgets:
            drive_to_extremes(widget)
    assert not record

    solutions = runpy.run_path(str(FOLDER / "solutions" / f"{NOTEBOOKS[number].stem}.py"))
    for cell in code_cells(number, "exercise"):
        assert answer(cell, names, solutions, capsys).splitlines()[-1].startswith("Correct")
        reply = answer(cell, names, MISTAKES, capsys)
        assert "Not yet" in reply and "\nHint: " in reply and "Correct" not in reply
    assert not list(tmp_path.iterdir())
