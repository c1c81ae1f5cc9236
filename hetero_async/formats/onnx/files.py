"""ONNX files, with their external data."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, EncodeError, Message
from onnx import TensorProto, numpy_helper

from ...errors import ModelError
from ...graph.dtypes import is_plain
from ...graph.limits import MAX_OVERLAP
from ...graph.model import Model
from ...graph.protos import array_from_raw, dtype_from_code, type_to_proto
from ...graph.transform.defaults import defaults_of
from ...graph.types import Array, Bounds, TensorType, parse_shape
from ...memory import copied_to_room, read_to_room
from ..files import companion, replacing
from .conversion import to_onnx
from .reader import from_onnx
from .wire import parse_model
from .writer import INLINE_BYTES

_SINGLE_FILE_BYTES = 1 << 30
"""Heavier models are saved with external data, well before protobuf's limit of 2 GiB."""
_PAGE_BYTES = 4096
_BOUNDS = "hetero_async.bounds"
"""In an input's metadata, as in "?,1..8". ONNX has no bounded sizes, and a model may be wrong beyond them."""

_INVALID = (
    *(ArithmeticError, LookupError, RuntimeError, TypeError, ValueError),
    *(onnx.checker.ValidationError, onnx.shape_inference.InferenceError, onnx.version_converter.ConvertError),
)


def read_onnx(source: Path | IO[bytes] | onnx.ModelProto, path: Path | None = None) -> Model:
    """`path` says where a stream comes from: external data is looked for beside it."""
    if isinstance(source, Path):
        with source.open("rb") as stream:
            return read_onnx(stream, source)
    try:
        proto, raw_data = (source, {}) if isinstance(source, onnx.ModelProto) else parse_model(source)
        if not proto.graph.output:
            raise ModelError("it has no outputs" if proto.HasField("graph") else "it holds no ONNX graph")
        return _with_bounds(from_onnx(proto, _Tensors(path).read, raw_data))
    except DecodeError as error:
        raise ModelError("it is not an ONNX model, or it is cut short") from error
    except _INVALID as error:
        raise ModelError(f"it is not a valid ONNX model: {error}") from error


def _with_bounds(model: Model) -> Model:
    for value in model.inputs:
        bounds = parse_shape(value.rt_info.pop(_BOUNDS, None))
        if bounds and value.shape and len(bounds) == len(value.shape):
            dims = [bound if dim is None else dim for dim, bound in zip(value.shape, bounds, strict=True)]
            value.type = TensorType(value.dtype, dims)
    return model


def outline_of(path: Path) -> tuple[list[str], set[str]]:
    """The names of a model's inputs, and of the files that hold its external data."""
    with path.open("rb") as stream:
        proto, _ = parse_model(stream, with_data=False)
    entries = (entry for tensor in _tensors_in(proto) for entry in tensor.external_data)
    return [each.name for each in proto.graph.input], {each.value for each in entries if each.key == "location"}


def _tensors_in(message: Any) -> Iterator[TensorProto]:
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and field.message_type.name != "ValueInfoProto":
            for each in [value] if isinstance(value, Message) else value:
                yield from _tensors_in(each)


class _Tensors:
    """Reads one model's tensors, wherever they lie. Those that share external bytes share an array."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._files: dict[str, Path] = {}
        self._spans: dict[tuple[Path, int, int], Array] = {}
        self._bytes_read: Counter[Path] = Counter()

    def read(self, tensor: TensorProto) -> Array:
        if tensor.data_location != TensorProto.EXTERNAL:
            array = numpy_helper.to_array(tensor)
            return copied_to_room(array) if array.nbytes > INLINE_BYTES and not array.dtype.hasobject else array
        dtype = dtype_from_code(tensor.data_type)
        length = math.prod(tensor.dims) * dtype.itemsize if is_plain(dtype) else None  # others may be packed
        return array_from_raw(self._external(tensor, length), tensor)

    def _external(self, tensor: TensorProto, length: int | None) -> Array:
        if self._model_path is None:
            raise ModelError(f"tensor {tensor.name!r} is in an external file, so give the model by its path")
        where = {entry.key: entry.value for entry in tensor.external_data}
        name, offset = where.get("location", ""), int(where.get("offset", 0))
        if name not in self._files:
            self._files[name] = companion(self._model_path, name)
        path = self._files[name]
        size = path.stat().st_size
        length = int(where.get("length", size - offset)) if length is None else length
        if not 0 <= offset <= offset + length <= size:
            raise ModelError(f"its weights file {name!r} ends before tensor {tensor.name!r} does")
        if (span := (path, offset, length)) not in self._spans:
            self._bytes_read[path] += length
            if self._bytes_read[path] > MAX_OVERLAP * size:
                raise ModelError(f"its tensors overlap to more than {MAX_OVERLAP} times the size of {name!r}")
            self._spans[span] = read_to_room(path, offset, length)
        return self._spans[span]


def write_onnx(model: Model, path: Path) -> None:
    """A model too heavy for one file gets its weights in `<path>.data`."""
    if variables := [variable.variable_id for variable in model.variables]:
        raise ModelError(f"ONNX has no variables, and the model has {variables}; save it as .xml")
    weights: dict[str, Array] = {}
    proto = to_onnx(model, weights=weights)
    for info, value in zip(proto.graph.input, model.inputs, strict=True):
        bounds = [str(dim) if isinstance(dim, Bounds) else "?" for dim in value.shape or ()]
        if set(bounds) - {"?"}:
            info.metadata_props.add(key=_BOUNDS, value=",".join(bounds))
    written = {tensor.name for tensor in proto.graph.initializer}
    for port in defaults_of(model):
        if port.name in written:
            proto.graph.input.add(name=port.name, type=type_to_proto(port.type))
    is_heavy = model.get_graph_size() > _SINGLE_FILE_BYTES
    with replacing(path) as model_file:
        if is_heavy:
            _write_external_data(proto, weights, path.with_name(f"{path.name}.data"))
        else:
            for tensor in proto.graph.initializer:
                if tensor.name in weights:
                    tensor.ClearField("external_data")
                    tensor.ClearField("data_location")
                    tensor.raw_data = weights[tensor.name].tobytes()
        try:
            model_file.write(proto.SerializeToString())
        except EncodeError as error:
            raise ModelError("what cannot go into external data is beyond ONNX's limit of 2 GiB") from error


def _write_external_data(proto: onnx.ModelProto, weights: dict[str, Array], path: Path) -> None:
    with replacing(path) as file:
        for tensor in proto.graph.initializer:
            data = np.ascontiguousarray(weights[tensor.name]).data if tensor.name in weights else tensor.raw_data
            if (length := memoryview(data).nbytes) <= INLINE_BYTES:
                continue
            file.write(bytes(-file.tell() % _PAGE_BYTES))  # runtimes map aligned data, and copy the rest
            tensor.ClearField("raw_data")
            tensor.ClearField("external_data")
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": path.name, "offset": file.tell(), "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(data)
