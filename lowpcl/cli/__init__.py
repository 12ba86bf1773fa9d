"""The `lowpcl` command. Each subcommand is a module with a `register` function."""

import argparse
import sys
from collections.abc import Sequence
from importlib import metadata

from ..opencl.runtime.devices import DeviceError
from . import bench, diff, doctor, export, grade, identify, notebooks

_COMMANDS = (doctor, notebooks, grade, diff, identify, export, bench)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="lowpcl", description="Understand, check and speed up 8-bit integer inference."
    )
    parser.add_argument("--version", action="version", version=metadata.version("lowpcl"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.register(commands)
    args = parser.parse_args(argv)
    try:
        return args.run(args) or 0
    except (ValueError, TypeError, OverflowError, OSError, DeviceError) as error:
        print(f"lowpcl: {error}", file=sys.stderr)
        return 2
