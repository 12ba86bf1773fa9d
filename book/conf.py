"""Sphinx's settings for `make book`: the README, the course, the manual and a reference.

The sources stay where they are, so a link that works in the repository works in the book.
"""

from pathlib import Path

project = "lowpcl"
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb", "book/**.rst"]
exclude_patterns = [".*", "build"]  # not even searched
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx-mathjax-offline"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
nb_execution_mode = "off"  # the notebooks are stored with their outputs
smartquotes = False  # it would turn --csv into a dash
# Any other warning, such as a broken link, fails the build.
suppress_warnings = [
    "misc.highlighting_failure",  # OpenCL C in a cell is no Python
    "docutils",  # docstrings are plain text, written for `help`
]

default_role = "literal"  # docstrings quote code in single backticks
autodoc_default_options = {"members": True}
autodoc_typehints = "none"
add_module_names = False

html_theme = "furo"
html_title = "lowpcl"
html_show_copyright = False
html_static_path = ["static"]
html_css_files = ["book.css"]
html_extra_path = ["index.html"]


def add_contents(app, name, source):
    """The README is the front page, and gets the table of contents only here."""
    if name == root_doc:
        source[0] += "\n" + Path(app.confdir, "contents.md").read_text(encoding="utf-8")


def setup(app):
    app.connect("source-read", add_contents)
