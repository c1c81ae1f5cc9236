"""Writing a report in the format that its file's name asks for."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from ..errors import ConfigError
from ..formats.files import replacing

AnyPath: TypeAlias = str | os.PathLike[str]


def check_target(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"cannot write {path}: its name must end in {' or '.join(suffixes)}")
    if not path.parent.is_dir():
        raise ConfigError(f"cannot write {path}: there is no folder {path.parent}")


def save(path: AnyPath, writers: Mapping[str, Callable[[], str]]) -> None:
    """`writers` are by suffix."""
    path = Path(path)
    check_target(path, *writers)
    try:
        with replacing(path) as file:
            file.write(writers[path.suffix.lower()]().encode())
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror or error}") from error
