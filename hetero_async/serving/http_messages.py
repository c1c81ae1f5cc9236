"""The bodies of inference over HTTP: JSON, followed by any binary tensors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Raw, Struct

from .. import InputError
from .json_tensors import from_json, to_json
from .limits import Limits
from .refusals import too_large
from .request import Count, Declarations, Name, Parameters, Request, RequestedOutput, about_input
from .signature import Signature
from .tensors import DATATYPES, Array, DType, from_bytes, to_bytes
from .version import Version

_Message = TypeVar("_Message")
_Declared: TypeAlias = tuple[str, DType, tuple[int, ...], int | None, Raw]
"""An input's name, type and shape, and the size of its binary data or else its JSON data."""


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
_REMEMBERED_BYTES = 1024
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
    # A client of binary tensors mostly sends the same JSON again and again.
    declared = _recently_declared if end < len(body) and end <= _REMEMBERED_BYTES else _declared
    id, parameters, outputs, tensors = declared(body[:end], limits.max_body_bytes)
    inputs = {}
    for name, dtype, shape, size, data in tensors:
        try:
            if size is None:
                inputs[name] = from_json(data, dtype, shape)
            else:
                inputs[name] = from_bytes(view[end : (end := end + size)], dtype, shape)
        except (InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise about_input(name, error) from None
    if end != len(body):
        raise InputError(f"the inputs declare {end - json_length} binary bytes, given {len(body) - json_length}")
    return Request(id, parameters, outputs, inputs)


def _declared(
    text: bytes, most_elements: int
) -> tuple[str, Parameters, Sequence[RequestedOutput], Sequence[_Declared]]:
    message, tensors = parsed(_REQUEST, text), list[_Declared]()
    declarations = Declarations(message.outputs or (), most_elements)
    for tensor in message.inputs:
        size = None if tensor.parameters is None else tensor.parameters.binary_data_size
        dtype = declarations.add(tensor.name, tensor.datatype, tensor.shape)
        if (size is None) != bool(tensor.data):
            raise about_input(tensor.name, "give either data or the parameter binary_data_size")
        tensors.append((tensor.name, dtype, tensor.shape, size, tensor.data))
    return message.id or "", message.parameters or _NO_PARAMETERS, message.outputs or (), tensors


_recently_declared = lru_cache(maxsize=1024)(_declared)


def read_bare_request(body: bytes, signature: Signature) -> Request:
    """The body is the model's one input, with no JSON."""
    return Request("", Parameters(binary_data_output=True), (), dict([signature.bare_input(body)]))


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
