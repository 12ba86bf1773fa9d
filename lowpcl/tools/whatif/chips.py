"""A runtime's preset, with one part of its chip changed."""

from dataclasses import replace
from typing import Any

from lowpcl.presets import Preset, as_preset
from lowpcl.presets.rule import choices


def with_changed_rules(preset: Preset, **changes: Any) -> Preset:
    """Every rule for a layer with weights takes these fields, in the fallbacks too."""
    rules = dict(preset.rules)
    for key, rule in rules.items():
        if choices()[key.partition("/")[0]].weights and rule.rounding not in ("fallback", "none"):
            rules[key] = replace(rule, **changes)
    fallback = preset.fallback and with_changed_rules(as_preset(preset.fallback), **changes)
    return replace(preset, rules=rules, fallback=fallback)
