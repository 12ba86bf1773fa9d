"""Whose bytes to reproduce: a TOML file for each runtime, and their reader."""

from .preset import PRESETS, Like, NoRule, Preset, as_preset, load_preset
from .rule import Rule
from .rulebook import Rulebook, split_by

__all__ = [
    "PRESETS",
    "Like",
    "NoRule",
    "Preset",
    "Rule",
    "Rulebook",
    "as_preset",
    "load_preset",
    "split_by",
]
