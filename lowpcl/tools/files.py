"""Writing several files together: all of them, or none."""

import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from lowpcl.core.files import check_writable, drafted, name_beside


def write_files(files: Mapping[Path, bytes], overwrite: bool, stale: Iterable[Path] = ()) -> None:
    """Write all the files and remove the `stale` ones, or change nothing."""
    stale = [path for path in stale if path not in files]
    for path in (*files, *stale):
        check_writable(path, overwrite)
    with contextlib.ExitStack() as drafts, contextlib.ExitStack() as undo:
        ready = [drafts.enter_context(drafted(path, data)) for path, data in files.items()]
        old = {
            path: name_beside(path) for path in (*(t for _, t in ready), *stale) if path.exists()
        }
        for path, aside in old.items():
            path.replace(aside)
            undo.callback(aside.replace, path)
        for draft, target in ready:
            draft.replace(target)
            undo.callback(target.unlink)
        undo.pop_all()
    for aside in old.values():
        aside.unlink()
