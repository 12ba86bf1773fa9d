"""The process in which `lowpcl grade` runs one notebook. It logs each step, as it may be killed."""

import json
import sys
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell

from lowpcl.core.files import write_file
from lowpcl.tools.course.exercises import check_exercise, verdicts


class _Shell(InteractiveShell):
    def enable_gui(self, gui: object = None) -> None:
        """Lets `%matplotlib inline` pass."""


def _run(cells: list[str], names: list[str], log: Path) -> None:
    shell, first_error = _Shell.instance(), ""

    def note(place: str | None) -> None:
        state = {"place": place, "error": first_error, "verdicts": verdicts}
        write_file(log, json.dumps(state).encode(), overwrite=True)

    for number, cell in enumerate(cells, 1):
        note(f"code cell {number}")
        result = shell.run_cell(cell)  # type: ignore[no-untyped-call]
        error = result.error_before_exec or result.error_in_exec
        if error is not None and not first_error:
            message = " ".join(str(error).split())[:200]
            first_error = f"code cell {number} raised {type(error).__name__}: {message}"
    for name in names:
        if name not in verdicts:  # an answer counts even if its check was deleted
            note(f"the check of {name}")
            check_exercise(name, shell.user_ns.get(name.partition(".")[2]))
    note(None)


if __name__ == "__main__":
    _run(**json.loads(Path(sys.argv[1]).read_text()), log=Path(sys.argv[2]))
