"""Any function that returns a figure, as a live widget."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import ipywidgets
from matplotlib.figure import Figure

from ..core import checks
from .style import to_png


class Explorer(ipywidgets.VBox):  # type: ignore[misc]
    """Controls above a picture. `controls` has them by name, and `image.value` is the PNG."""

    controls: dict[str, Any]
    image: Any

    def __repr__(self) -> str:
        return f"Run this cell for a live figure, with controls for: {', '.join(self.controls)}"


def _control(name: str, choices: Any, default: Any) -> Any:
    if isinstance(choices, str) or not isinstance(choices, Collection) or not len(choices):
        raise TypeError(f"{name} is {choices!r}; pass a range, a list or a dict of its values")
    if isinstance(choices, Mapping):
        options = [(str(label), value) for label, value in choices.items()]
    else:
        options = [(f"{v:.4g}" if isinstance(v, float) else str(v), v) for v in choices]
    numeric = all(type(value) not in (str, bool) for _, value in options)
    slides = numeric and not isinstance(choices, Mapping)
    kind = ipywidgets.SelectionSlider if slides else ipywidgets.Dropdown
    labels = [label for label, value in options if str(value) == str(default)]
    control = kind(options=options, description=name.replace("_", " "))
    control.index = [label for label, _ in options].index(labels[0]) if labels else 0
    control.style.description_width = "initial"
    control.layout.margin = "2px 16px 2px 0"
    return control


def explore(draw: Callable[..., Figure], /, *args: Any, **controls: Any) -> Explorer:
    """A widget that shows draw(*args, name=value, ...), with a control for each name.

    Numbers make a slider, and anything else a menu; a dict gives the menu's labels. A control
    starts at the default of draw's parameter, if that is among its values.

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

    # Observers, unlike `interact`, neither stall a batch run nor swallow exceptions.
    def redraw(_change: object = None) -> None:
        figure = draw(*args, **{name: control.value for name, control in made.items()})
        checks.check_instance("what draw returns", figure, Figure)
        image.value = to_png(figure)

    redraw()
    for control in made.values():
        control.observe(redraw, "index")
    widget = Explorer([ipywidgets.HBox([*made.values()], layout={"flex_flow": "wrap"}), image])
    widget.controls, widget.image = made, image
    return widget
