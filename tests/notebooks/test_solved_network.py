"""Notebook 13 with the reader's own functions in place of the stand-ins."""

import importlib.util
import sys

import numpy as np
from course import code_cells, solutions

import lowpcl


def quantize_in_place(w):
    scale = np.abs(w).max() / 127
    w /= scale
    return lowpcl.QArray(np.rint(w).astype(np.int8), scale)


def test_the_readers_steps_make_a_file_as_accurate_as_the_float_network(
    tmp_path, monkeypatch, capsys
):
    names, (parameters, *cells) = {}, code_cells("13")
    mine = solutions("13") | {"quantize_weights": quantize_in_place}
    exec(parameters.source, names)
    names["keep_as"] = tmp_path / "mine.tflite"
    for cell in cells:
        source = cell.source
        if cell in code_cells("13", "exercise"):
            name, source = source[4 : source.index("(")], source[source.index("if viz.") :]
            names[name] = mine[name]
        exec(source, names)
    for name, step in vars(names["steps"]).items():
        assert step.__wrapped__ is mine[name]
    if importlib.util.find_spec("ai_edge_litert"):
        assert "LiteRT gives all 3,600 of your scores" in capsys.readouterr().out

    saved = lowpcl.reference.run(lowpcl.load_tflite(names["keep_as"]), names["images"])
    in_float, at_first, at_last = (
        np.sum(scores.argmax(1) == names["labels"])
        for scores in (names["exact"][-1], names["first_try"][-1].values, saved)
    )
    assert names["weakest"] == 1 and at_first + 5 < in_float <= at_last + 1

    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    exec(cells[-1].source, names)
    assert "Skipped this check, as LiteRT is not installed" in capsys.readouterr().out
