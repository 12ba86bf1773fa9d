"""The `lowpcl` command. Each subcommand is a module with a `register` function."""

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from lowpcl.opencl.errors import DeviceError

from . import (
    bench,
    diff,
    doctor,
    export,
    grade,
    identify,
    info,
    logger,
    notebooks,
    run,
    verify,
    what_if,
)

_COMMANDS = (
    info,
    run,
    diff,
    what_if,
    verify,
    logger,
    identify,
    export,
    doctor,
    notebooks,
    grade,
    bench,
)


def _format_warning(message: object, *place: object, **more: object) -> str:
    return f"lowpcl: warning: {message}\n"


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="lowpcl", description="Understand, check and speed up 8-bit integer inference."
    )
    parser.add_argument("--version", action="version", version=doctor.version_of("lowpcl"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in _COMMANDS:
        command.register(commands)
    args = parser.parse_args(argv)
    usual_form, warnings.formatwarning = warnings.formatwarning, _format_warning
    try:
        status: int = args.run(args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, TypeError, OverflowError, OSError, ImportError, DeviceError) as error:
        print(f"lowpcl: {error}", file=sys.stderr)
    except argparse.ArgumentTypeError as error:
        print(f"lowpcl: {error}", file=sys.stderr)
    except MemoryError as error:
        print(f"lowpcl: out of memory; use a smaller batch or file. {error}", file=sys.stderr)
    except Exception:  # Python would exit with 1, which is a verdict here
        traceback.print_exc()
    finally:
        warnings.formatwarning = usual_form
    return 2
