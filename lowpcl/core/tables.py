"""Results that display as a table, in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple


def _style(cell: str) -> str:
    """In a wide table, a browser would break even a short cell at each space."""
    return "text-align:left" if len(cell) > 30 else "text-align:left;white-space:nowrap"


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""

    def text(self) -> str:
        cells = [[str(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(filter(None, [self.title, *lines]))

    def html(self) -> str:
        def line(tag: str, row: Sequence[object]) -> str:
            cells = (
                f'<{tag} style="{_style(text)}">{escape(text)}</{tag}>' for text in map(str, row)
            )
            return f"<tr>{''.join(cells)}</tr>"

        # The class keeps Jupyter from reading dollar signs in users' text as mathematics.
        title = "".join(f"<p>{escape(part)}</p>" for part in self.title.splitlines())
        body = "".join(line("td", row) for row in self.rows)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>'
            f"<thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table></div>"
        )


class Tabular:
    """Base of results that show themselves as the table that `_table` returns."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
