"""Keeping the cache's folder within its size. There is no lock: any of its files may vanish at any time."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from .blob.framing import MAX_LINE_BYTES
from .files import PARTIAL_NAME

DEFAULT_LIMIT = 10 << 30

_ABANDONED_SECONDS = 3600
_NAME = re.compile(r"[0-9a-f]{64}\.(blob|findings|json)")
_STARTS = {
    ".blob": rb'<hetero .*<config key="key" value="&quot;([0-9a-f]{64})&quot;"/>',
    ".findings": rb'\["[0-9a-f]{64}", \{(?:"stage |\})',
    ".json": rb'\{"digest": "[0-9a-f]{64}", "is_ir": ',
}
"""Other programs name files after a hash too, so ours are known by their first line as well."""


def mark_used(path: Path) -> None:
    with suppress(OSError):  # a read-only folder still serves its entries
        os.utime(path)


def trim(folder: Path, limit: int, newest: Path) -> None:
    """Delete the least recently used of our files until the rest fit. An entry and its findings go together."""
    groups: dict[str, dict[Path, os.stat_result]] = {}
    for path, status in _regular_files(folder):
        if PARTIAL_NAME.fullmatch(path.name) and status.st_mtime < time.time() - _ABANDONED_SECONDS:
            _deleted(path)
        elif _is_ours(path):
            groups.setdefault(path.stem, {})[path] = status
    excess = sum(status.st_size for files in groups.values() for status in files.values()) - limit
    groups.pop(newest.stem, None)
    for files in sorted(groups.values(), key=lambda files: max(status.st_mtime_ns for status in files.values())):
        if excess > 0:
            excess -= sum(status.st_size for path, status in files.items() if _deleted(path))


def _regular_files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.iterdir():
        with suppress(OSError):
            if S_ISREG((status := path.lstat()).st_mode):
                yield path, status


def _is_ours(path: Path) -> bool:
    with suppress(OSError):
        if _NAME.fullmatch(path.name):
            with path.open("rb") as file:
                line = file.readline(MAX_LINE_BYTES)
            if found := re.match(_STARTS[path.suffix], line):
                return found.groups() in ((), (path.stem.encode(),))
    return False


def _deleted(path: Path) -> bool:
    try:
        path.unlink(missing_ok=True)
    except OSError:  # it is another user's, or open on Windows
        return False
    return True
