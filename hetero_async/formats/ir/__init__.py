"""OpenVINO IR, versions 10 and 11: an `.xml` graph beside a `.bin` of weights."""

from pathlib import Path

import numpy as np

from ...errors import ModelError
from ...graph.model import Model
from ...graph.types import Array
from ...memory import read_to_room
from ..files import companion, replacing
from .reader import read_net
from .weights import WeightsReader
from .writer import IrWriter

__all__ = ["parse_ir", "read_ir", "serialise_ir", "write_ir"]


def read_ir(path: Path, weights: Path | None = None) -> Model:
    """The weights are by default in the `.bin` of the same name. A model with no constants needs none."""

    def load() -> Array:
        try:
            return read_to_room(weights or companion(path, _weights_path(path).name))
        except OSError as error:
            raise ModelError(f"its weights cannot be read: {error}") from error

    try:
        return read_net(path.read_bytes(), WeightsReader(load))
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from error


def parse_ir(xml: bytes, weights: bytes | bytearray | memoryview | Array = b"") -> Model:
    """The model's constants are views of `weights`, which must not change afterwards."""
    return read_net(xml, WeightsReader(lambda: np.frombuffer(weights, np.uint8)))


def write_ir(model: Model, path: Path) -> None:
    """Both files are written whole before either takes the place of an old one."""
    writer = IrWriter()
    xml = writer.write(model)
    with replacing(path) as xml_file, replacing(_weights_path(path)) as weights_file:
        xml_file.write(xml)
        xml_file.flush()
        weights_file.writelines(writer.weights.chunks)


def serialise_ir(model: Model) -> tuple[bytes, bytes]:
    """What `write_ir` would put in the `.xml` and in the `.bin`."""
    writer = IrWriter()
    return writer.write(model), b"".join(writer.weights.chunks)


def _weights_path(path: Path) -> Path:
    upper = path.with_suffix(".BIN")
    return upper if path.suffix.isupper() and upper.exists() else path.with_suffix(".bin")
