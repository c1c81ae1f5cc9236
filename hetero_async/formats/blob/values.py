"""Values as JSON. A tuple is an array, and whatever JSON lacks is an object with one key, which names its kind."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import get_annotations
from operator import call
from types import SimpleNamespace, UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

import attrs
import numpy as np
from onnx import helper

from ...errors import ModelError
from ...graph import descriptions, types
from ...graph.transform.stateless import StateSlot
from ...graph.types import BYTES, NO_BYTES, STRING, Array, DType, dtype_of
from ...graph.variables import Variable
from ...planning import plan

_Test: TypeAlias = Callable[[Any], bool]

_RECORDS: dict[str, type[Any]] = {
    kind.__name__: kind
    for kind in (
        *(types.Bounds, types.Port, *get_args(types.ValueType), StateSlot, Variable),
        *(*get_args(descriptions.InputDescription), *get_args(descriptions.OutputDescription)),
        *(plan.Batching, plan.Forecast, plan.Leg, plan.Plan, plan.StagePlan),
    )
}
"""The only classes that reading can make. Their names and those of their fields are part of the format."""

_DTYPES = {dtype.name: dtype for dtype in map(helper.tensor_dtype_to_np_dtype, helper.get_all_tensor_dtypes())}
_DTYPES["bytes"] = BYTES
_PLAIN = frozenset((type(None), bool, int, str))


class Encoder:
    def __init__(self, place: Callable[[Array], Sequence[object]]) -> None:
        self._place = place

    def encode(self, value: Any) -> Any:
        if type(value) in _PLAIN:
            return value
        match value:
            case tuple():
                return [self.encode(item) for item in value]
            case np.ndarray() if not value.size and dtype_of(value) == BYTES:
                return {"no_bytes": value.shape}
            case np.ndarray() if value.dtype == STRING:
                return {"items": [value.shape, self.encode(tuple(value.flat))]}
            case np.ndarray() if value.dtype.name in _DTYPES and value.dtype.isnative:
                return {"array": [value.dtype.name, value.shape, *self._place(value)]}
            case np.generic():
                return self.encode(value.item())
            case float():
                return value if math.isfinite(value) else {"float": str(value)}
            case np.dtype():
                return {"dtype": "bytes" if value == BYTES else value.name}
            case bytes():
                return {"bytes": value.hex()}
            case list():
                return {"list": self.encode(tuple(value))}
            case Mapping():
                return {"dict": self.encode(tuple(value.items()))}
        if _RECORDS.get(kind := type(value).__name__) is not type(value):
            raise ModelError(f"{value!r:.60}, a {kind}, is not data that can be stored")
        return {kind: {name: self.encode(getattr(value, name)) for name in attrs.fields_dict(type(value))}}


class Decoder:
    """Damage shows as ModelError or as any of the errors that misshapen data raises."""

    def __init__(self, payloads: Sequence[memoryview]) -> None:
        self._payloads = payloads
        self._arrays: dict[tuple[Any, ...], Array] = {}
        self._spare_bytes = 2 * sum(map(len, payloads))

    def decode(self, data: Any) -> Any:
        if type(data) is list:
            return tuple([item if type(item) in _PLAIN else self.decode(item) for item in data])
        if type(data) is not dict:
            return data
        ((kind, content),) = data.items()
        return self._tagged(kind, content)

    def _tagged(self, kind: str, content: Any) -> Any:
        match kind:
            case "array":
                return self._array(_DTYPES[content[0]], tuple(content[1]), *content[2:])
            case "dict":
                return dict(self.decode(content))
            case "list":
                return list(self.decode(content))
            case "items":
                return _read_only(np.fromiter(self.decode(content[1]), STRING).reshape(content[0]))
            case "no_bytes":
                return _read_only(np.empty(0, NO_BYTES).reshape(content))
            case "dtype":
                return _DTYPES[content]
            case "float":
                return float(content)
            case "bytes":
                return bytes.fromhex(content)
        fields = {name: self.decode(value) for name, value in content.items()}
        check_fields(_RECORDS[kind], fields)
        return _RECORDS[kind](**fields)

    def _array(self, dtype: DType, shape: tuple[int, ...], payload: int, offset: int) -> Array:
        if min((payload, *shape)) < 0:
            raise ModelError("an array has a negative size")
        array = np.frombuffer(self._payloads[payload], dtype, math.prod(shape), offset).reshape(shape)
        if array.flags.aligned:
            return array
        if (key := (dtype, shape, payload, offset)) not in self._arrays:
            self._spare_bytes -= array.nbytes
            if self._spare_bytes < 0:
                raise ModelError("its arrays overlap, and would take far more memory than the file")
            self._arrays[key] = _read_only(array.copy())
        return self._arrays[key]


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


def check_fields(kind: type, fields: Mapping[str, Any]) -> None:
    for name, value in fields.items():
        if not _field_test(kind, name)(value):
            raise ModelError(f"the {name} of a {kind.__name__} cannot be {value!r:.60}")


@cache
def _field_test(kind: type, name: str) -> _Test:
    """Only this field's annotation is resolved: others may name what is imported only for type checkers."""
    for owner in kind.__mro__:
        if (annotation := get_annotations(owner).get(name)) is not None:
            alone = SimpleNamespace(__annotations__={name: annotation})
            return _test_for(get_type_hints(alone, vars(sys.modules[owner.__module__]))[name])
    raise ModelError(f"a {kind.__name__} has no {name}")


def _test_for(annotation: Any) -> _Test:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if hasattr(kind, "__value__"):  # an alias made by `type`, as NDArray is from NumPy 2.5 on
        return _test_for(kind.__value__)
    if kind not in (Union, UnionType, tuple, list, Sequence, Mapping, dict):
        classes = object if kind is Any else (int, float) if kind is float else kind
        return lambda value: isinstance(value, classes)
    tests = [_test_for(each) for each in arguments if each is not ...]
    if kind in (Union, UnionType):
        return lambda value: any(test(value) for test in tests)
    if kind in (Mapping, dict):
        return lambda value: isinstance(value, dict) and all(tests[0](k) and tests[1](v) for k, v in value.items())
    if kind is tuple and arguments[-1] is not ...:
        return lambda value: type(value) is tuple and len(value) == len(tests) and all(map(call, tests, value))
    return lambda value: isinstance(value, kind) and all(map(tests[0], value))
