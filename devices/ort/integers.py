"""The runtime reduces and raises 64-bit integers as float64. Which tensors are too small for that to matter."""

import numpy as np

from hetero_async.graph.node import Node, Parameter, Value, constant_of

_LARGEST_CONSTANT = 1 << 24
_MOST_STEPS = 256
_MOST_FACTORS = 8
_ON_ALL = "Add Concat Div Divide FloorMod Max Maximum Min Minimum Mod Mul Multiply Sub Subtract"
_ON_FIRST = """Abs Broadcast Cast Convert Expand Gather Identity Neg Negative ReduceProd ReduceSum Reshape Slice
Split Squeeze StridedSlice Unsqueeze VariadicSplit"""
_OPERANDS = {
    **dict.fromkeys(_ON_ALL.split(), slice(None)),
    **dict.fromkeys(_ON_FIRST.split(), slice(1)),
    **dict.fromkeys(("Shape", "ShapeOf", "Size"), slice(0)),
    **dict.fromkeys(("Select", "Where"), slice(1, None)),
}
"""The inputs that an operator's result is computed from. ONNX's names and IR's share the table."""


def is_made_of_sizes(value: Value) -> bool:
    """Whether it is arithmetic on nothing but dimensions, booleans and small constants."""
    sources = [value]
    for source in sources:  # grows as it is walked
        if source.dtype == np.bool_:
            continue
        if (contents := constant_of(source)) is not None:
            if contents.dtype.kind not in "iuf" or (abs(contents.astype(float)) > _LARGEST_CONSTANT).any():
                return False
        elif isinstance(source.node, Parameter) and source.node.stands_for:
            sources.append(source.node.stands_for)
        elif source.known is None or not all(isinstance(dim, str) for dim in source.known.flat):
            operands = _OPERANDS.get(source.node.op_type)
            if operands is None or len(sources) > _MOST_STEPS:
                return False
            sources += [each for each in source.node.inputs[operands] if each and each not in sources]
    return True


def may_round(value: Value | None) -> bool:
    return value is not None and value.dtype == np.int64 and not is_made_of_sizes(value)


def is_whole_power(power: Node) -> bool:
    """With a fractional exponent, floating point is what was asked for."""
    base, exponent = filter(None, power.inputs)
    return bool(base.dtype == np.int64) and exponent.dtype is not None and exponent.dtype.kind in "iu"


def factor_count(power: Node) -> int | None:
    """The exponent, if it is a constant so small that a product can take the place of the power."""
    exponent = constant_of(power.inputs[1])
    if exponent is None or exponent.size != 1 or exponent.ndim > len(next(filter(None, power.inputs)).shape or ()):
        return None
    return int(exponent.item()) if 2 <= exponent.item() <= _MOST_FACTORS else None
