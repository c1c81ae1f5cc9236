"""The rules that every format follows when it opens or replaces a file."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ..errors import ModelError
from .cache_stamps import note_lookup
from .slips import LFS_ADVICE, LFS_POINTER

PARTIAL_NAME = re.compile(r"\.[0-9a-f]{16}\.partial")
"""Of a file that `replacing` is writing, or that a killed process has left."""


def companion(model_path: Path, name: str) -> Path:
    """The file that a model refers to. It must lie in the folder that the model sits in or really lives in."""
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    note_lookup(*(folder / name for folder in folders))
    candidates = [(folder / name).resolve() for folder in folders]
    allowed = [path for path in candidates if any(path.is_relative_to(folder) for folder in folders)]
    for path in allowed:
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(LFS_POINTER)) == LFS_POINTER:
                    raise ModelError(f"its weights file {name!r} is {LFS_ADVICE}")
            return path
    if candidates[0] in allowed:
        raise ModelError(f"its weights file {name!r} is missing from {model_path.parent}")
    raise ModelError(f"its weights file {name!r} lies outside the model's folder")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. Until then, the old file is untouched."""
    path = path.resolve()
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
