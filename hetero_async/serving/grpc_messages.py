"""The messages of inference over gRPC."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from .. import InputError
from .limits import LARGE_BODY_BYTES, LARGE_JSON_BYTES, MAX_NAME_LENGTH, MAX_RANK, MAX_TENSORS, Limits
from .refusals import too_large
from .request import Declarations, Parameters, Request, RequestedOutput, about_input
from .tensors import DATATYPES, Array, from_bytes, from_values, to_bytes
from .version import Version

_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int_contents"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint_contents"),
    "INT64": "int64_contents",
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    "BYTES": "bytes_contents",
}
_RAW_CONTENTS = service_pb2.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER
_MOST_FIELDS = 4 * MAX_TENSORS
_NO_PARAMETERS = Parameters()


def parsed(kind: Any, data: bytes) -> Any:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InputError(f"the message is not a valid {kind.DESCRIPTOR.name}") from None


def parsed_inference(data: bytes, limits: Limits) -> Any:
    """Parsing can take thirty times a message's size, so a large one is measured first."""
    if len(data) > min(2 * _MOST_FIELDS, limits.max_json_bytes) and _parsed_bytes(data) > limits.max_json_bytes:
        raise too_large("the message, without its raw contents,", limits.max_json_bytes)
    return parsed(service_pb2.ModelInferRequest, data)


def is_large(data: bytes) -> bool:
    """Raw contents are quick to read, as binary tensors are."""
    return len(data) > LARGE_JSON_BYTES and (len(data) > LARGE_BODY_BYTES or _parsed_bytes(data) > LARGE_JSON_BYTES)


def _parsed_bytes(data: bytes) -> int:
    return len(data) - sum(size for number, size in _fields(data) if number == _RAW_CONTENTS)


def _fields(data: bytes) -> Iterator[tuple[int, int]]:
    """The number and size of each field. In an inference request all are of the kind that gives its size."""
    end = 0
    for _ in range(_MOST_FIELDS):
        if end >= len(data):
            return
        key, end = _varint(data, end)
        size, end = _varint(data, end)
        if key & 7 != 2:
            raise InputError("the message is not a valid ModelInferRequest")
        end += size
        yield key >> 3, size
    raise InputError(f"the message has over {_MOST_FIELDS} fields")


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise InputError("the message is not a valid ModelInferRequest")


def plain_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    choices = ((name, value, value.WhichOneof("parameter_choice")) for name, value in parameters.items())
    return {name: getattr(value, choice) for name, value, choice in choices if choice}


def read_request(message: Any, limits: Limits) -> Request:
    try:
        given = message.parameters
        parameters = msgspec.convert(plain_parameters(given), Parameters) if given else _NO_PARAMETERS
        outputs = [
            msgspec.convert({"name": each.name, "parameters": plain_parameters(each.parameters)}, RequestedOutput)
            if each.parameters
            else RequestedOutput(each.name[: MAX_NAME_LENGTH + 1])
            for each in message.outputs
        ]
    except msgspec.ValidationError as error:
        raise InputError(f"cannot read the request: {error}") from None
    declarations, inputs, raw = Declarations(outputs, limits.max_body_bytes), {}, message.raw_input_contents
    if raw and len(raw) != len(message.inputs):
        raise InputError(f"there are {len(message.inputs)} inputs and {len(raw)} raw contents")
    for position, tensor in enumerate(message.inputs):
        name, datatype = tensor.name, tensor.datatype
        dtype = declarations.add(name, datatype, shape := tensor.shape[: MAX_RANK + 1])
        try:
            if raw and tensor.HasField("contents") and tensor.contents.ListFields():
                raise InputError("give either contents or raw_input_contents")
            if raw:
                array = from_bytes(raw[position], dtype, shape)
            elif datatype in _CONTENTS:
                array = from_values(getattr(tensor.contents, _CONTENTS[datatype]), dtype, shape)
            else:
                raise InputError(f"{datatype} travels only in raw_input_contents")
        except InputError as error:
            raise about_input(name, error) from None
        inputs[name] = array
    return Request(message.id, parameters, outputs, inputs)


def write_response(version: Version, request: Request, outputs: list[tuple[RequestedOutput, Array]]) -> Any:
    """Always with raw contents, since Triton's client reads numbers from nowhere else."""
    message = service_pb2.ModelInferResponse(model_name=version.name, model_version=version.number, id=request.id)
    for wanted, array in outputs:
        message.outputs.add(name=wanted.name, datatype=DATATYPES[array.dtype], shape=array.shape)
        message.raw_output_contents.append(to_bytes(array))
    return message
