"""Parsing an ONNX model without passing its weights through the protobuf.

Parsing a whole file holds each weight three times: in the file's bytes, in the message, and in its array. Here
the large ones are read straight into their arrays, and the protobuf library parses all the rest.
"""

import io
from collections.abc import Iterator
from typing import IO

import onnx
from google.protobuf.message import DecodeError

from ...graph.types import Array
from ...memory import room

_LARGE_BYTES = 4096
_CHUNK_BYTES = 1 << 20
"""The library holds the GIL while it parses, so it is given about this much at a time."""
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def parse_model(stream: IO[bytes], *, with_data: bool = True) -> tuple[onnx.ModelProto, dict[str, Array]]:
    """The model, and by name the `raw_data` that is left out of its main graph's initializers."""
    model, raw_data = onnx.ModelProto(), {}
    end = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    for graph_size in _large_fields(stream, end, model, onnx.ModelProto.GRAPH_FIELD_NUMBER):
        for tensor_size in _large_fields(stream, graph_size, model.graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor, data = model.graph.initializer.add(), None
            for data_size in _large_fields(stream, tensor_size, tensor, onnx.TensorProto.RAW_DATA_FIELD_NUMBER):
                if not with_data:
                    continue
                data = room(data_size, huge_pages=False)  # a virtual machine can be slow to supply those
                if stream.readinto(data.data) != data_size:  # type: ignore[attr-defined]
                    raise DecodeError("the data is cut short")
            if data is not None:
                raw_data[tensor.name] = data
    return model, raw_data


def _large_fields(
    stream: IO[bytes], size: int, message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, number: int
) -> Iterator[int]:
    """Parse `size` bytes into `message`, but stop before each large field of that number for the caller to read."""
    unparsed = position = stream.tell()
    end = position + size

    def parse_until(stop: int) -> None:
        stream.seek(unparsed)
        message.MergeFromString(stream.read(stop - unparsed))

    while position < end:
        field, wire_type = divmod(_varint(stream), 8)
        if not field or wire_type not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise DecodeError(f"byte {position} does not start a field")
        length = _FIXED_SIZES.get(wire_type) or _varint(stream) * (wire_type == _DELIMITED)
        start = stream.tell()
        if start + length > end:
            raise DecodeError("a field is cut short")
        if field == number and length > _LARGE_BYTES:
            parse_until(position)
            stream.seek(start)
            yield length
            unparsed = start + length
        elif start + length - unparsed > _CHUNK_BYTES:
            parse_until(start + length)
            unparsed = start + length
        position = stream.seek(start + length)
    parse_until(end)


def _varint(stream: IO[bytes]) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError("a number is cut short or too long")
