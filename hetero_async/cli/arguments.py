"""Arguments that several commands take."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import click
import numpy as np

from ..api.inputs import InputReader
from ..errors import InputError
from ..graph.names import printable
from ..graph.types import Port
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
    "-i", "--input", "inputs", metavar="NAME=FILE.npy", multiple=True, help="An input. The others are invented."
)
options_option = click.option("--option", "options", **COMPILE_OPTION)


def load_inputs(specifications: Sequence[str], ports: Sequence[Port]) -> dict[str, Any]:
    """Each is `name=file`, a file for the next input in order, or an `.npz` of inputs by name."""
    reader = InputReader(ports)
    given: dict[str, Any] = {}
    for position, text in enumerate(specifications):
        name, _, path = ("", "", text) if Path(text).is_file() or "=" not in text else text.partition("=")
        for key, array in _arrays_in(Path(path), name or position, reader).items():
            at = reader.position(key)
            given[ports[at].name] = reader.conform(at, array)
    return given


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
