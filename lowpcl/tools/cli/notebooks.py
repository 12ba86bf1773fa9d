"""`lowpcl notebooks DIR`: copy the course out of the package."""

import argparse
from importlib import resources
from pathlib import Path
from typing import Any

from lowpcl.core.files import write_file


def register(commands: Any) -> None:
    about = "copy the course's notebooks into a folder, keeping any that are there"
    parser = commands.add_parser("notebooks", help=about, description=about)
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")
    parser.add_argument("--solutions", action="store_true", help="also fill DIR/solutions")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    course, folder = resources.files("lowpcl.notebooks"), args.folder.expanduser()
    parts = [(course, folder, ".ipynb")]
    if args.solutions:
        parts.append((course / "solutions", folder / "solutions", ".py"))
    for source, target, suffix in parts:
        if target.exists() and not target.is_dir():
            raise NotADirectoryError(f"{target} is a file; name a folder")
        target.mkdir(parents=True, exist_ok=True)
        for name in sorted(file.name for file in source.iterdir() if file.name.endswith(suffix)):
            path, content = target / name, (source / name).read_bytes()
            if not path.exists():
                print(f"wrote {write_file(path, content)}")
            elif path.read_bytes() != content:
                print(f"kept your {path}; move it away to get a fresh copy")
    print(f"The course is in {folder}. Start `jupyter lab` there and open 00_tour.ipynb.")
