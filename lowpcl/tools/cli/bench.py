"""`lowpcl bench`: time lowpcl beside the installed peers."""

import argparse
import re
import sys
from typing import Any

from lowpcl.core.files import check_writable
from lowpcl.opencl.runtime.devices import use_device
from lowpcl.tools.bench.suites import SUITES, benchmark
from lowpcl.tools.bench.timing import ROUNDS


def _shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([xX,]\d+){2}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is no shape; write MxNxK, as in 128x1536x384")
    return tuple(map(int, re.findall(r"\d+", text)))


def _run(args: argparse.Namespace) -> int:
    if args.json:
        check_writable(args.json, args.overwrite)
    if args.device:
        use_device(args.device)
    suites = args.suites or (() if args.model else "products")
    result = benchmark(
        suites,
        shapes=args.shape,
        model=args.model,
        batches=args.batch,
        rounds=args.rounds,
        progress=sys.stderr.isatty(),
    )
    print(result)
    if args.json:
        result.save(args.json, overwrite=args.overwrite)
    return int(any(m.median is None and not m.peer for m in result.measurements))


def register(commands: Any) -> None:
    parser = commands.add_parser("bench", help="check and time lowpcl beside the installed peers")
    suites = f"any of {', '.join(SUITES)} (default: products)"
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=suites)
    parser.add_argument(
        "--shape", type=_shape, action="append", metavar="MxNxK", help="may be given repeatedly"
    )
    parser.add_argument("--model", metavar="FILE", help="a .tflite or .onnx file, at batch 256")
    parser.add_argument(
        "--batch", type=int, action="append", help="for a model or the networks; may be repeated"
    )
    parser.add_argument("--device", metavar="NAME", help="part of a device's name, cpu or gpu")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="turns for each contender")
    parser.add_argument("--json", metavar="FILE", help="also write the results to this file")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.set_defaults(run=_run)
