"""Finding the models that a server was given."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from attrs import frozen

from .. import ConfigError
from .model_config import FILE_NAME

MODEL_FILES = ("*.onnx", "*.xml", "onnx/*.onnx")
_FORMS = "package.module:attribute or hf://owner/repository"

Stamp: TypeAlias = frozenset[tuple[str, int, int, int]]
"""It changes when any of some files does."""


@frozen
class ModelFolder:
    """`NAME/VERSION/model.onnx`, from `NAME` down."""

    path: Path

    def versions(self) -> dict[int, Path]:
        """The newest comes first. Triton too skips names that begin with a zero."""
        numbered = (each for each in self.path.iterdir() if re.fullmatch(r"0|[1-9][0-9]{0,17}", each.name))
        return dict(sorted(((int(each.name), each) for each in numbered if each.is_dir()), reverse=True))

    def stamp(self, versions: Iterable[Path] | None = None) -> Stamp:
        """Of the model's own files and those of these versions, or of all."""
        folders = self.versions().values() if versions is None else versions
        paths = [*self.path.iterdir(), *(path for folder in folders for path in folder.rglob("*"))]
        states = ((path, path.stat()) for path in paths if path.is_file() and not path.name.startswith("."))
        return frozenset((str(path), state.st_size, state.st_mtime_ns, state.st_ino) for path, state in states)


@frozen
class Attribute:
    """`package.module:attribute`. Only the person who starts the server can name one."""

    reference: str


@frozen
class Address:
    """`hf://owner/repository[@revision]/path`. Only the person who starts the server can name one."""

    text: str


class Sources:
    def __init__(self, sources: Iterable[Any]) -> None:
        self._single: dict[str, Any] = {}
        self.repositories: list[Path] = []
        for source in sources:
            for name, each in source.items() if isinstance(source, Mapping) else [(None, source)]:
                self._add(name, each)
        if not (self._single or self.repositories):
            raise ConfigError("there is nothing to serve: give a model's file, a folder or module:attribute")
        seen = set(self._single)
        for name in (name for repository in self.repositories for name in _models_in(repository)):
            if name in seen:
                raise _clash(name)
            seen.add(name)

    def _add(self, name: str | None, source: Any) -> None:
        if isinstance(source, str) and name is None and "=" in source and not os.path.exists(source):
            name, source = source.split("=", 1)
        if isinstance(source, str | os.PathLike):
            usual_name, source = _located(os.fspath(source))
            if usual_name is None and name is None:
                self.repositories.append(source)
                return
            if usual_name is None:
                raise ConfigError(f"{source} holds no model of its own, so it cannot be served as {name!r}")
            name = usual_name if name is None else name
        if not (isinstance(name, str) and _is_usable(name)):
            raise ConfigError(
                f"a model needs a name of printable text with no slash, as in {{name: model}}: {name!r}"
            )
        if name in self._single:
            raise _clash(name)
        self._single[name] = source

    def find(self) -> dict[str, Any]:
        """By name: a file or an export's folder, a ModelFolder, an Attribute, an Address, or a given object.

        A name from a client is only ever looked up in this, so it cannot lead outside a repository.
        """
        found = dict(self._single)
        for repository in self.repositories:
            found |= {name: model for name, model in _models_in(repository).items() if name not in found}
        return found


def _clash(name: str) -> ConfigError:
    return ConfigError(f"two models are named {name!r}: give one another name with NAME=SOURCE")


def _is_usable(name: str) -> bool:
    return name.isprintable() and name not in ("", ".", "..") and "/" not in name


def _located(text: str) -> tuple[str | None, Any]:
    """The usual name and the source, or None and a repository's path."""
    if address := re.match(r"hf://?[^/]+/([^/@]+)", text):
        return address[1], Address(text)
    path = Path(os.path.abspath(text))
    if text and path.is_file():
        return path.stem, path
    if text and path.is_dir():
        folder = ModelFolder(path)
        numbered = folder.versions().values()
        if (path / FILE_NAME).exists() or any(map(_holds_model, numbered)):
            return path.name, folder
        is_repository = any(any(map(_holds_model, each.versions().values())) for each in _models_in(path).values())
        return (path.name, path) if _holds_model(path) and not is_repository else (None, path)
    if re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", text):
        return re.split("[:.]", text)[-1], Attribute(text)
    raise ConfigError(f"{text!r} is no file or folder, and not of the form {_FORMS}")


def _holds_model(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in MODEL_FILES)


def _models_in(repository: Path) -> dict[str, ModelFolder]:
    paths = (path for path in sorted(repository.iterdir()) if not path.name.startswith(".") and path.is_dir())
    return {
        path.name: ModelFolder(path)
        for path in paths
        if _is_usable(path.name) and os.access(path, os.R_OK | os.X_OK)
    }
