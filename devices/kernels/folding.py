"""Passes that do at compile time what need not be done in each call."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from hetero_async.plugin import Array, TensorType, dtype_code, is_random, smallest_shape

from .graph import USER, Edge, Graph, Op

Evaluator: TypeAlias = Callable[[Op, Sequence[Array | None]], Any]
"""Runs one op on the host, as a kernel would."""

GROWTH = 4
"""Folding may make a graph's constants this many times larger, which lets int8 weights become float32..."""
ALLOWANCE = 16 << 20
"""...and this many bytes more."""


def is_repeatable(op: Op) -> bool:
    """Whether the op is sure to end, and to give the same outputs for the same inputs."""
    return not op.bodies and op.domain != USER and not (op.node and is_random(op.node))


def drop_identity(op: Op) -> list[Op] | None:
    x = op.input(0)
    if x is None or op.domain:
        return None
    match op.op_type:
        case "Dropout":
            training = op.constant(2)
            is_off = op.input(2) is None or (training is not None and not training.any())
            is_identity = is_off and not any(mask.uses for mask in op.outputs[1:])
        case "Cast":
            is_identity = x.dtype is not None and dtype_code(x.dtype) == op.attributes.get("to")
        case "Concat" | "Max" | "Mean" | "Min" | "Sum":
            is_identity = len(op.inputs) == 1
        case _:
            is_identity = op.op_type == "Identity"
    if not is_identity:
        return None
    op.outputs[0].replacement = x
    return []


def fold_constants(graph: Graph, evaluate: Evaluator) -> None:
    """An op whose outputs would pass the limit, or that fails, is left for each call to run."""
    constants = {
        edge: edge.constant for op in graph.ops for edge in op.inputs if edge and edge.constant is not None
    }
    room = (GROWTH - 1) * sum(array.nbytes for array in constants.values()) + ALLOWANCE
    inputs = set(graph.inputs)

    def fold(op: Op) -> list[Op] | None:
        nonlocal room
        given = [edge for edge in op.inputs if edge]
        if any(edge.constant is None for edge in given) or not is_repeatable(op):
            return None
        spent = [edge for edge, reads in Counter(given).items() if edge.uses == reads]
        available = room + sum(_declared_bytes(edge) for edge in spent)
        if sum(map(_declared_bytes, op.outputs)) > available:
            return None
        try:
            result = evaluate(op, [edge.constant if edge else None for edge in op.inputs])
        except Exception:
            return None
        arrays = result if isinstance(result, tuple) else (result,)
        if not all(isinstance(array, np.ndarray) for array in arrays):
            return None
        if (size := sum(array.nbytes for array in arrays)) > available:
            return None
        room = available - size
        for edge, array in zip(op.outputs, arrays, strict=False):
            edge.fix(array)
        for edge in given:
            edge.uses -= 1
        for edge in spent:
            if edge not in inputs:
                edge.constant = None  # so that a chain on a large weight holds two copies of it at most
        return []

    graph.rewrite(fold)


def _declared_bytes(edge: Edge) -> int:
    declared = edge.type
    if not isinstance(declared, TensorType) or not declared.is_static or declared.dtype is None:
        return 0
    return math.prod(smallest_shape(declared.shape or ())) * declared.dtype.itemsize
