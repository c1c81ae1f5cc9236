"""Arguments that several commands take."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import click
import numpy as np

from ..api.inputs import InputReader
from ..api.warming import random_inputs
from ..errors import InputError
from ..graph.types import Port

model_argument = click.argument("model", type=click.Path(path_type=Path))
devices_option = click.option(
    "-d", "--devices", metavar="DEVICES", help="Such as HETERO:OPENVINO,ORT. By default all, fastest first."
)
inputs_option = click.option(
    "-i", "--input", "inputs", metavar="NAME=FILE.npy", multiple=True, help="An input. The others are random."
)


def load_inputs(specifications: Sequence[str], ports: Sequence[Port]) -> dict[str, Any]:
    """Each is `name=file.npy`, a `.npy` for the next input in order, or an `.npz` of inputs by name."""
    reader = InputReader(ports)
    given: dict[str, Any] = {}
    for position, text in enumerate(specifications):
        name, _, path = ("", "", text) if Path(text).is_file() or "=" not in text else text.partition("=")
        try:
            loaded = np.load(path, allow_pickle=False)
            arrays = {name or position: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except (ValueError, EOFError, BadZipFile) as error:
            raise InputError(f"{path} is not a .npy or .npz file of plain arrays") from error
        given |= {ports[reader.position(key)].name: array for key, array in arrays.items()}
    return (
        random_inputs([port for port in ports if port.name not in given], like=_named_sizes(ports, given)) | given
    )


def _named_sizes(ports: Sequence[Port], given: dict[str, Any]) -> dict[str, int]:
    pairs = (zip(port.shape or (), given[port.name].shape, strict=False) for port in ports if port.name in given)
    return {dim: size for each in pairs for dim, size in each if isinstance(dim, str)}
