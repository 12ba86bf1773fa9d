"""Reading TOML, and checking the keys of its tables."""

import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from lowpcl.core import checks

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FOLDER = Path(__file__).parent


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text("utf-8-sig"))


def check_keys(name: str, table: Mapping[str, Any], needed: str, allowed: Collection[str]) -> None:
    for key in table:
        checks.check_choice(f"a key of {name}", key, allowed)
    if needed not in table:
        raise ValueError(f"{name} has no {needed}; add one")
