"""The table from IR operators to functions that build their meaning in ONNX nodes.

A function's signature is the operator's schema. Its positional parameters are the inputs. Its keyword-only
parameters are the attributes, parsed according to their annotations, with OpenVINO's defaults. A `Literal` lists
the values that ONNX can express.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from attrs import frozen

from ...errors import ModelError
from ..node import Value
from ..types import ELEMENT_TYPES, DType

NEWEST_OPSET = 17
"""A later opset may give a known name a new meaning, so its operators are not lowered."""

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]

_FAMILIES = (
    "convolution",
    "detection",
    "elementwise",
    "indexing",
    "linear",
    "normalization",
    "pooling",
    "quantization",
    "rearranging",
    "recurrent",
    "reduction",
    "resampling",
    "shapes",
    "signal",
)
_Function = TypeVar("_Function", bound=Callable[..., Value | Sequence[Value]])


class Inexpressible(Exception):
    """The node may well be valid, but ONNX has no way to say what it means."""


@frozen
class Lowering:
    function: Callable[..., Value | Sequence[Value]]
    signature: inspect.Signature

    def __call__(self, inputs: Sequence[Value | None], attributes: Mapping[str, str]) -> Sequence[Value]:
        arguments = {}
        for spelling, text in attributes.items():
            parameter = self.signature.parameters.get(spelling.replace("-", "_").replace(".", "_"))
            if parameter and parameter.kind is parameter.KEYWORD_ONLY:  # OpenVINO ignores the others too
                try:
                    arguments[parameter.name] = _parse(text.strip(), parameter.annotation)
                except (KeyError, ValueError):
                    raise ModelError(f"{spelling}={text!r} is not allowed") from None
        try:
            self.signature.bind(*inputs, **arguments)
        except TypeError as error:
            raise ModelError(f"its inputs and attributes do not fit the operator: {error}") from None
        outputs = self.function(*inputs, **arguments)
        return [outputs] if isinstance(outputs, Value) else outputs


_LOWERINGS: dict[str, dict[int, Lowering]] = {}


def lowers(*op_types: str, since: int = 1) -> Callable[[_Function], _Function]:
    """Registers what these operators mean from opset `since` on, until a later entry takes over."""

    def register(function: _Function) -> _Function:
        for op_type in op_types:
            _LOWERINGS.setdefault(op_type, {})[since] = Lowering(function, inspect.signature(function))
        return function

    return register


@cache
def table() -> Mapping[str, Mapping[int, Lowering]]:
    """For each operator, its lowerings by the opset in which they start."""
    for family in _FAMILIES:
        import_module(f".{family}", __package__)
    return _LOWERINGS


def find_lowering(op_type: str, opset: int) -> Lowering | None:
    versions = table().get(op_type, {})
    since = max((since for since in versions if since <= opset <= NEWEST_OPSET), default=None)
    return None if since is None else versions[since]


def _parse(text: str, annotation: Any) -> Any:
    if annotation is bool:
        return {"true": True, "1": True, "false": False, "0": False}[text.lower()]
    if annotation == DType:
        if text.lower() not in ELEMENT_TYPES:
            raise Inexpressible(f"ONNX has no element type {text}")
        return ELEMENT_TYPES[text.lower()]
    if get_origin(annotation) is Literal:
        if text.lower() not in get_args(annotation):
            raise Inexpressible(f"ONNX has nothing like {text}")
        return text.lower()
    if get_origin(annotation) is tuple:
        return tuple(_parse(item.strip(), get_args(annotation)[0]) for item in text.split(",") if item.strip())
    return annotation(text)
