"""Write a table for each preset's file into docs/runtimes.md: python scripts/rules_table.py"""

import re
from collections import defaultdict
from pathlib import Path

from lowpcl import PRESETS, Preset, Rule
from lowpcl.core.files import write_file

MANUAL = Path(__file__).parents[1] / "docs/runtimes.md"
START, END = "<!-- made by scripts/rules_table.py -->\n", "<!-- end of the tables -->\n"


def describe(rule: Rule) -> str:
    words = {"fallback": "left to the fallback", "none": "refused"}
    parts = [words.get(rule.rounding, f"`{rule.rounding}`")]
    if rule.multiplier != "float64":
        parts.append(f"multiplier `{rule.multiplier}`")
    if rule.leftover:
        parts.append(f"`{rule.leftover}` after groups of {rule.group}")
    if rule.bounds != "away":
        parts.append(f"bounds `{rule.bounds}`")
    if rule.saturates:
        parts.append("pairs of products saturate")
    if rule.types:
        parts.append(f"for {' and '.join(rule.types)}")
    if rule.ratios:
        parts.append(f"for ratios from {rule.ratios[0]:.3g} to {rule.ratios[1]:.3g}")
    if rule.inexact:
        parts.append("close")
    if rule.defect:
        parts.append(f"a defect: {rule.defect}")
    return "; ".join(parts)


def section(preset: Preset) -> str:
    """Operators that have the same rule share a row."""
    rows = defaultdict(list)
    for key, rule in preset.rules.items():
        rows[describe(rule)].append(f"`{key}`")
    text = f"### `{preset.name}`\n\n{preset.runtime}. It was checked against {preset.version} "
    text += f"({preset.processor}): {preset.evidence}."
    if preset.fallback:
        text += f" Its fallback is `{preset.fallback}`."
    text += "\n\n| Operators | Rule |\n| --- | --- |\n"
    return text + "".join(f"| {', '.join(keys)} | {rule} |\n" for rule, keys in rows.items())


def updated(text: str) -> str:
    tables = "\n".join([START, *map(section, PRESETS.values()), END])
    text, found = re.subn(f"{START}.*{END}", lambda match: tables, text, flags=re.DOTALL)
    if found != 1:
        raise ValueError(f"{MANUAL} must have the lines\n{START}{END}")
    return text


if __name__ == "__main__":
    write_file(MANUAL, updated(MANUAL.read_text(encoding="utf-8")).encode(), overwrite=True)
