"""Arguments that several commands take."""

import os
import pkgutil
import re
import sys
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import click
import numpy as np

from ..api.inputs import InputReader
from ..errors import ConfigError, InputError
from ..graph.model import Model
from ..graph.names import printable
from ..graph.types import BYTES, Port
from ..inventing import blaming_invention, listed, notice

REMEDY = "-i NAME=FILE.npy"
_PYTHONS_WORDS = {"True": "true", "False": "false"}


def _options(context: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, Any]:
    options = {}
    for name, has_value, value in (text.partition("=") for text in texts):
        if not has_value:
            raise click.BadParameter(f"{name!r} is not of the form NAME=VALUE")
        try:
            options[name] = tomllib.loads(f"value = {_PYTHONS_WORDS.get(value, value)}")["value"]
        except tomllib.TOMLDecodeError:
            options[name] = value  # a word needs no quotes
    return options


COMPILE_OPTION: dict[str, Any] = {
    "metavar": "NAME=VALUE",
    "multiple": True,
    "callback": _options,
    "help": "Any option of compile_model, with its value in TOML.",
}

model_argument = click.argument("model", type=click.Path(path_type=Path))
devices_option = click.option(
    "-d", "--devices", metavar="DEVICES", help="Such as HETERO:OPENVINO,ORT. By default all, fastest first."
)
inputs_option = click.option(
    "-i",
    "--input",
    "inputs",
    metavar="NAME=FILE.npy",
    multiple=True,
    help="An input; any file for one of bytes. The others are invented.",
)
options_option = click.option("--option", "options", **COMPILE_OPTION)


def model_source(path: Path) -> Path | Model:
    """`package.module:attribute` names a Model, or a function that makes one. No file holds Python stages."""
    if path.exists() or not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", str(path)):
        return path
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        found = pkgutil.resolve_name(str(path))
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"{path} is no file, and cannot be imported: {error}") from error
    model = found() if callable(found) else found
    if not isinstance(model, Model):
        raise ConfigError(f"{path} must give a Model, not a {type(model).__name__}")
    return model


def load_inputs(specifications: Sequence[str], ports: Sequence[Port]) -> dict[str, Any]:
    """Each is `name=file`, a file for the next input in order, or an `.npz` of inputs by name.

    An input of bytes gets the file's contents, and a row for each time that it is named.
    """
    reader = InputReader(ports)
    given: dict[str, Any] = {}
    files: dict[int, list[bytes]] = {}
    for position, text in enumerate(specifications):
        name, _, path = ("", "", text) if Path(text).is_file() or "=" not in text else text.partition("=")
        if (name or (position < len(ports) and Path(path).suffix != ".npz")) and (
            ports[at := reader.position(name or position)].dtype == BYTES
        ):
            files.setdefault(at, []).append(_contents(Path(path)))
            continue
        for key, array in _arrays_in(Path(path), name or position, reader).items():
            at = reader.position(key)
            given[ports[at].name] = reader.conform(at, array)
    for at, contents in files.items():
        rows = np.array(contents, object).reshape(-1, *[1] * (len(ports[at].shape or ()) - 1))
        given[ports[at].name] = reader.conform(at, rows if contents[1:] else contents[0])
    return given


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def _arrays_in(path: Path, key: str | int, reader: InputReader) -> dict[str | int, Any]:
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {key: loaded}
        with loaded:
            arrays = dict(loaded)
    except (ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path} is not a .npy or .npz file of plain arrays") from error
    if isinstance(key, int):
        return {key: arrays["arr_0"]} if list(arrays) == ["arr_0"] else arrays
    position = reader.position(key)
    fitting = [name for name in arrays if reader.index.find(name) == position] or list(arrays)
    if len(fitting) != 1:
        raise InputError(f"{path} holds {list(arrays)}, and none of them is named {key!r}")
    return {key: arrays[fitting[0]]}


@contextmanager
def saying_invented(invented: Mapping[str, Any]) -> Iterator[None]:
    """Last, where it is seen: after the results, or as part of the error."""
    with blaming_invention(invented, REMEDY):
        yield
    if listed(invented):
        click.echo(printable(notice(invented, REMEDY)), err=True)
