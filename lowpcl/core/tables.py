"""Results that display as a table, in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_MOST_ROWS, _MOST_NOTABLE, _MOST_LINES = 16, 5, 8  # what fits a laptop's screen


def paragraphs(text: str) -> str:
    """Lines as HTML. The classes keep Jupyter from reading users' dollar signs as mathematics."""
    lines = [f'<p style="margin:0.3em 0">{escape(line)}</p>' for line in text.splitlines()]
    html = "".join(lines[:_MOST_LINES])
    if len(lines) > _MOST_LINES:
        html += folded("More", "".join(lines[_MOST_LINES:]))
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def folded(label: str, html: str) -> str:
    return f'<details><summary style="cursor:pointer">{label}</summary>{html}</details>'


def _row(tag: str, row: Sequence[object]) -> str:
    cells = []
    for text in map(str, row):
        # In a wide table, a browser would break even a short cell at each space.
        wrapping = "min-width:16em" if len(text) > 30 else "white-space:nowrap"
        cells.append(f'<{tag} style="text-align:left;{wrapping}">{escape(text)}</{tag}>')
    return f"<tr>{''.join(cells)}</tr>"


class Table(NamedTuple):
    """`title` is the summary. A notebook folds a long table away, but for its first `notable` rows.

    A terminal gets every row.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    title: str = ""
    notable: Sequence[Sequence[object]] = ()

    def text(self) -> str:
        cells = [[str(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        return "\n".join(filter(None, [self.title, *lines]))

    def html(self, fold: bool = True) -> str:
        if not fold or len(self.rows) <= _MOST_ROWS:
            rows = self._grid(self.rows)
        elif self.notable:
            rows = self._grid(self.notable[:_MOST_NOTABLE]) + self.folded_rows()
        else:
            rows = self.folded_rows()
        return f"<div>{paragraphs(self.title)}{rows}</div>"

    def folded_rows(self) -> str:
        label = f"Show all {len(self.rows):,} rows" if len(self.rows) > 1 else "Show the table"
        return folded(label, self._grid(self.rows))

    def _grid(self, rows: Sequence[Sequence[object]]) -> str:
        body = "".join(_row("td", row) for row in rows)
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="overflow:auto;max-height:480px">'
            f'<table style="margin:0"><thead>{_row("th", self.header)}</thead>'
            f"<tbody>{body}</tbody></table></div>"
        )


class Tabular:
    """Base of results that show themselves as the table that `_table` returns."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
