"""Output types of one ONNX node, as `onnx` infers them. Graphs repeat themselves, so answers are cached."""

import math
import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ...errors import ModelError
from ..limits import MAX_RANK
from ..moving_bytes import check_moves_bytes
from ..node import OPSET, Node, Value
from ..protos import (
    Once,
    attribute_to_proto,
    holds_weights,
    operator_key,
    schema_of,
    type_from_proto,
    type_to_proto,
)
from ..sizes.in_types import contents_of
from ..traits import traits_of
from ..types import BYTES, STRING, UNKNOWN, TensorType, ValueType, holds_bytes, shared, swapped, without_shape

_TAKE_A_SHAPE = ("ConstantOfShape", "Expand", "Reshape")
_IDLE_PREFIXES = dict.fromkeys(("TreeEnsembleClassifier", "TreeEnsembleRegressor"), ("nodes_", "class_", "target_"))
"""Of attributes that can be huge, and have no bearing on types."""

_Operand = tuple[ValueType, tuple[Any, ...] | None] | None
"""An input's type and, if they matter and are known, its contents."""


def infer_from_schema(node: Node, *, shapes: bool = True) -> Sequence[ValueType]:
    """With `shapes` off, only element types are inferred and checked."""
    sizing = traits_of(node).sizing if shapes else ()
    if sizing or not shapes:
        operands = tuple([_operand(value, shapes, i in sizing) for i, value in enumerate(node.inputs)])
    else:
        operands = tuple([None if value is None else (value.type, None) for value in node.inputs])
    if node.attributes and holds_weights(node):
        return _answer(node, operands)
    return _cached_answer(operator_key(node), operands, Once(node))


def _operand(value: Value | None, shapes: bool, decides_size: bool) -> _Operand:
    if value is None:
        return None
    if decides_size and value.shape and isinstance(value.shape[0], int) and value.shape[0] > 2 * MAX_RANK:
        return TensorType(value.dtype, [None] * len(value.shape)), None  # ONNX would make a shape of that rank
    known = contents_of(value) if decides_size else None
    contents = None if known is None else tuple(known.ravel().tolist())
    return value.type if shapes else without_shape(value.type), contents


@lru_cache(maxsize=8192)
def _cached_answer(key: Hashable, operands: tuple[_Operand, ...], example: Once) -> tuple[ValueType, ...]:
    return _answer(example.take(), operands)


def _answer(node: Node, operands: tuple[_Operand, ...]) -> tuple[ValueType, ...]:
    if any(operand and holds_bytes(operand[0]) for operand in operands):
        check_moves_bytes(node)
        as_strings = tuple(each and (swapped(each[0], BYTES, STRING), each[1]) for each in operands)
        return tuple(shared(swapped(each, STRING, BYTES)) for each in _answer(node, as_strings))
    try:
        model = _one_node_model(node, operands)
        inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True)
        found = {info.name: type_from_proto(info.type) for info in inferred.graph.value_info}
        types = [_without_invented_names(found.get(f"output{i}", UNKNOWN)) for i in range(len(node.outputs))]
        if node.qualified_type == "Reshape" and operands[0]:
            _check_same_count(operands[0][0], types[0])
    except (
        onnx.shape_inference.InferenceError,
        onnx.checker.ValidationError,
        TypeError,
        ValueError,
    ) as error:
        given = ", ".join(str(value.type) if value else "none" for value in node.inputs)
        raise ModelError(f"node {node} cannot take ({given}): {_plain(error)}") from error
    return tuple(map(shared, types))


def _plain(error: Exception) -> str:
    return re.sub(r"\[\w+Error\] |\(op_type:\w+\): |Inference error\(s\): ", "", str(error)).strip()


def _check_same_count(before: ValueType, after: ValueType) -> None:
    """ONNX takes a Reshape's target on trust."""
    if before.is_static and after.is_static and math.prod(before.shape) != math.prod(after.shape):  # type: ignore[arg-type]
        raise ValueError(f"it would become {after}, which has another number of elements")


def _one_node_model(node: Node, operands: Sequence[_Operand]) -> onnx.ModelProto:
    opsets = {"": OPSET, node.domain: node.opset}
    if node.op_type in _TAKE_A_SHAPE:
        opsets[""] = max(opsets[""], OPSET)  # they mean the same in every opset, but newer ones infer more
    model = onnx.ModelProto(ir_version=onnx.IR_VERSION)
    model.opset_import.extend(helper.make_opsetid(*opset) for opset in opsets.items())
    graph = model.graph
    names = [f"input{index}" if operand else "" for index, operand in enumerate(operands)]
    for name, (value_type, contents) in zip(filter(None, names), filter(None, operands), strict=True):
        if contents is not None and all(isinstance(item, int | float) for item in contents):
            array = np.array(contents, value_type.dtype).reshape(value_type.shape)  # type: ignore[arg-type]
            graph.initializer.append(numpy_helper.from_array(array, name))
        elif contents is not None and node.op_type in _TAKE_A_SHAPE:
            # ONNX takes partly known sizes only from a Shape node.
            dims = [dim if isinstance(dim, int | str) else None for dim in contents]
            graph.input.append(helper.make_tensor_value_info(f"{name}_shaped", onnx.TensorProto.FLOAT, dims))
            graph.node.add(op_type="Shape", input=[f"{name}_shaped"], output=[name])
        else:
            graph.input.add(name=name, type=type_to_proto(value_type))
    graph.node.add(
        op_type=node.op_type,
        domain=node.domain,
        input=names,
        output=[f"output{index}" for index in range(len(node.outputs))],
        attribute=_attributes(node),
    )
    return model


def _attributes(node: Node) -> list[onnx.AttributeProto]:
    schema = schema_of(node)
    idle = _IDLE_PREFIXES.get(node.op_type, ())
    attributes = [
        attribute_to_proto(*item, schema) for item in node.attributes.items() if not item[0].startswith(idle)
    ]
    if schema and not schema.has_type_and_shape_inference_function:  # ONNX expands its body, without defaults
        defaults = (each.default_value for name, each in schema.attributes.items() if name not in node.attributes)
        attributes += (default for default in defaults if default.name)
    return attributes


def _without_invented_names(value_type: ValueType) -> ValueType:
    if not isinstance(value_type, TensorType):
        return without_shape(value_type)
    if value_type.shape is None:
        return value_type
    return TensorType(value_type.dtype, [None if str(d).startswith("unk__") else d for d in value_type.shape])
