"""Which files a model was read from, and whether they have changed since."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

HAS_CHANGE_TIMES = sys.platform != "win32"
"""On Windows `st_ctime` is when the file was made, so only its contents can show that it is the same."""


class Stamp(NamedTuple):
    """It changes whenever a file's contents may have."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int
    digest: str


def stamp(path: Path) -> Stamp | None:
    try:
        status, digest = path.stat(), ""
        if not HAS_CHANGE_TIMES and path.is_file():
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None
    return Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, digest)


_stamps: ContextVar[dict[str, Stamp | None] | None] = ContextVar("stamps", default=None)


@contextmanager
def stamping(model_path: Path | None) -> Iterator[dict[str, Stamp | None]]:
    """Collects the stamps of a model's file and of every companion that is looked for meanwhile."""
    stamps = {str(model_path.absolute()): stamp(model_path)} if model_path else {}
    token = _stamps.set(stamps)
    try:
        yield stamps
    finally:
        _stamps.reset(token)


def note_lookup(*paths: Path) -> None:
    if (stamps := _stamps.get()) is not None:
        stamps.update({str(path): stamp(path) for path in paths if str(path) not in stamps})
