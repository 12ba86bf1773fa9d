"""What a reader does once a notebook has run: move its controls."""

import itertools

import pyopencl as cl
import pytest
from course import NOTEBOOKS, answers, code_cells, run

import lowpcl
from lowpcl import viz

WITH_WIDGETS = [n for n in NOTEBOOKS if any("viz.explore(" in c.source for c in code_cells(n))]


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


@pytest.mark.sweep
@pytest.mark.parametrize("number", WITH_WIDGETS)
def test_widgets(number, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    widgets, explore = [], viz.explore
    monkeypatch.setattr(viz, "explore", lambda *a, **k: widgets.append(explore(*a, **k)))
    run(number, answers(number)["QUICK"])

    assert widgets
    with monkeypatch.context() as patch, lowpcl.launches() as record:
        patch.setattr(cl.Program, "build", lambda *_, **__: pytest.fail("a move compiled"))
        for widget in widgets:
            drive_to_extremes(widget)
    assert not record

    assert not list(tmp_path.iterdir())
