"""The page on performance shows the runs that ship, and no others."""

import runpy
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "performance_tables.py"


def test_its_tables_are_those_of_the_recorded_runs():
    script = runpy.run_path(str(SCRIPT))
    page = script["PAGE"].read_text("utf-8")
    assert len(script["TABLE"].findall(page)) > 5
    assert script["refreshed"](page) == page, "run scripts/performance_tables.py"
