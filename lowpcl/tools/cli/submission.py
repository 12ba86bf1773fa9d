"""The process in which `lowpcl grade` runs one notebook. It logs each step, as it may be killed."""

import json
from pathlib import Path
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from lowpcl.core.files import write_file
from lowpcl.tools.course.exercises import Verdict, attempts, check_exercise

_NO_ANSWER = Verdict(False, "No answer.", is_blank=True)


class _Shell(InteractiveShell):
    def enable_gui(self, gui: object = None) -> None:
        """Lets `%matplotlib inline` pass."""


def _is_new_answer(value: Any, earlier: list[Any]) -> bool:
    """A number that takes over a function's name, as in `scale = 0.5`, is scratch work."""
    if not earlier:
        return value is not None
    return value is not earlier[-1] and (callable(value) or not callable(earlier[-1]))


def _best_so_far(name: str) -> Verdict:
    verdicts = [verdict for _, verdict in attempts[name] if not verdict.is_blank]
    return max(reversed(verdicts), key=bool, default=_NO_ANSWER)


def _final(name: str, definitions: list[Any]) -> Verdict:
    """The verdict on the last definition that is no blank, whether it was checked or not."""
    for answer in reversed(definitions):
        passed = [verdict for tried, verdict in attempts[name] if tried is answer and verdict]
        verdict = passed[0] if passed else check_exercise(name, answer)
        if not verdict.is_blank:
            return verdict
    return _best_so_far(name)  # the answer may have been checked under another name


def run(cells: list[str], names: list[str], log: Path) -> None:
    shell, first_error = _Shell.instance(), ""
    definitions: dict[str, list[Any]] = {name: [] for name in names}
    final: dict[str, Verdict] = {}

    def note(place: str | None) -> None:
        verdicts = {name: final.get(name, _best_so_far(name)) for name in names}
        faults = {name: v.reply.splitlines()[0] for name, v in verdicts.items() if not v.solved}
        state = {"place": place, "error": first_error, "faults": faults}
        write_file(log, json.dumps(state).encode(), overwrite=True)

    for number, cell in enumerate(cells, 1):
        note(f"code cell {number}")
        result = shell.run_cell(cell)  # type: ignore[no-untyped-call]
        error = result.error_before_exec or result.error_in_exec
        if error is not None and not first_error:
            message = " ".join(str(error).split())[:200]
            first_error = f"code cell {number} raised {type(error).__name__}: {message}"
        for name, earlier in definitions.items():
            value = shell.user_ns.get(name.partition(".")[2])
            if _is_new_answer(value, earlier):
                earlier.append(value)
    for name in names:
        note(f"the check of {name}")
        final[name] = _final(name, definitions[name])
    note(None)
