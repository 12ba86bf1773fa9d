"""Run notebooks again and store their outputs: python notebooks/refresh.py [NOTEBOOK ...]"""

import re
import sys
from pathlib import Path

import nbclient
import nbformat

STILL = r'<img style="display: none"[^>]*>'


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, record_timing=False, store_widget_state=False, coalesce_streams=True)
    notebook.metadata.language_info = {"name": "python"}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        # A finished progress bar leaves an output with nothing in it.
        cell.outputs = [output for output in cell.outputs if output.get("data") != {}]
        for output in cell.outputs:
            if output.get("name") == "stderr":
                sys.exit(f"{path} is unchanged, as a cell wrote to stderr:\n{output.text}")
            # A widget dies with its kernel. Its picture stays, so the note below it needs no copy.
            data = output.get("data", {})
            data.pop("application/vnd.jupyter.widget-view+json", None)
            if "text/html" in data:
                data["text/html"] = re.sub(STILL, "", data["text/html"])
    nbformat.write(notebook, path)
    print(f"refreshed {path}")


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(path)
