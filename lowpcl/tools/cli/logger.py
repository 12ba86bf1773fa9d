"""`lowpcl logger`: copy the code that makes a board print its log."""

import argparse
from importlib import resources
from pathlib import Path
from typing import Any

from lowpcl.core.files import write_file
from lowpcl.tools.diagnose import loggers

_MICRO = """Add these lines to your firmware:

    #include "lowpcl_log.h"
    static lowpcl::Log logger(resolver);
    static tflite::MicroInterpreter interpreter(model, logger, arena, sizeof arena);
    logger.Invoke(interpreter);  // or, for a slow line, logger.InvokeWithDigests(interpreter)

Save what it prints, and run: lowpcl verify MODEL board.log"""
_LINUX = """On the board, run: python3 lowpcl_log.py MODEL [INPUT.npy ...] > board.log
Then, here: lowpcl verify MODEL board.log"""


def _run(args: argparse.Namespace) -> None:
    name, advice = ("lowpcl_log.py", _LINUX) if args.linux else ("lowpcl_log.h", _MICRO)
    if args.folder.is_file() or args.folder.suffix in (".h", ".py"):
        raise ValueError(f"{args.folder} is no folder; name the one that {name} goes into")
    source = resources.files(loggers).joinpath(name).read_bytes()
    print(f"wrote {write_file(args.folder / name, source, args.overwrite)}", advice, sep="\n")


def register(commands: Any) -> None:
    summary = "copy a header that makes TFLite Micro print a log for verify"
    parser = commands.add_parser("logger", help=summary, description=summary)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path(), metavar="FOLDER", help="(default: this one)"
    )
    parser.add_argument(
        "--linux", action="store_true", help="copy the script for LiteRT and ONNX Runtime instead"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    parser.set_defaults(run=_run)
