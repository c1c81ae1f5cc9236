"""Types, attributes and schemas in ONNX's protobuf form."""

import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TypeProto, helper, numpy_helper

from ..errors import ModelError
from .node import Node
from .types import BYTES, UNKNOWN, Array, DType, MapType, OptionalType, SequenceType, TensorType, ValueType

_OTHER_RT_INFO = "hetero_async.rt_info"
_LARGEST_CACHED_ATTRIBUTE = 256


@lru_cache(maxsize=4096)
def find_schema(op_type: str, opset: int, domain: str = "") -> onnx.defs.OpSchema | None:
    if onnx.defs.has(op_type, opset, domain):
        return onnx.defs.get_schema(op_type, opset, domain)
    return None


def onnx_type(node: Node) -> str:
    return "Scan" if node.op_type == "TensorIterator" else node.op_type


def schema_of(node: Node) -> onnx.defs.OpSchema | None:
    return find_schema(onnx_type(node), node.opset, node.domain)


def dtype_from_code(code: int) -> DType:
    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ModelError(f"{code} is not an ONNX element type") from None


def dtype_code(dtype: DType) -> int:
    if dtype == BYTES:
        raise ModelError("ONNX has no element type for bytes; a compiled model's export_model keeps them")
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def array_from_raw(raw_data: Array, tensor: onnx.TensorProto) -> Array:
    """A tensor whose bytes lie outside its protobuf. It is a view of them, unless its elements are packed."""
    dtype, dims = dtype_from_code(tensor.data_type), tuple(tensor.dims)
    if not dtype.hasobject and raw_data.size == math.prod(dims) * dtype.itemsize:
        return raw_data.view(dtype).reshape(dims)
    return numpy_helper.to_array(
        onnx.TensorProto(dims=dims, data_type=tensor.data_type, raw_data=raw_data.tobytes())
    )


def type_from_proto(proto: TypeProto) -> ValueType:
    match proto.WhichOneof("value"):
        case "tensor_type":
            tensor = proto.tensor_type
            dims = [dim.dim_value if dim.HasField("dim_value") else dim.dim_param for dim in tensor.shape.dim]
            dtype = dtype_from_code(tensor.elem_type) if tensor.elem_type else None
            return TensorType(dtype, dims if tensor.HasField("shape") else None)
        case "sequence_type":
            return SequenceType(type_from_proto(proto.sequence_type.elem_type))
        case "optional_type":
            return OptionalType(type_from_proto(proto.optional_type.elem_type))
        case "map_type":
            return MapType(dtype_from_code(proto.map_type.key_type), type_from_proto(proto.map_type.value_type))
    return UNKNOWN


@lru_cache(maxsize=4096)
def type_to_proto(value_type: ValueType) -> TypeProto:
    """The result is shared: copy it into its place."""
    match value_type:
        case SequenceType(element):
            return helper.make_sequence_type_proto(type_to_proto(element))
        case OptionalType(element):
            return helper.make_optional_type_proto(type_to_proto(element))
        case MapType(key, element):
            return helper.make_map_type_proto(dtype_code(key), type_to_proto(element))
    if value_type.dtype is None:
        return TypeProto()
    shape = value_type.shape
    dims = None if shape is None else [dim if isinstance(dim, int | str) else None for dim in shape]
    return helper.make_tensor_type_proto(dtype_code(value_type.dtype), dims)


def attribute_to_proto(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> AttributeProto:
    # A Python value alone does not tell 1 from 1.0, or what an empty list holds.
    declared = attribute_kinds(schema).get(name) if schema else None
    # A forest of trees has lists of millions, which ONNX's helper would examine item by item.
    if declared == AttributeProto.INTS:
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value)
    if declared == AttributeProto.FLOATS:
        return AttributeProto(name=name, type=AttributeProto.FLOATS, floats=value)
    if declared == AttributeProto.STRINGS:
        encoded = {text: _encoded(text) for text in set(value)}
        return AttributeProto(name=name, type=AttributeProto.STRINGS, strings=map(encoded.__getitem__, value))
    if declared == AttributeProto.FLOAT:
        value = float(value)
    elif declared is None and isinstance(value, tuple) and not value:
        declared = AttributeProto.INTS
    return helper.make_attribute(name, _encoded(value), attr_type=declared)


@lru_cache(maxsize=1024)
def attribute_kinds(schema: onnx.defs.OpSchema) -> dict[str, Any]:
    return {name: int(attribute.type) for name, attribute in schema.attributes.items()}  # type: ignore[call-overload]


def _encoded(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_encoded(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    if isinstance(value, np.ndarray):
        return numpy_helper.from_array(value)
    return type_to_proto(value) if isinstance(value, ValueType) else value


def metadata_from_rt_info(rt_info: Mapping[str, Any]) -> dict[str, str]:
    """ONNX's metadata holds only texts, so all other entries go into one, as JSON."""
    texts = {key: value for key, value in rt_info.items() if isinstance(value, str)}
    if others := {key: value for key, value in rt_info.items() if key not in texts}:
        texts[_OTHER_RT_INFO] = json.dumps(others, skipkeys=True, default=_jsonable)
    return texts


def _jsonable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)


def rt_info_of(proto: onnx.ModelProto | onnx.NodeProto | onnx.ValueInfoProto) -> dict[str, Any]:
    texts = {entry.key: entry.value for entry in proto.metadata_props}
    others = dict(json.loads(texts.pop(_OTHER_RT_INFO))) if _OTHER_RT_INFO in texts else {}
    return others | texts


class Once:
    """Passes a node to a cached function without being part of the key, or keeping its graph alive after."""

    __slots__ = ("_held",)

    def __init__(self, node: Node) -> None:
        self._held = [node]

    def take(self) -> Node:
        return self._held.pop()

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


def holds_weights(node: Node) -> bool:
    """Whether its attributes are too large to hash, or for a cache to keep alive."""
    return any(
        (value.size if isinstance(value, np.ndarray) else len(value)) > _LARGEST_CACHED_ATTRIBUTE
        for value in node.attributes.values()
        if isinstance(value, tuple | np.ndarray)
    )


def operator_key(node: Node) -> tuple[Any, ...]:
    """What a node does, its inputs aside, in a form that can key a cache."""
    return node.op_type, node.domain, node.opset, len(node.outputs), attributes_key(node) if node.attributes else ()


def attributes_key(node: Node) -> tuple[Any, ...]:
    """The node's attributes in a form that can key a cache."""
    return tuple([(name, _hashable(value)) for name, value in node.attributes.items()])


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, tuple(value.flat) if value.dtype.hasobject else value.tobytes()
    if isinstance(value, tuple) and value and isinstance(value[0], np.ndarray):
        return tuple(map(_hashable, value))
    return value
