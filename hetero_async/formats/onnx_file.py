"""ONNX files, with their external data."""

import math
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from ..errors import ModelError
from ..graph.from_onnx import from_onnx
from ..graph.model import Model
from ..graph.protos import dtype_from_code
from ..graph.to_onnx import to_onnx
from ..graph.types import Array
from ..graph.wire import parse_model
from .files import companion, replacing

_SINGLE_FILE_BYTES = 1 << 30
"""Heavier models are saved with external data, well before protobuf's limit of 2 GiB."""


def read_onnx(source: Path | IO[bytes] | onnx.ModelProto, path: Path | None = None) -> Model:
    """`path` says where a stream comes from: external data is looked for beside it."""
    if isinstance(source, Path):
        with source.open("rb") as stream:
            return read_onnx(stream, source)
    try:
        proto, raw_data = (source, {}) if isinstance(source, onnx.ModelProto) else parse_model(source)
        if not proto.graph.output:
            raise ModelError("it has no outputs" if proto.HasField("graph") else "it holds no ONNX graph")
        locate = cache(partial(companion, path)) if path else None
        return from_onnx(proto, partial(_read_tensor, locate=locate), raw_data)
    except DecodeError as error:
        raise ModelError("it is not an ONNX model, or it is cut short") from error
    except (LookupError, RuntimeError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ModelError(f"it is not a valid ONNX model: {error}") from error


def _read_tensor(tensor: TensorProto, locate: Callable[[str], Path] | None) -> Array:
    if tensor.data_location != TensorProto.EXTERNAL:
        return numpy_helper.to_array(tensor)
    if locate is None:
        raise ModelError(f"tensor {tensor.name!r} is in an external file, so the model must be given by its path")
    where = {entry.key: entry.value for entry in tensor.external_data}
    path, offset = locate(where.get("location", "")), int(where.get("offset", 0))
    dtype, count = dtype_from_code(tensor.data_type), math.prod(tensor.dims)
    is_plain = dtype.isbuiltin == 1 and not dtype.hasobject
    available = path.stat().st_size - offset
    length = count * dtype.itemsize if is_plain else int(where.get("length", available))
    if not 0 <= length <= available:
        raise ModelError(f"its weights file {where['location']!r} ends before tensor {tensor.name!r} does")
    data = np.fromfile(path, np.uint8, length, offset=offset)
    if is_plain:
        return data.view(dtype).reshape(tuple(tensor.dims))
    return numpy_helper.to_array(TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes()))


def write_onnx(model: Model, path: Path) -> None:
    """A model too heavy for one file gets its weights in `<path>.data`."""
    weights: dict[str, Array] = {}
    proto = to_onnx(model, weights=weights)
    held_out = [tensor for tensor in proto.graph.initializer if tensor.name in weights]
    for tensor in held_out:
        tensor.ClearField("external_data")
    with replacing(path) as model_file:
        if sum(array.nbytes for array in weights.values()) <= _SINGLE_FILE_BYTES:
            for tensor in held_out:
                tensor.ClearField("data_location")
                tensor.raw_data = weights[tensor.name].tobytes()
        else:
            data_path = path.with_name(f"{path.name}.data")
            with replacing(data_path) as data_file:
                for tensor in held_out:
                    array = np.ascontiguousarray(weights[tensor.name])
                    where = {"location": data_path.name, "offset": data_file.tell(), "length": array.nbytes}
                    for key, value in where.items():
                        tensor.external_data.add(key=key, value=str(value))
                    data_file.write(array.data)
        model_file.write(proto.SerializeToString())
