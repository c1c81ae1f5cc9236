"""Which nodes on constants may be computed beforehand, how large the results may be, and the rule that does it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...errors import ModelError
from ..model import Model
from ..node import Constant, Node, Value
from ..python_op import PythonOp
from ..traits import is_random
from ..types import Array, TensorType, smallest_shape, static_type
from .matching import array_of
from .rules import release, rewrite

Evaluator: TypeAlias = Callable[[Node, Sequence[Array | None]], Any]
"""Runs one node on the host, as a kernel would."""

GROWTH = 4
"""Folding may make a model's constants this many times larger, which lets int8 weights become float32..."""
ALLOWANCE = 16 << 20
"""...and this many bytes more. What would pass that is computed in each call."""
FOLD_LIMIT_BYTES = 16 << 30
"""A constant beyond this is refused."""


def is_pure(node: Node) -> bool:
    """Whether the node is sure to end, and to give the same outputs for the same inputs."""
    return not (node.bodies or isinstance(node, PythonOp) or is_random(node))


def check_constant_size(node: Node) -> None:
    for value in node.outputs:
        if _declared_bytes(value) > FOLD_LIMIT_BYTES:
            limit = f"{FOLD_LIMIT_BYTES >> 30} GiB"
            raise ModelError(f"node {node} would make a constant {value.type}, beyond the limit of {limit}")


def fixed(array: Array, name: str) -> Value:
    """A constant that shares the array's memory. Any objects in it count as strings."""
    (value,) = Constant(array, name).outputs
    value.type = static_type(array.dtype, array.shape)
    return value


def fold_constants(model: Model, evaluate: Evaluator) -> None:
    """A node whose outputs would pass the allowance, or that fails, is left for each call to run."""
    held = sum(node.array.nbytes for node in model.get_ordered_ops() if isinstance(node, Constant))
    room = (GROWTH - 1) * held + ALLOWANCE

    def fold(node: Node) -> list[Value | None] | None:
        nonlocal room
        for value in node.inputs:
            if value and not isinstance(value.node, Constant):
                return None
        if not is_pure(node):
            return None
        spent = {value for value in node.inputs if value and len(value.readers) == 1}
        available = room + sum(map(_declared_bytes, spent))
        if sum(map(_declared_bytes, node.outputs)) > available:
            return None
        try:
            result = evaluate(node, list(map(array_of, node.inputs)))
        except Exception:
            return None
        arrays = result if isinstance(result, tuple) else (result,)
        if not all(isinstance(array, np.ndarray) for array in arrays):
            return None
        if (size := sum(array.nbytes for array in arrays)) > available:
            return None
        room = available - size
        for value in spent:
            assert isinstance(value.node, Constant)
            release(value.node)  # so that a chain on a large weight holds two copies of it at most
        return [
            fixed(array, value.name) if value.readers else None
            for value, array in zip(node.outputs, arrays, strict=False)
        ]

    rewrite(model, fold)


def _declared_bytes(value: Value) -> int:
    declared = value.type
    if not isinstance(declared, TensorType) or not declared.is_static or declared.dtype is None:
        return 0
    return math.prod(smallest_shape(declared.shape or ())) * declared.dtype.itemsize
