"""How a result that has both a table and a figure appears in a notebook."""

from typing import Any

import IPython.display

from lowpcl.core.tables import Table, paragraphs

from .style import Picture, to_png


def display_with_figure(table: Table, figure: Picture) -> None:
    """The table's title, then the figure, and then the rows, folded."""
    publish: Any = IPython.display.publish_display_data
    publish({"text/plain": table.title, "text/html": paragraphs(table.title)})
    publish({"text/plain": "<Figure>", "image/png": to_png(figure)})
    publish({"text/plain": table._replace(title="").text(), "text/html": table.folded_rows()})
