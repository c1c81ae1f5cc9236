"""A folder of exported models, each named after all that went into it."""

import hashlib
import json
import logging
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from attrs import evolve

from ..errors import HeteroError, ModelError
from ..graph.model import Model
from ..graph.python_op import Function
from ..graph.types import Array
from .blob import Blob, OpenBlob, opened_blob, write_blob
from .blob.graphs import GraphEncoder
from .cache_stamps import Stamp, stamp
from .cache_trimming import DEFAULT_LIMIT, mark_used, trim
from .files import replacing

_log = logging.getLogger("hetero_async")

SETTLED_SECONDS = 2
"""File times may be this coarse, so a younger file could change again and keep them."""


class Identity(NamedTuple):
    """What the cache needs to know of a model."""

    digest: str
    is_ir: bool


def digest_of(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()


def model_digest(model: Model, functions: Mapping[str, Function]) -> str:
    """Of the graph, its names, types and affinities, and its weights."""

    def hashed(array: Array) -> list[str]:
        return [hashlib.sha256(array.ravel().view(np.uint8).data).hexdigest()]

    return digest_of(GraphEncoder(hashed, functions).model(model))


@contextmanager
def tolerating(failure: str) -> Iterator[None]:
    try:
        yield
    except (HeteroError, OSError, LookupError, TypeError, ValueError) as error:
        _log.warning("%s: %s", failure, error)


class Cache:
    def __init__(self, folder: str, limit: int | None = None) -> None:
        self._folder, self._limit = Path(folder), limit or DEFAULT_LIMIT

    @contextmanager
    def opened(self, key: str) -> Iterator[OpenBlob | None]:
        """As `opened_blob`. None if there is no such entry."""
        path, blob = self._entry(key), None
        mark_used(path)
        with ExitStack() as stack:
            try:
                blob = stack.enter_context(opened_blob(path)) if os.path.exists(path) else None
            except ModelError:
                if os.path.exists(path):  # otherwise another process has just made room
                    raise
            yield blob if blob and blob.header.conditions.get("key") == key else None

    def with_findings(self, key: str, blob: Blob) -> Blob:
        with tolerating("what the cache knows of a model's checks is unusable"):
            if (later := self._findings(key)).exists():
                seal, findings = json.loads(later.read_bytes())
                return evolve(blob, findings=findings) if seal == digest_of([key, findings]) else blob
        return blob

    def store_findings(self, key: str, findings: Mapping[str, Any]) -> None:
        """They come after the entry was written, and are too small a reason to write it again."""
        with tolerating("the cache cannot be written"), replacing(self._findings(key)) as file:
            file.write(json.dumps([digest_of([key, findings]), findings]).encode())

    def _findings(self, key: str) -> Path:
        return self._folder / f"{key}.findings"

    def store(self, key: str, blob: Blob, functions: Mapping[str, Function]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        blob = evolve(blob, conditions={**blob.conditions, "key": key})
        write_blob(blob, self._entry(key), functions, self._limit)
        trim(self._folder, self._limit, newest=self._entry(key))

    def _entry(self, key: str) -> Path:
        return self._folder / f"{key}.blob"

    # Reading a model only to hash it would take longer than loading its entry. So a note keeps the outcome for as
    # long as the model's files keep their inodes, sizes and times. No program can set a file's change time back.

    def recall(self, source: Path) -> Identity | None:
        with tolerating("the cache's note on a model is unusable"):
            if (path := self._note(source)).exists():
                note = json.loads(path.read_bytes())
                seen = {name: stamp(Path(name)) for name in note["files"]}
                if digest_of([note["digest"], note["is_ir"], seen]) == note["seal"]:
                    mark_used(path)
                    return Identity(note["digest"], note["is_ir"])
        return None

    def remember(self, source: Path, identity: Identity, files: Mapping[str, Stamp | None]) -> None:
        """`files` were stamped before they were read."""
        settled = time.time_ns() - SETTLED_SECONDS * 10**9
        if any(each and max(each.modified, each.changed) > settled for each in files.values()):
            return
        seal = digest_of([identity.digest, identity.is_ir, files])
        note = {"digest": identity.digest, "is_ir": identity.is_ir, "files": list(files), "seal": seal}
        with tolerating("the cache cannot be written"):
            self._folder.mkdir(parents=True, exist_ok=True)
            with replacing(self._note(source)) as file:
                file.write(json.dumps(note).encode())
            trim(self._folder, self._limit, newest=self._note(source))

    def _note(self, source: Path) -> Path:
        return self._folder / f"{digest_of([str(source.absolute()), library_versions()])}.json"


@cache
def library_versions() -> list[str]:
    """Of what reads a model, folds its constants and plans it."""
    return [version("hetero-async"), onnx.__version__, np.__version__]
