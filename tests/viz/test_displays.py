"""A result leads with its summary and fits a screen, and a progress bar keeps out of logs."""

import io
import re
import sys

import numpy as np
import pytest

import lowpcl
from lowpcl import Model, QArray, QParams, reference, viz
from lowpcl.core.tables import Table
from lowpcl.tools.networks import progress


def lines_on_screen(result):
    """How many paragraphs and rows, or else lines, a notebook shows until something is opened."""
    html = getattr(result, "_repr_html_", lambda: None)()
    if html is None:
        return sum(1 + len(line) // 100 for line in repr(result).splitlines())
    return len(re.findall("<p|<tr", re.sub("<details>.*?</details>", "", html)))


def test_a_long_table_shows_its_title_and_notable_rows_and_folds_the_rest():
    rows = [(n, f"<{n}>") for n in range(300)]
    table = Table(("number", "name"), rows, "One is odd.", notable=[rows[77]])
    shown, _, folded = table.html().partition("<details>")
    assert re.findall(r">([^<>]+)<", shown) == ["One is odd.", "number", "name", "77", "&lt;77&gt;"]
    assert "Show all 300 rows" in folded and folded.count("<tr>") == 301
    assert len(table.text().splitlines()) == 302
    assert "<details>" not in table._replace(rows=rows[:10]).html()


def test_what_a_large_model_gives_fits_a_screen():
    w = QArray(np.ones((32, 3, 3, 32), np.int8), np.linspace(0.001, 0.002, 32), axis=0)
    model = Model.start((1, 4, 4, 32), QParams(1.0))
    for _ in range(40):
        model = model.then("conv2d", w, to=QParams(1.0), padding="same")
    x, weights = np.ones((1, 4, 4, 32), np.int8), model.tensors[model.layers[0].inputs[1]]
    for result in (model, reference.trace(model, x), lowpcl.diff(model, x), w, weights):
        assert lines_on_screen(result) <= 18, type(result)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_progress_bar(is_terminal, monkeypatch):
    monkeypatch.setattr(progress, "_DELAY", 0)
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: is_terminal
    with progress.progress(20, "running") as advance:
        advance()
    assert list(progress.with_progress("ab", "timing", "results")) == ["a", "b"]
    written = stream.getvalue()
    assert "running" in written and "timing" in written if is_terminal else not written


def test_one_row_is_no_rows():
    assert viz.matrices({"a": [1, 2]}).axes[0].get_xlabel() == "1 row, 2 columns"
