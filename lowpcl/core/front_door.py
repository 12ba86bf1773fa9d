"""A package whose names are listed in its __init__.pyi, and each loaded at its first use.

Type checkers and editors read that same file.
"""

import ast
import importlib
import sys
from collections.abc import Callable
from pathlib import Path


def open_door(
    package: str, file: str
) -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    """The package's __getattr__, __dir__ and __all__."""
    stub = ast.parse(Path(file).with_suffix(".pyi").read_text("utf-8"))
    imports = [node for node in stub.body if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module for node in imports for alias in node.names}

    def load(name: str) -> object:
        missing = f"module {package!r} has no attribute {name!r}"
        if name not in homes:
            raise AttributeError(missing)
        home = homes[name]  # None for `from . import name`
        try:
            module = importlib.import_module(home or f"{package}.{name}")
        except ImportError as error:
            reason = f"{missing}, as {error.name} cannot be imported"
            raise AttributeError(f"{reason}; lowpcl.reference needs numpy alone") from error
        value = getattr(module, name) if home else module
        setattr(sys.modules[package], name, value)
        return value

    names = sorted(homes)
    return load, names.copy, names
