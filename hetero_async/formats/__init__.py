"""Reading and writing files. The format of a model is told from its contents, never from its name."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from onnx import ModelProto

from ..errors import ModelError
from ..graph.model import Model
from ..graph.types import Array
from . import wrong_file_hints
from .dot import write_dot
from .hub import local
from .onnx.files import read_onnx, write_onnx

__all__ = ["ModelSource", "WeightsSource", "read_model", "save_model"]

_Path: TypeAlias = str | os.PathLike[str]
_Bytes: TypeAlias = bytes | bytearray | memoryview
ModelSource: TypeAlias = _Path | _Bytes | IO[bytes] | ModelProto
WeightsSource: TypeAlias = _Path | _Bytes | IO[bytes] | Array


def read_model(source: ModelSource, weights: WeightsSource | None = None) -> Model:
    """An ONNX or OpenVINO IR model. `weights` is IR's `.bin`, by default the one beside the `.xml`."""
    if isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith(("<?xml", "<net ", "<!--")):
        source = source.lstrip("\ufeff").encode("utf-8-sig")  # the mark overrides a declared encoding
    if isinstance(weights, str) and not weights:  # OpenVINO's way to give none
        weights = None
    source, weights = local(source), local(weights)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    with _blaming(f"cannot read {path or 'the model'}", path):
        if isinstance(source, ModelProto):
            _refuse_weights(weights)
            return read_onnx(source)
        with _opened(path or source) as stream:
            head = stream.read(wrong_file_hints.HEAD_BYTES)
            stream.seek(0)
            try:
                if wrong_file_hints.is_xml(head):
                    return _read_ir(stream, path, weights)
                _refuse_weights(weights)
                return read_onnx(stream, path)
            except ModelError:
                if hint := wrong_file_hints.mistaken_file(head, path):
                    raise ModelError(hint) from None
                raise


def save_model(model: Model, path: _Path) -> None:
    """As ONNX, OpenVINO IR or DOT, by the extension. An old file is replaced only by a whole new one."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"save_model takes a model and then a path, not a {type(path).__name__}")
    path = Path(path)
    with _blaming(f"cannot save {path}", path):
        if not isinstance(model, Model):
            raise ModelError(f"it takes a Model, not a {type(model).__name__}; a compiled one has export_model")
        if path.suffix.lower() not in (".onnx", ".xml", ".dot"):
            raise ModelError("its name must end in .onnx, in .xml for OpenVINO IR, or in .dot for a picture")
        if not model.results:
            raise ModelError("the model has no outputs")
        model.check_declarations()
        model.refresh_types()
        if path.suffix.lower() == ".onnx":
            write_onnx(model, path)
        elif path.suffix.lower() == ".dot":
            write_dot(model, path)
        else:
            from .ir import write_ir

            write_ir(model, path)


@contextmanager
def _blaming(failure: str, path: Path | None) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{failure}: {str(error).removeprefix(f'{path}: ')}") from error.__cause__
    except OSError as error:
        raise ModelError(f"{failure}: {error.strerror or error}") from error
    except MemoryError as error:
        raise ModelError(f"{failure}: it needs more memory than this process can get") from error


def _opened(source: object) -> IO[bytes]:
    """A stream of our own that can seek."""
    if isinstance(source, Path):
        if hint := wrong_file_hints.mistaken_path(source):
            raise ModelError(hint)
        return source.open("rb") if source.is_file() else io.BytesIO(source.read_bytes())
    return io.BytesIO(_contents(source))


def _contents(source: object) -> bytes:
    """As immutable bytes, since constants may be views of them."""
    if isinstance(source, io.TextIOBase):
        raise ModelError("the file is open in text mode; open it with 'rb'")
    data = source.read() if hasattr(source, "read") else source
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        raise ModelError(
            f"give a path, bytes, a binary stream or an onnx.ModelProto, not a {type(source).__name__}"
        )
    return data.tobytes() if isinstance(data, np.ndarray) else bytes(data)


def _refuse_weights(weights: WeightsSource | None) -> None:
    if weights is not None:
        raise ModelError("`weights` is for OpenVINO IR, and this is not XML; ONNX names its own weights files")


def _read_ir(xml: IO[bytes], path: Path | None, weights: WeightsSource | None) -> Model:
    from .ir import parse_ir, read_ir

    if isinstance(weights, str | os.PathLike):
        with _blaming(f"its weights file {weights}", None), _opened(Path(weights)) as stream:
            weights = stream.read()
    if weights is None and path and path.is_file():
        return read_ir(path)
    return parse_ir(xml.read(), b"" if weights is None else _contents(weights))
