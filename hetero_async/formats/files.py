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
from .wrong_file_hints import HEAD_BYTES, mistaken_weights

PARTIAL_NAME = re.compile(r"\.[0-9a-f]{16}\.partial")
"""Of a file that `replacing` is writing, or that a killed process has left."""

_SHARED_BLOBS_MARKER = "blobs/.huggingface-shared-blobs"


def own_folders(model_path: Path) -> list[Path]:
    """Where a model's other files may lie: the folder that it sits in, and the one that it really lives in.

    In the hub's cache every file is a link to a blob: the repository's own, or one that all repositories share.
    """
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    for snapshots in folders[0].parents:
        if snapshots.name == "snapshots" and (snapshots.parent.parent / _SHARED_BLOBS_MARKER).is_file():
            return [*folders, snapshots.with_name("blobs"), snapshots.parent.with_name("blobs")]
    return folders


def companion(model_path: Path, name: str) -> Path:
    """The file that a model refers to. It must lie in one of the model's own folders."""
    folders = own_folders(model_path)
    note_lookup(*(folder / name for folder in folders[:2]))
    candidates = [(folder / name).resolve() for folder in folders[:2]]
    # Only a link that is in the folder may lead to the hub's blobs. A name that climbs out could read any of them.
    places = [(folder / name).parent.resolve() for folder in folders[:2]]
    allowed = [
        path
        for path, place in zip(candidates, places, strict=True)
        if any(map(place.is_relative_to, folders[:2])) and any(map(path.is_relative_to, folders))
    ]
    for path in allowed:
        if path.is_file():
            with path.open("rb") as file:
                if hint := mistaken_weights(file.read(HEAD_BYTES)):
                    raise ModelError(f"its weights file {name!r} is {hint}")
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
