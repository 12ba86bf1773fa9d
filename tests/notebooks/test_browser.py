"""A notebook in JupyterLab, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from course import NOTEBOOKS, code_cells

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")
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


def test_a_widget_moves_takes_a_number_and_outlives_its_kernel(lab, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    playwright.expect.set_options(timeout=PATIENCE * 1000)
    expect, notebook = playwright.expect, NOTEBOOKS["03"]
    shutil.copy(notebook, tmp_path)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        # JupyterLab draws only the cells in view.
        page = browser.new_page(viewport={"width": 1200, "height": 6000})
        page.set_default_timeout(PATIENCE * 1000)
        open_notebook(page, lab, notebook.name)
        cell = page.locator(".jp-CodeCell", has_text="viz.explore")
        picture, advice = cell.locator("img:visible"), cell.get_by_text("Run All Cells")
        expect(picture).to_have_count(1)
        expect(advice).to_be_visible()

        command(page, "runmenu:run-all")
        page.get_by_text(f"[{len(code_cells('03'))}]:").wait_for(state="attached")
        cell.locator("img.widget-image").wait_for()
        assert not page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count()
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

        command(page, "docmanager:save")
        page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        open_notebook(page, lab, notebook.name)
        error = cell.get_by_text("Error displaying widget")
        error.wait_for(state="attached")
        expect(error).to_be_hidden()
        expect(picture).to_have_count(1)
        expect(advice).to_be_visible()
        browser.close()
