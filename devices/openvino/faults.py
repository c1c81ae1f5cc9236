"""Operators, types and attributes that OpenVINO accepts and then gets wrong."""

import ml_dtypes
import numpy as np

from hetero_async.graph.control_flow import ConcatOutputDescription, Loop, MultiSubGraphOp, SliceInputDescription
from hetero_async.graph.node import Constant, Node, Value, constant_of
from hetero_async.graph.types import STRING, TensorType

from .operands import CASTS


def fault(node: Node) -> str | None:
    for value in filter(None, (*node.inputs, *node.outputs)):
        if why := _type_fault(node, value):
            return why
    if isinstance(node, MultiSubGraphOp):
        return _loop_fault(node)
    return None


def _type_fault(node: Node, value: Value) -> str | None:
    dtype = value.dtype
    if not isinstance(value.type, TensorType):
        return f"cannot exchange a {value.type}"
    if dtype is None:
        return None if value.node is node else f"the element type of {value.name!r} is unknown"
    if dtype == STRING or dtype.kind == "c":
        return f"cannot exchange {'string' if dtype == STRING else dtype} tensors"
    is_weight = isinstance(value.node, Constant)
    if dtype == np.dtype(np.float64):
        is_narrowed = is_weight and node.op_type in CASTS and node.outputs[0].dtype == np.dtype(np.float32)
        return None if is_narrowed else "would compute float64 in float32"
    if dtype.isbuiltin == 2 and dtype != ml_dtypes.bfloat16 and not is_weight:
        return f"cannot exchange {dtype} tensors"
    return None


def _loop_fault(node: MultiSubGraphOp) -> str | None:
    for walk in (*node.input_descriptions[0], *node.output_descriptions[0]):
        if isinstance(walk, SliceInputDescription | ConcatOutputDescription):
            ends = (walk.start, walk.end) if walk.stride > 0 else (walk.end, walk.start)
            if ends != (0, -1) or abs(walk.stride) != walk.part_size:
                return "it slices only whole axes, without gaps"
    if isinstance(node, Loop) and not node.negative_is_unlimited:
        count = constant_of(node.inputs[0])
        if count is not None and (count < 0).any():
            return "would take a negative trip count for no limit"
    return None
