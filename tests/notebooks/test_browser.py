"""A notebook in JupyterLab, in a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from course import NOTEBOOKS, code_cells, read

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.sweep,
    pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH"),
]
PATIENCE = 180  # seconds; a busy machine is slow to start a server, a browser and a kernel


@pytest.fixture
def lab(tmp_path):
    """A server for tmp_path, with settings of its own: its address and its token."""
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",  # these three would go online
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    environment = os.environ | {name: str(tmp_path / f".{name}") for name in folders}
    settings = tmp_path / ".JUPYTER_CONFIG_DIR/lab/user-settings/@jupyterlab/notebook-extension"
    settings.mkdir(parents=True)  # to draw all cells, and not only those in view
    (settings / "tracker.jupyterlab-settings").write_text('{"windowingMode": "none"}')
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment
    )
    try:
        about, deadline = tmp_path / ".JUPYTER_RUNTIME_DIR", time.monotonic() + PATIENCE
        while not (about / f"jpserver-{server.pid}-open.html").exists():
            assert server.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        info = json.loads((about / f"jpserver-{server.pid}.json").read_text())
        yield info["url"], info["token"]
    finally:
        server.terminate()
        server.wait(PATIENCE)


def open_notebook(page, lab, name):
    page.goto(f"{lab[0]}lab/tree/{name}?token={lab[1]}")
    page.get_by_text("| Idle").wait_for()
    page.evaluate("jupyterapp.restored")


def command(page, name):
    """Not by the menu, which closes whenever the starting notebook takes the focus."""
    page.evaluate("name => jupyterapp.commands.execute(name).then(() => null)", name)


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.set_default_timeout(PATIENCE * 1000)
        yield page
        browser.close()


def expect(locator):
    return sys.modules["playwright.sync_api"].expect(locator)


def run_all(page, number):
    command(page, "runmenu:run-all")
    page.get_by_text(f"[{len(code_cells(number))}]:").wait_for(state="attached")
    assert not page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count()


def restart_and_reload(page, lab, name, cell):
    command(page, "docmanager:save")
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    open_notebook(page, lab, name)
    error = cell.get_by_text("Error displaying widget")
    error.wait_for(state="attached")
    expect(error).to_be_hidden()


def test_a_widget_moves_takes_a_number_and_outlives_its_kernel(lab, page, tmp_path):
    notebook = NOTEBOOKS["03"]
    shutil.copy(notebook, tmp_path)
    open_notebook(page, lab, notebook.name)
    cell = page.locator(".jp-CodeCell", has_text="viz.explore")
    picture, advice = cell.locator("img:visible"), cell.get_by_text("Run All Cells")
    expect(picture).to_have_count(1)
    expect(advice).to_be_visible()

    run_all(page, "03")
    cell.locator("img.widget-image").wait_for()
    expect(picture).to_have_count(1)
    expect(advice).to_be_hidden()

    def changes_the_picture(action):
        before, source = picture.screenshot(), picture.get_attribute("src")
        action()
        expect(picture).not_to_have_attribute("src", source)
        picture.evaluate("image => image.decode()")
        return picture.screenshot() != before

    real, accumulator = cell.locator(".widget-text input").all()
    assert changes_the_picture(lambda: cell.locator(".noUi-handle").first.press("ArrowRight"))
    expect(real).to_have_value("0.45")
    accumulator.fill("-1298")
    assert changes_the_picture(lambda: accumulator.press("Enter"))
    expect(cell.locator(".noUi-handle").last).to_have_attribute("aria-valuenow", "2.0")

    restart_and_reload(page, lab, notebook.name, cell)
    expect(picture).to_have_count(1)
    expect(advice).to_be_visible()


def test_notebook_10_is_solved_by_clicking(lab, page, tmp_path):
    notebook = NOTEBOOKS["10"]
    shutil.copy(notebook, tmp_path)
    open_notebook(page, lab, notebook.name)
    cell = page.locator(".jp-CodeCell", has_text="board_b.log")
    cause = cell.get_by_text("Cause: missing_bias").locator("visible=true")
    expect(cause).to_have_count(1)

    run_all(page, "10")
    live = cell.locator(".lowpcl-inspector")
    live.locator("svg").wait_for()
    expect(cause).to_have_count(1)
    assert live.bounding_box()["height"] < page.locator(".jp-Notebook").bounding_box()["height"]

    live.evaluate("widget => widget.scrollIntoView()")
    live.get_by_text("Next differing layer").click()
    expect(live).to_contain_text("Layer 2, CONV_2D: 12 of 256 values differ")
    expect(live).to_contain_text(re.compile(r"At \[0, 0, 0, 9\].* 22 higher"))
    expect(live.get_by_role("cell", name="accumulator", exact=True)).to_be_in_viewport()
    expect(live.locator("path.linked")).to_have_count(2)
    live.get_by_label("differing", exact=True).select_option(label="[0, 0, 3, 9], by +15")
    expect(live).to_contain_text("Element [0, 0, 3, 9] of layer 2")
    live.get_by_label("index", exact=True).fill("0 1 2 3")
    live.get_by_label("index", exact=True).press("Enter")
    expect(live).to_contain_text(re.compile(r"At \[0, 1, 2, 3\].* both give"))
    live.locator(".lowpcl-maps").click(position={"x": 200, "y": 120})  # the output's last row
    expect(live).to_contain_text("Element [0, 3, 0, 3] of layer 2")

    live.get_by_label("Find a layer").fill("SoftMax")
    expect(live).to_contain_text("1 found")
    live.get_by_label("Find a layer").press("Enter")
    expect(live).to_contain_text("Layer 5, SOFTMAX")
    live.locator('[data-layer="3"]').click()
    expect(live).to_contain_text("Layer 3, RESHAPE")

    window, width = live.locator(".window"), live.locator("svg").bounding_box()["width"]
    live.get_by_title("Zoom in").dblclick()
    assert live.locator("svg").bounding_box()["width"] > 1.9 * width
    top, frame = window.evaluate("e => e.scrollTop"), window.bounding_box()
    page.mouse.move(frame["x"] + 100, frame["y"] + 100)
    page.mouse.down()
    page.mouse.move(frame["x"] + 100, frame["y"] + 140, steps=4)
    page.mouse.up()
    assert window.evaluate("e => e.scrollTop") < top
    expect(live.locator('[data-layer="3"]')).to_have_class(re.compile("chosen"))

    restart_and_reload(page, lab, notebook.name, cell)
    expect(cause).to_have_count(1)
    expect(cell.locator("img:visible")).to_have_count(1)


def test_a_refused_parameter_stops_a_second_run_and_a_bar_leaves_nothing(lab, page, tmp_path):
    notebook = read("04")
    slow = """import time
