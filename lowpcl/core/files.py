"""Writing users' files: whole or not at all, and over an existing one only when asked."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def check_writable(path: PathLike, overwrite: bool) -> Path:
    path = Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"the folder {path.parent} does not exist; create it first")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or ask to overwrite it")
    if path.exists() and not path.is_file():
        raise FileExistsError(f"{path} exists and is no plain file; choose another name")
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(f"{path} is read-only; choose another name, or make it writable")
    return path


def name_beside(path: Path) -> Path:
    return path.with_name(f".lowpcl-{uuid.uuid4().hex}")


@contextlib.contextmanager
def drafted(path: Path, data: bytes) -> Iterator[tuple[Path, Path]]:
    """A finished copy of the data, and the file that it is to replace: a link's target, if any."""
    target = Path(os.path.realpath(path))
    draft = name_beside(target)
    try:
        if target.exists():  # before the data, which may be private
            draft.touch()
            shutil.copymode(target, draft)
        draft.write_bytes(data)
        yield draft, target
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: PathLike, data: bytes, overwrite: bool = False) -> Path:
    path = check_writable(path, overwrite)
    with drafted(path, data) as (draft, target):
        draft.replace(target)
    return path
