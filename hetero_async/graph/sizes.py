"""Shape arithmetic: which inputs decide an output's size, and what small integer tensors hold."""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .node import KNOWN_SIZE_LIMIT, Node, Value
from .types import Array

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_COMPARISONS = ("Equal", "Greater", "Less")

SIZE_INPUTS: dict[str, tuple[int, ...]] = {
    **{f"Reduce{kind}": (1,) for kind in _REDUCTIONS},
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "Expand", "OneHot", "Reshape", "Split"), (1,)),
    **dict.fromkeys(("SplitToSequence", "Squeeze", "Tile", "TopK", "Unsqueeze", "Upsample"), (1,)),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}
"""For each ONNX operator, the inputs whose contents, not just shapes, decide the shapes of its outputs."""


def known_contents(node: Node) -> Array | None:
    """The first output's contents, if the node is shape arithmetic on what is already known."""
    rule = None if node.domain else _RULES.get(node.op_type)
    output = node.outputs[0]
    if rule is None or output.dtype is None or output.dtype.kind not in "ib" or not _is_small(output):
        return None
    if node.op_type == "Shape":
        shape = node.inputs[0] and node.inputs[0].shape
        operands: list[Any] = [None if shape is None else np.array(shape, object)]
    else:
        operands = [contents_of(value) for value in node.inputs if value is not None]
    if any(operand is None or operand.dtype.kind not in "ibO" for operand in operands):
        return None
    if rule is not _same and any(operand.ndim > 1 for operand in operands):
        return None
    try:
        contents = np.asarray(rule(node, *(operand.astype(object) for operand in operands)), object)
        contents = contents.reshape(output.shape)  # type: ignore[arg-type]
        if all(isinstance(item, int) for item in contents.flat):
            return contents.astype(output.dtype)
        return contents if node.op_type in _COMPARISONS or output.dtype.itemsize >= 4 else None
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None  # an index is itself unknown, or the node is at fault and will say so when it runs


def contents_of(value: Value) -> Array | None:
    """`value.known`, or for a short list of sizes as many unknown dimensions: their number gives a rank."""
    if value.known is None and value.dtype == np.dtype(np.int64) and _is_small(value):
        return np.full(value.shape, None)  # type: ignore[arg-type]
    return value.known


def _is_small(value: Value) -> bool:
    shape = value.shape
    return shape == () or (shape is not None and len(shape) == 1 and shape[0] in range(KNOWN_SIZE_LIMIT + 1))


def _elementwise(function: Callable[[int, int], int], neutral: int | None = None) -> Callable[..., Any]:
    def on_dims(a: Any, b: Any) -> Any:
        if isinstance(a, int) and isinstance(b, int):
            return function(a, b)
        return None if neutral is None else a if b == neutral else b if a == neutral else None

    on_arrays = np.frompyfunc(on_dims, 2, 1)
    return lambda node, *operands: reduce(on_arrays, operands)


def _mod(node: Node, a: Array, b: Array) -> Any:
    truncated = node.attributes.get("fmod")
    return _elementwise(lambda x, y: abs(x) % abs(y) * (-1 if x < 0 else 1) if truncated else x % y)(node, a, b)


def _product(node: Node, data: Array, *axes: Array) -> Any:
    if node.attributes.get("noop_with_empty_axes") and not (axes and axes[0].size):
        return data
    return math.prod(data.flat) if all(isinstance(item, int) for item in data.flat) else None


def _slice(node: Node, data: Array, *operands: Array) -> Array:
    if not operands:
        return data[node.attributes["starts"][0] : node.attributes["ends"][0]]
    bounds = [operator.index(operand.item()) for operand in operands]
    has_steps = len(node.inputs) == 5 and node.inputs[4] is not None
    return data[bounds[0] : bounds[1] : bounds[-1] if has_steps else 1]


def _where(node: Node, condition: Array, a: Array, b: Array) -> Array:
    return np.where([isinstance(x, bool) for x in condition.flat], np.where(condition, a, b), None)  # type: ignore[call-overload, no-any-return]


def _equal(a: Any, b: Any) -> bool | None:
    if isinstance(a, int) and isinstance(b, int):
        return a == b
    is_size, other = (a is not None, b) if isinstance(b, int) else (b is not None, a)
    return False if is_size and isinstance(other, int) and other < 0 else None


def _same(node: Node, data: Array, *_: Array) -> Array:
    return data


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Cast", "Identity", "Reshape", "Squeeze", "Unsqueeze"), _same),
    "Shape": lambda node, dims: dims[node.attributes.get("start", 0) : node.attributes.get("end")],
    "Gather": lambda node, data, indices: data[indices.astype(np.int64)],
    "Concat": lambda node, *parts: np.concatenate(parts),
    "ConstantOfShape": lambda node, shape: np.full(shape.tolist(), node.attributes["value"].item(), object),
    "Slice": _slice,
    "Where": _where,
    "Add": _elementwise(operator.add, neutral=0),
    "Sub": _elementwise(operator.sub),
    "Mul": _elementwise(operator.mul, neutral=1),
    "Div": _elementwise(lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
    "Max": _elementwise(max),
    "Min": _elementwise(min),
    "Mod": _mod,
    "Neg": lambda node, a: _elementwise(operator.sub)(node, 0, a),
    "Abs": lambda node, a: _elementwise(lambda x, _: abs(x))(node, a, 0),
    "Less": _elementwise(operator.lt),
    "Greater": _elementwise(operator.gt),
    "ReduceProd": _product,
    "Range": lambda node, *bounds: list(range(*(bound.item() for bound in bounds))),
    "Expand": lambda node, data, shape: np.broadcast_to(data, node.outputs[0].shape),
    "Equal": lambda node, a, b: np.frompyfunc(_equal, 2, 1)(a, b),
}
