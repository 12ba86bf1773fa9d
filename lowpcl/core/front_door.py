"""A package whose names are listed in its __init__.pyi, and each loaded at its first use.

Type checkers and editors read that same file. A name that it imports twice, in a `try` and in its
`except`, comes from the first module that can be imported.
"""

import ast
import importlib
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path


def open_door(
    package: str, file: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The package's __getattr__, __dir__ and __all__."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_text("utf-8"))
    homes = defaultdict(list)
    for node in ast.walk(stub):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                homes[alias.name].append(node.module)  # None for `from . import name`

    def load(name: str) -> object:
        reason = ""
        for home in homes.get(name, ()):
            try:
                module = importlib.import_module(home or f"{package}.{name}")
            except ImportError as error:
                reason = f", as {error.name} cannot be imported; lowpcl.reference needs numpy alone"
                continue
            value = getattr(module, name) if home else module
            setattr(sys.modules[package], name, value)
            return value
        raise AttributeError(f"module {package!r} has no attribute {name!r}{reason}")

    names = sorted(homes)
    return load, names.copy, names
