"""`lowpcl grade NOTEBOOK...`: run students' notebooks, and tabulate the exercises they solve."""

import argparse
import contextlib
import csv
import io
import json
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowpcl.core.files import check_writable, write_file
from lowpcl.tools.worker import Stopped, TimedOut, Worker

_LONGEST_REASON = 300  # characters


@dataclass
class _Grade:
    path: str
    problem: str  # the first thing that went wrong, outside the answers
    notebook: str = ""
    solved: dict[str, bool] = field(default_factory=dict)


def _read(path: str) -> tuple[str, list[str]]:
    """The number of the course's notebook that this is a copy of, and its code cells."""
    cells = json.loads(Path(path).read_bytes())["cells"]
    sources = [(cell["cell_type"], "".join(cell["source"])) for cell in cells]
    text = "\n".join(source for _, source in sources)
    found = re.search(r'^# (\d\d) ·|check_exercise\("(\d\d)\.', text, re.MULTILINE)
    number = (found[1] or found[2]) if found else ""
    return number, [source for kind, source in sources if kind == "code"]


def _run_cells(cells: list[str], names: list[str], seconds: float) -> tuple[str, dict[str, str]]:
    """Run cells in another process and an empty folder.

    Returns the problem, and why each exercise that is not solved is not.
    """
    from . import submission  # IPython is slow to import

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log, work = Path(folder, "log"), Path(folder, "work")
        work.mkdir()
        worker = Worker(None, {"MPLBACKEND": "agg", "IPYTHONDIR": folder}, cwd=work)
        with contextlib.closing(worker):
            try:
                worker.call(submission.run, cells, names, log, timeout=seconds)
                ending = "finished"
            except TimedOut:
                ending = f"stopped after {seconds:g} seconds"
            except Stopped:
                ending = f"Python ended with status {worker.status}"
            except Exception as error:  # the notebook may have broken anything in that process
                ending = f"stopped by {type(error).__name__}"
        if not log.exists():
            return f"{ending}, before the first cell", dict.fromkeys(names, "No answer.")
        state = json.loads(log.read_text())
    return f"{ending}, in {state['place']}" if state["place"] else state["error"], state["faults"]


def _grade(path: str, seconds: float) -> _Grade:
    from lowpcl.tools.course.exercises import exercises_of  # matplotlib is slow to import

    try:
        number, cells = _read(path)
    except OSError as error:
        return _Grade(path, f"cannot be read: {error.strerror}")
    except (ValueError, LookupError, TypeError, RecursionError):
        return _Grade(path, "not a Jupyter notebook")
    if not (names := list(exercises_of(number))):
        return _Grade(path, "not a notebook of the course: its numbered title is missing")
    problem, faults = _run_cells(cells, names, seconds)
    for name, fault in faults.items():
        printable = "".join(letter for letter in fault[:_LONGEST_REASON] if letter.isprintable())
        print(f"  {name}: {printable}", file=sys.stderr)
    return _Grade(path, problem, number, {name: name not in faults for name in names})


def _table(grades: list[_Grade]) -> str:
    by_notebook = sorted(grades, key=lambda grade: grade.notebook)
    names = list(dict.fromkeys(name for grade in by_notebook for name in grade.solved))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(["file", "notebook", "solved", "out of", "problem", *names])
    for grade in grades:
        # A spreadsheet would take =x for a formula, or 1e5 for a number. ./=x is the same file.
        path = grade.path if re.match(r"[^\W\d]|\.*/", grade.path) else f"./{grade.path}"
        marks = [int(grade.solved[name]) if name in grade.solved else "" for name in names]
        counts = sum(grade.solved.values()), len(grade.solved)
        writer.writerow([path, grade.notebook, *counts, grade.problem, *marks])
    return text.getvalue().encode(errors="backslashreplace").decode()


def run(args: argparse.Namespace) -> None:
    if not 0 < args.timeout <= 86400:
        raise ValueError(f"--timeout is {args.timeout:g}; pass seconds, above 0 and up to 86400")
    if args.csv:
        check_writable(args.csv, args.overwrite)
        if args.csv.suffix == ".ipynb":
            raise ValueError(f"--csv is {args.csv}, a notebook; name a file such as grades.csv")
    grades: list[_Grade] = []
    for path in args.notebooks:
        print(f"running {len(grades) + 1} of {len(args.notebooks)}: {path!r}", file=sys.stderr)
        grades.append(_grade(path, args.timeout))
    if args.csv:  # without the byte-order mark, Excel garbles names that are not ASCII
        print(f"wrote {write_file(args.csv, _table(grades).encode('utf-8-sig'), args.overwrite)}")
    else:
        print(_table(grades), end="")


def register(commands: Any) -> None:
    about = "run students' notebooks, and write a CSV of the exercises that they solve"
    warning = "Their code runs with your rights: this is no sandbox."
    parser = commands.add_parser("grade", help=about, description=about, epilog=warning)
    parser.add_argument("notebooks", metavar="NOTEBOOK", nargs="+", help="under any file name")
    parser.add_argument("--csv", metavar="FILE", type=Path, help="write here instead of printing")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument(
        "--timeout", metavar="SECONDS", type=float, default=300, help="for each (default: 300)"
    )
    parser.set_defaults(run=run)
