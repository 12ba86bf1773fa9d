"""Write docs/presets.md from the presets' files: python scripts/rules_table.py"""

from collections import defaultdict
from pathlib import Path

from lowpcl import PRESETS, Preset, Rule
from lowpcl.core.files import write_file

PAGE = Path(__file__).parents[1] / "docs/presets.md"
OPENING = """\
# The rules of each preset

<!-- scripts/rules_table.py writes this page from lowpcl/presets/*.toml. -->

[Runtimes](runtimes.md) says how to choose a preset and [how to read a rule](runtimes.md#the-rules).
It defines the [roundings](runtimes.md#roundings) and the [cases](runtimes.md#cases).
"""
_WORDS = {"fallback": "left to the fallback", "none": "undefined, or not supported"}


def describe(rule: Rule) -> str:
    parts = [_WORDS.get(rule.rounding, f"`{rule.rounding}`")]
    if rule.multiplier != "float64":
        parts.append(f"multiplier `{rule.multiplier}`")
    if rule.leftover:
        parts.append(f"`{rule.leftover}` after groups of {rule.group}")
    if rule.bounds != "away":
        parts.append(f"bounds `{rule.bounds}`")
    if rule.accumulator != 32:
        parts.append(f"sums of {rule.accumulator} bits")
    if rule.saturates:
        parts.append("pairs of products saturate")
    if rule.types:
        parts.append(f"for {' and '.join(rule.types)}")
    if rule.ratios:
        parts.append(f"for ratios from {rule.ratios[0]:.3g} to {rule.ratios[1]:.3g}")
    if rule.inexact:
        parts.append(f"close, since {rule.inexact}")
    text = "; ".join(parts)
    return f"{text}. **Defect**: {rule.defect}" if rule.defect else text


def section(preset: Preset) -> str:
    """Operators that have the same rule share a row."""
    rows = defaultdict(list)
    for key, rule in preset.rules.items():
        rows[describe(rule)].append(f"`{key}`")
    text = f"## `{preset.name}`\n\n{preset.runtime}. It was checked against {preset.version} "
    text += f"({preset.processor}): {preset.evidence}."
    if preset.fallback:
        text += f" Its fallback is `{preset.fallback}`."
    text += "\n\n| Operators | Rule |\n| --- | --- |\n"
    return text + "".join(f"| {', '.join(keys)} | {rule} |\n" for rule, keys in rows.items())


def page() -> str:
    return "\n".join([OPENING, *map(section, PRESETS.values())])


if __name__ == "__main__":
    write_file(PAGE, page().encode(), overwrite=True)
