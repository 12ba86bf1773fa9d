"""Write the presets' rules into docs/runtimes.md: python scripts/rules_table.py"""

import re
from collections import defaultdict
from pathlib import Path

from lowpcl import PRESETS, Rule
from lowpcl.core.files import write_file
from lowpcl.core.presets import CHOICES

MANUAL = Path(__file__).parents[1] / "docs/runtimes.md"
HEADER = "| Operator | Rules, and who follows each |\n| --- | --- |\n"


def describe(rule: Rule) -> str:
    text = f"`{rule.rounding}`" + f" ({rule.multiplier})" * (rule.multiplier != "float64")
    text += f", `{rule.leftover}` after groups of {rule.group}" * bool(rule.leftover)
    return text + ", **warns**" * bool(rule.inexact)


def cell(operator: str) -> str:
    followers = defaultdict(list)
    for preset in PRESETS.values():
        for key, rule in preset.rules.items():
            name, slash, case = key.partition("/")
            if name == operator:
                followers[describe(rule)].append(preset.name + slash + case)
    return "<br>".join(f"{rule}: {', '.join(names)}" for rule, names in followers.items())


def table() -> str:
    """Operators that have the same rules share a row."""
    rows = defaultdict(list)
    for operator in sorted(CHOICES):
        rows[cell(operator)].append(f"`{operator}`")
    return HEADER + "".join(f"| {', '.join(names)} | {rules} |\n" for rules, names in rows.items())


def updated(text: str) -> str:
    text, found = re.subn(re.escape(HEADER) + r"(\|.*\n)*", lambda match: table(), text)
    if found != 1:
        raise ValueError(f"{MANUAL} must have one table that starts with\n{HEADER}")
    return text


if __name__ == "__main__":
    write_file(MANUAL, updated(MANUAL.read_text(encoding="utf-8")).encode(), overwrite=True)
