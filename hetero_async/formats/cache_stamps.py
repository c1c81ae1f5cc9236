"""Which files a model was read from, and whether they have changed since."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """It changes whenever a file's contents may have."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int


def stamp(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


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
