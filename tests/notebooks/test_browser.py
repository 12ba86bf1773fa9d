"""A notebook in JupyterLab, in a real browser."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from course import NOTEBOOKS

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


def test_moving_a_slider_changes_the_picture(lab, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    notebook = NOTEBOOKS["03"]
    shutil.copy(notebook, tmp_path)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        # JupyterLab draws only the cells in view.
        page = browser.new_page(viewport={"width": 1200, "height": 3000})
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{lab[0]}lab/tree/{notebook.name}?token={lab[1]}")
        page.get_by_text("| Idle").wait_for()
        # Not by the menu, which closes whenever the starting notebook takes the focus.
        page.evaluate(
            "jupyterapp.restored.then(() => jupyterapp.commands.execute('runmenu:run-all'))"
        )

        picture = page.locator("img.widget-image")
        picture.wait_for(state="attached")
        page.get_by_text("[11]:").wait_for(state="attached")  # the last cell has run
        assert not page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').count()
        picture.scroll_into_view_if_needed()
        before, source = picture.screenshot(), picture.get_attribute("src")

        page.locator(".noUi-handle").first.press("ArrowRight")
        page.wait_for_function(
            """old => { const image = document.querySelector("img.widget-image");
                        return image.src != old && image.complete && image.naturalWidth }""",
            arg=source,
        )
        assert page.locator(".widget-readout").first.inner_text() == "0.45"
        assert picture.screenshot() != before
        browser.close()
