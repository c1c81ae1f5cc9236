"""Putting together again what converters take apart, in the forms that runtimes have one kernel for.

Each function looks at the ONNX node that made an operand. If something else reads that node too, it is computed
twice, so only cheap nodes are absorbed.
"""

import numpy as np

from ..node import Node, Value, constant_of
from ..transform.matching import producer
from ..types import DType
from .terms import cast, dtype, op, reshape, unwidened

_DECOMPRESSING = {"Add": 2, "Mul": 2, "Sub": 2, "Gather": 1, "Reshape": 1, "Transpose": 1}
"""The operators that unpack quantised weights, and how many of their inputs hold those."""

_LONGEST_DECOMPRESSION = 6


def _producer(x: Value, op_type: str) -> Node | None:
    """A pinned node has to stay a node of its own."""
    return None if x.index or x.node.affinity else producer(x, op_type)


def _as_row(weight: Value, x: Value) -> Value | None:
    """A constant with one number for each place on the last axis of `x`, as a vector. It stays compressed."""
    array = constant_of(stored := unwidened(weight))
    if array is None or not x.shape or not 0 < array.ndim <= len(x.shape):
        return None
    is_row = array.size == array.shape[-1] == x.shape[-1]
    return cast(reshape(stored, array.size), dtype(weight)) if is_row else None


def _bare_layer_norm(x: Value) -> Node | None:
    norm = _producer(x, "LayerNormalization")
    return norm if norm and len(norm.inputs) == 2 and norm.attributes.get("axis", -1) == -1 else None


def multiply(a: Value, b: Value) -> Value:
    for x, factor in ((a, b), (b, a)):
        norm = _bare_layer_norm(x)
        is_unscaled = norm and (scale := constant_of(norm.inputs[1])) is not None and np.all(scale == 1)
        if norm and is_unscaled and (row := _as_row(factor, x)):
            return op("LayerNormalization", norm.inputs[0], row, **norm.attributes)
        # An RMS norm is recognised as a quotient that is then scaled by a vector.
        if reciprocal := _producer(factor, "Reciprocal"):
            return op("Div", x, reciprocal.inputs[0])
        if _producer(x, "Div") and (row := _as_row(factor, x)):
            return op("Mul", x, row)
    return op("Mul", a, b)


def add(a: Value, b: Value) -> Value:
    for x, term in ((a, b), (b, a)):
        if (norm := _bare_layer_norm(x)) and (row := _as_row(term, x)):
            return op("LayerNormalization", *norm.inputs, row, **norm.attributes)
        if _producer(x, "MatMul") and (row := _as_row(term, x)):
            return op("Add", x, row)  # only a vector is taken for a bias
    return op("Add", a, b)


def decompressed(x: Value, to: DType, steps: int = _LONGEST_DECOMPRESSION) -> Value | None:
    """Weights that the file unpacks in half precision, unpacked in a wider type. None for any other value.

    OpenVINO does the same. ONNX Runtime folds no arithmetic on halves, and would unpack them in every call.
    """
    node = x.node
    if constant_of(x) is not None:
        return cast(x, to)
    if _producer(x, "Cast") and (stored := node.inputs[0]) and constant_of(stored) is not None:
        is_round_trip = steps == _LONGEST_DECOMPRESSION  # through halves and straight back, which is meant to round
        return None if is_round_trip else cast(stored, to)
    if not (steps and (count := _DECOMPRESSING.get(node.op_type)) and _producer(x, node.op_type)):
        return None
    weights = [each and decompressed(each, to, steps - 1) for each in node.inputs[:count]]
    return op(node.op_type, *weights, *node.inputs[count:], **node.attributes) if all(weights) else None
