"""Figures and widgets, and what else the course needs.

Each figure is a plain function from data to a matplotlib figure, which a notebook shows and
`.savefig` saves. `explore` turns any of them into a widget.
"""

from lowpcl.core.front_door import open_door as _open_door

__getattr__, __dir__, __all__ = _open_door(__name__, __file__)