from lowpcl.tools.networks.progress import with_progress
for _ in with_progress(range(16), "dawdling", "naps"): time.sleep(0.25)"""
    notebook.cells.append(nbformat.v4.new_code_cell(slow))
    nbformat.write(notebook, tmp_path / "twice.ipynb")
    open_notebook(page, lab, "twice.ipynb")
    count, last = len(code_cells("04")) + 1, page.locator(".jp-CodeCell").last
    errors = page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')

    def run_with(setting):
        cell = "jupyterapp.shell.currentWidget.model.cells.get(1).sharedModel"
        page.evaluate(f"text => {cell}.setSource(text)", setting)
        page.evaluate("void jupyterapp.commands.execute('runmenu:run-all')")

    run_with("count = 100")
    expect(last.locator(".jp-OutputArea")).to_contain_text("dawdling")
    page.get_by_text(f"[{count}]:").wait_for(state="attached")
    expect(last.locator(".jp-OutputArea")).to_have_text("")
    expect(errors).to_have_count(0)

    run_with("count = 1e5")
    expect(errors.first).to_contain_text("count is 100000.0; set it to a whole number")
    expect(page.get_by_text("[*]:")).to_have_count(0)
    last.locator(".jp-InputPrompt").click()  # a cell that reaches the kernel late
    page.keyboard.press("Control+Enter")
    expect(last).to_contain_text("count is 100000.0")
    assert set(errors.all_inner_texts()) == {errors.first.inner_text()}
    expect(page.locator(".jp-CodeCell .jp-OutputArea img")).to_have_count(0)

    run_with("count = 7")
    expect(page.get_by_text("Not solved yet")).to_have_count(2)
    expect(errors).to_have_count(0)
