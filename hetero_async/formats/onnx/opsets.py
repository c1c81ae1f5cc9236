"""Bringing ONNX nodes to a later opset. ONNX's converter is slow to start, so it is asked as seldom as can be."""

from collections.abc import Hashable, Sequence
from functools import lru_cache, partial

import numpy as np
import onnx
from onnx import version_converter

from ...errors import ModelError
from ...graph.build.nodes import constant, make
from ...graph.control_flow import MultiSubGraphOp
from ...graph.infer.nodes import infer_node
from ...graph.model import Model
from ...graph.node import Node, Parameter, Value, constant_of, is_computing, next_serial
from ...graph.protos import Once, find_schema, operator_key, schema_of
from ...graph.transform.editing import inline
from ...graph.transform.lowering import credit
from ...graph.types import TensorType, ValueType, without_shape
from .reader import from_onnx
from .writer import OnnxWriter

_CHANGED_IN = {
    **dict.fromkeys(("Hardmax", "LogSoftmax", "Softmax"), (13,)),
    "BatchNormalization": (14,),
    "DFT": (20,),
    "Dropout": (10,),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Split": (18,),
}
"""The opsets in which an operator took on another meaning even for a node whose attributes are still valid."""


_LAST_SURVEYED = 29
"""The table above covers the opsets up to this one."""


def upgraded(model: Model, opset: int) -> Model:
    """A copy of a lowered model in which each node is valid in `opset` or a later one."""
    return model.rewritten(partial(_upgrade, opset=opset))


def is_outdated(node: Node, opset: int) -> bool:
    if node.domain or node.opset >= opset or node.bodies or not is_computing(node) or not schema_of(node):
        return False
    current = find_schema(node.op_type, opset)
    return current is not None and current.since_version > node.opset


@lru_cache(maxsize=4096)
def _means_the_same(op_type: str, attributes: tuple[str, ...], old: int, new: int) -> bool:
    schema = find_schema(op_type, new)
    return (
        schema is not None
        and schema.since_version <= _LAST_SURVEYED
        and not schema.deprecated
        and set(attributes) <= schema.attributes.keys()
        and not any(old < version <= new for version in _CHANGED_IN.get(op_type, ()))
    )


def _upgrade(node: Node, inputs: Sequence[Value | None], opset: int) -> Sequence[Value] | None:
    if isinstance(node, MultiSubGraphOp):
        owner = node.copy(inputs)
        owner.functions = [upgraded(body, opset) for body in node.bodies]
        return owner.outputs
    if not is_outdated(node, opset):
        return None
    if _means_the_same(node.op_type, tuple(node.attributes), node.opset, opset):
        twin = node.copy(inputs)
        twin.opset = opset
        return twin.outputs
    inputs_end = next_serial()
    given = list(filter(None, inputs))
    outputs = _resize_nearest(*given, opset=opset) if _may_shrink_to_nearest(node) else _convert(node, given, opset)
    for old, new in zip(node.outputs, outputs, strict=False):
        new.type, new.known, new.rt_info = old.type, old.known, old.rt_info.copy()
    credit(node, outputs, inputs_end)
    return outputs


def _may_shrink_to_nearest(node: Node) -> bool:
    if (node.op_type, node.opset, node.attributes.get("mode", "nearest")) != ("Resize", 10, "nearest"):
        return False
    scales = constant_of(node.inputs[1])
    return scales is None or bool((scales < 1).any())


def _resize_nearest(data: Value, scales: Value, *, opset: int) -> list[Value]:
    """Resize-10 rounds up along an axis that shrinks, which the converter overlooks."""
    for bound, rounding in (("Min", "ceil"), ("Max", "floor")):
        data = make(
            "Resize",
            data,
            constant([], np.float32),
            make(bound, scales, constant(1, np.float32), opset=opset),
            opset=opset,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    return [data]


def _convert(node: Node, inputs: Sequence[Value], opset: int) -> list[Value]:
    types = tuple([None if value is None else _rank_only(value.type) for value in node.inputs])
    outputs, made = inline(_converted(operator_key(node), types, opset, Once(node)), inputs)
    for each in made.values():
        infer_node(each, strict=False)
        for value in each.outputs:
            value.names = ()
    return outputs


def _rank_only(value_type: ValueType) -> ValueType:
    """So that a conversion holds for every size."""
    if value_type.shape is None:
        return without_shape(value_type)
    return TensorType(value_type.dtype, [None] * len(value_type.shape))


@lru_cache(maxsize=1024)
def _converted(key: Hashable, types: tuple[ValueType | None, ...], opset: int, example: Once) -> Model:
    node = example.take()
    inputs = [None if each is None else Parameter(each).outputs[0] for each in types]
    alone = node.copy(inputs)
    infer_node(alone, strict=False)
    proto = OnnxWriter({"": node.opset}).write(Model(alone.outputs, list(filter(None, inputs))))
    try:
        return from_onnx(version_converter.convert_version(proto, opset))
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"node {node} cannot be converted from opset {node.opset} to {opset}: {error}") from error
