"""Any function that returns a figure, as a live widget."""

import base64
import html
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from numbers import Real
from typing import Any

import IPython.display
import IPython.utils.capture
import ipywidgets
from matplotlib.figure import Figure

from lowpcl.core import checks

from .style import to_png

# A widget dies with its kernel, and JupyterLab then prints an error in its place. The first two
# rules put the still picture there instead. The third hides the note while the widget lives.
_STILL = """<div class="lowpcl-still"><style>
.jp-OutputArea-child:has(> .jupyter-widgets):has(+ * .lowpcl-still) { display: none }
.jp-OutputArea-child:has(> .jupyter-widgets) + * .lowpcl-still img { display: block !important }
.jp-OutputArea-child:has(.widget-box):not(:has(.jupyter-widgets-disconnected))
  + :has(.lowpcl-still) { display: none }
</style><img style="display: none" alt="The figure" src="data:image/png;base64,%s">
%s<em>To get live controls for this figure, choose Run, and then Run All Cells.</em></div>"""


def display_with_still(widget: Any, png: bytes, words: str = "") -> None:
    """Show a widget, and store a picture and HTML for those who read it without its kernel."""
    publish: Any = IPython.display.publish_display_data
    encoded = base64.b64encode(png).decode()
    publish({**widget._repr_mimebundle_(), "image/png": encoded})
    publish({"text/html": _STILL % (encoded, words)})


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Controls above a picture. `controls` has them by name, and `image.value` is the PNG."""

    controls: dict[str, Any]
    image: Any

    def __repr__(self) -> str:
        return f"Run this cell for a live figure, with controls for: {', '.join(self.controls)}"

    def _ipython_display_(self) -> None:
        display_with_still(self, self.image.value)


def _control(name: str, choices: Any, default: Any) -> Any:
    if isinstance(choices, str) or not isinstance(choices, Collection) or not len(choices):
        raise TypeError(f"{name} is {choices!r}; pass a range, a list or a dict of its values")
    if isinstance(choices, Mapping):
        options = [(str(label), value) for label, value in choices.items()]
    else:
        options = [(f"{v:.4g}" if isinstance(v, float) else str(v), v) for v in choices]
    numeric = all(isinstance(value, Real) and not isinstance(value, bool) for _, value in options)
    slides = numeric and not isinstance(choices, Mapping)
    kind = ipywidgets.SelectionSlider if slides else ipywidgets.Dropdown
    labels = [label for label, value in options if str(value) == str(default)]
    control = kind(options=options, description=name.replace("_", " "))
    control.index = [label for label, _ in options].index(labels[0]) if labels else 0
    control.style.description_width = "initial"
    return control


def _with_number_box(slider: Any) -> Any:
    """A slider's own readout ignores typing. A number typed here picks the nearest value."""
    box = ipywidgets.Text(slider.label, continuous_update=False, layout={"width": "6em"})
    slider.readout, slider.layout.width = False, "230px"

    def show(_change: object = None) -> None:
        box.value = slider.options[slider.index][0]

    def pick(_change: object) -> None:
        if box.value == slider.options[slider.index][0]:
            return
        try:
            typed = float(box.value.replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            typed = slider.value
        slider.value = min((value for _, value in slider.options), key=lambda v: abs(v - typed))
        show()

    slider.observe(show, "index")
    box.observe(pick, "value")
    return ipywidgets.HBox([slider, box])


def _render(draw: Callable[[], Figure]) -> bytes:
    """The figure as a PNG. pyplot would show it as well, when asked to or when the cell ends."""
    capture: Any = IPython.utils.capture.capture_output
    open_before = _pyplot_figures()
    try:
        with capture(stdout=False, stderr=False):
            figure = draw()
    finally:
        for number in _pyplot_figures() - open_before:
            sys.modules["matplotlib.pyplot"].close(number)
    checks.check_instance("what draw returns", figure, Figure)
    return to_png(figure)


def _pyplot_figures() -> set[int]:
    pyplot = sys.modules.get("matplotlib.pyplot")
    return set(pyplot.get_fignums()) if pyplot else set()


def explore(draw: Callable[..., Figure], /, *args: Any, **controls: Any) -> Explorer:
    """A widget that shows `draw(*args, name=value, ...)`, with a control for each name.

    Numbers make a slider, and anything else a menu; a dict gives the menu's labels. A control
    starts at the default of draw's parameter, if that is among its values. If a move makes draw
    raise, the error takes the picture's place.

    >>> from lowpcl import viz
    >>> widget = explore(viz.accesses, width=range(1, 33), vector_size=[2, 4, 8])
    >>> before = widget.image.value
    >>> widget.controls["width"].value = 10
    >>> widget.image.value == before
    False
    """
    defaults = {name: p.default for name, p in inspect.signature(draw).parameters.items()}
    made = {name: _control(name, values, defaults.get(name)) for name, values in controls.items()}
    image = ipywidgets.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
    row = [_with_number_box(c) if c.has_trait("readout") else c for c in made.values()]
    bar = ipywidgets.HBox(row, layout={"flex_flow": "wrap", "grid_gap": "2px 20px"})
    widget, problem = Explorer([bar, image]), ipywidgets.HTML()
    widget.controls, widget.image = made, image

    # Observers, unlike `interact`, neither stall a batch run nor swallow exceptions.
    def redraw(_change: object = None) -> None:
        values = {name: control.value for name, control in made.items()}
        try:
            image.value = _render(lambda: draw(*args, **values))
        except Exception as error:
            problem.value = html.escape(f"No figure here. {type(error).__name__}: {error}")
            widget.children = bar, problem
            raise
        widget.children = bar, image

    redraw()
    for control in made.values():
        control.observe(redraw, "index")
    return widget
