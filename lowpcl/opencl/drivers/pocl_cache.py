"""PoCL aborts on a cached file that a crash has cut short, but it rebuilds a lost one.

Every program on the machine shares the cache, and nothing tells where PoCL will keep a build. So
a process notes, as it ends, the entries from which it loaded lowpcl's kernels. Later ones check
those alone, and `lowpcl doctor` checks all.
"""

import atexit
import contextlib
import functools
import os
import re
import struct
import tempfile
from collections.abc import Iterable
from pathlib import Path

from lowpcl.opencl.errors import SetupError

_ROOM_FOR_BUILDS = 1 << 22  # bytes: enough for those of a large network


def cache_folder() -> Path:
    if chosen := os.environ.get("POCL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "pocl/kcache")


def check_room() -> None:
    """PoCL aborts if it cannot write a build. Only trying shows every kind of limit."""
    try:
        with tempfile.TemporaryFile(dir=cache_folder()) as trial:
            os.posix_fallocate(trial.fileno(), 0, _ROOM_FOR_BUILDS)
    except FileNotFoundError:  # its cache is turned off
        pass
    except OSError as error:
        raise SetupError(
            f"PoCL's cache, {cache_folder()}, cannot grow ({error.strerror}); make room there, "
            "or set POCL_CACHE_DIR to a folder on another disk"
        ) from None


def loaded_kernels() -> list[tuple[str, str]]:
    """The entry and the name of each kernel that has run. PoCL loads each as a library."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    return re.findall(rf"{re.escape(str(cache_folder().resolve()))}/(\w\w/\w+)/(\w+)/", maps)


def _is_whole(file: Path) -> bool:
    """Whether an ELF library, or LLVM bitcode, is as long as it says it is."""
    with open(file, "rb", buffering=0) as data:
        size, head = os.fstat(data.fileno()).st_size, data.read(64)
        if file.suffix == ".so":
            if len(head) < 64 or not head.startswith(b"\x7fELF\x02\x01"):
                return False
            sections, entry_size, entries = struct.unpack_from("<Q10xHH", head, 40)
            return bool(sections + entry_size * entries <= size)
        end = 4  # each block starts with a word, and then its length in words
        while end + 8 <= size and (words := os.pread(data.fileno(), 4, end + 4)).strip(b"\0"):
            end += 8 + 4 * int.from_bytes(words, "little")
        return head.startswith(b"BC\xc0\xde") and 4 < end == size


def drop_damaged_files(entries: Iterable[Path]) -> int:
    """Returns how many it deleted."""
    dropped = 0
    try:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # another process came first
                for file in (*entry.glob("program.bc"), *entry.glob("*/*/*.so")):
                    if not _is_whole(file):
                        file.unlink()
                        dropped += 1
    except OSError as error:
        raise SetupError(
            f"PoCL's cache is unusable ({error}); delete {cache_folder()}, "
            "or set POCL_CACHE_DIR to another folder"
        ) from None
    return dropped


def _note_entries(kernel: str, notes: Path) -> None:
    """A note is an empty file, so that processes need no lock."""
    with contextlib.suppress(OSError):
        for entry in (entry for entry, name in loaded_kernels() if name == kernel):
            notes.mkdir(parents=True, exist_ok=True)
            (notes / entry.replace("/", "-")).touch()


@functools.cache
def repair_entries_of(kernel: str) -> None:
    """Call before building one of lowpcl's kernels."""
    folder = cache_folder()
    notes = folder / "lowpcl" / kernel
    drop_damaged_files(folder / note.name.replace("-", "/") for note in notes.glob("*-*"))
    atexit.register(_note_entries, kernel, notes)
