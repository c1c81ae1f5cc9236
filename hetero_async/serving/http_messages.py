"""The bodies of inference over HTTP: JSON, followed by any binary tensors."""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from .. import InputError
from .json_tensors import from_json, to_json
from .limits import Limits
from .refusals import too_large
from .request import Count, Name, Parameters, Request, RequestedOutput, about_input
from .signature import Signature
from .tensors import DATATYPES, Array, from_bytes, to_bytes
from .version import Version

_Message = TypeVar("_Message")


class _InputParameters(Struct, frozen=True, gc=False):
    binary_data_size: Count | None = None


class _Input(Struct, gc=False):
    name: Name
    shape: tuple[int, ...]
    datatype: str
    parameters: _InputParameters | None = None
    data: Raw = Raw()


class _Request(Struct, gc=False):
    inputs: tuple[_Input, ...]
    outputs: tuple[RequestedOutput, ...] | None = None
    id: Name | None = None
    parameters: Parameters | None = None


_REQUEST = msgspec.json.Decoder(_Request)
_NO_PARAMETERS = Parameters()
encode = msgspec.json.Encoder().encode


def parsed(decoder: msgspec.json.Decoder[_Message], text: bytes | memoryview) -> _Message:
    if text[:3] == b"\xef\xbb\xbf":  # some editors begin a file with a byte order mark
        text = text[3:]
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"cannot read the request: {error}") from None
    except RecursionError:
        raise InputError("cannot read the request: its JSON is nested too deeply") from None


def read_request(body: bytes, json_length: int, limits: Limits) -> Request:
    if json_length > len(body):
        raise InputError(f"Inference-Header-Content-Length is {json_length}, in a body of {len(body)} bytes")
    if json_length > limits.max_json_bytes:
        raise too_large("the JSON, which leaves out binary tensors,", limits.max_json_bytes)
    view, end = memoryview(body), json_length
    message = parsed(_REQUEST, view[:end])
    request = Request(message.id or "", message.parameters or _NO_PARAMETERS, message.outputs or ())
    for tensor in message.inputs:
        size = None if tensor.parameters is None else tensor.parameters.binary_data_size
        try:
            dtype = request.declare(tensor.name, tensor.datatype, tensor.shape, limits.max_body_bytes)
            if (size is None) != bool(tensor.data):
                raise InputError("give either data or the parameter binary_data_size")
            if size is None:
                array = from_json(tensor.data, dtype, tensor.shape)
            else:
                array = from_bytes(view[end : (end := end + size)], dtype, tensor.shape)
        except (InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise about_input(tensor.name, error) from None
        request.inputs[tensor.name] = array
    if end != len(body):
        raise InputError(f"the inputs declare {end - json_length} binary bytes, given {len(body) - json_length}")
    return request


def read_bare_request(body: bytes, signature: Signature) -> Request:
    """The body is the model's one input, with no JSON."""
    request = Request("", Parameters(binary_data_output=True), ())
    name, array = signature.bare_input(body)
    request.inputs[name] = array
    return request


def write_response(
    version: Version, request: Request, outputs: list[tuple[RequestedOutput, Array]]
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON if binary tensors follow."""
    tensors, parts = [], [b""]
    for wanted, array in outputs:
        tensor: dict[str, Any] = {"name": wanted.name, "datatype": DATATYPES[array.dtype], "shape": array.shape}
        binary = wanted.parameters.binary_data
        if request.parameters.binary_data_output if binary is None else binary:
            parts.append(data := to_bytes(array))
            tensor["parameters"] = {"binary_data_size": len(data)}
        else:
            tensor["data"] = to_json(array)
        tensors.append(tensor)
    message = {"model_name": version.name, "model_version": version.number, "outputs": tensors}
    if request.id:
        message["id"] = request.id
    parts[0] = text = encode(message)
    return (b"".join(parts), len(text)) if len(parts) > 1 else (text, None)
