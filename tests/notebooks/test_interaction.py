"""What a reader does once a notebook has run: move its controls, and answer its exercises."""

import itertools

import pyopencl as cl
import pytest
from course import NOTEBOOKS, answers, code_cells
from IPython.core.interactiveshell import InteractiveShell

import lowpcl
from lowpcl import viz


def run_notebook(number, monkeypatch):
    """Its variables and its widgets."""
    shell, widgets, explore = InteractiveShell.instance(), [], viz.explore
    shell.reset()
    names = shell.user_ns
    monkeypatch.setattr(viz, "explore", lambda *a, **k: widgets.append(explore(*a, **k)))
    parameters, *cells = code_cells(number)
    exec(parameters.source, names)
    assert answers(number)["QUICK"].keys() <= names.keys()
    names |= answers(number)["QUICK"]
    for cell in cells:
        exec(shell.transform_cell(cell.source), names)  # which runs cell magics
    InteractiveShell.clear_instance()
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


# One test for each notebook, so that it runs once however the tests are shared out.
@pytest.mark.parametrize("number", NOTEBOOKS)
def test_widgets(number, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    _, widgets = run_notebook(number, monkeypatch)

    assert widgets or number >= "11"
    with monkeypatch.context() as patch, lowpcl.launches() as record:
        patch.setattr(cl.Program, "build", lambda *_, **__: pytest.fail("a move compiled"))
        for widget in widgets:
            drive_to_extremes(widget)
    assert not record

    assert not list(tmp_path.iterdir())
