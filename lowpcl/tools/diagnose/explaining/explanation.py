"""What `explain` returns."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from lowpcl.core.tables import Table

from .worked_steps import Row


@dataclass(frozen=True, repr=False)
class Explanation:
    """`exact` is the result before any rounding or clamping, zero point included.

    `others` has the result under each rounding rule. A rule whose result depends on how the
    multiplier is formed has an entry for each other form too, such as "single/float32". For a
    layer without weights, these are the presets' rules, and for one in float32 the presets.
    """

    title: str
    rows: tuple[Row, ...]
    result: int | float
    exact: Fraction
    others: dict[str, Any]

    @property
    def steps(self) -> dict[str, Any]:
        return {name: value for name, value, _ in self.rows}

    @property
    def tie_distance(self) -> float:
        """How far the exact value lies from halfway between two integers."""
        return float(abs(self.exact % 1 - Fraction(1, 2)))

    def _tables(self) -> list[Table]:
        tables = [Table(("step", "value", "how"), self.rows, self.title)]
        if self.others:
            rows = [
                (rule, f"{y:.9g}", f"{y - self.result:+g}" if y != self.result else "none")
                for rule, y in self.others.items()
            ]
            title = f"The exact value is {float(self.exact):.12g}"
            if isinstance(self.result, int):
                tie = f"{self.tie_distance:.3g} from a tie" if self.tie_distance else "a tie"
                title += f", which is {tie}"
            tables.append(Table(("rule", "gives", "difference"), rows, f"{title}."))
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        tables = "".join(table.html(fold=False) for table in self._tables())
        return f'<div style="display:flex;flex-wrap:wrap;column-gap:3em">{tables}</div>'
