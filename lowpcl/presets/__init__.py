"""Whose bytes to reproduce: a TOML file for each runtime, and their reader."""

from .preset import PRESETS, Like, NoRule, Preset, as_preset, load_preset
from .rule import Rule

__all__ = ["PRESETS", "Like", "NoRule", "Preset", "Rule", "as_preset", "load_preset"]
