"""The runtime reduces and raises 64-bit integers as float64. Which nodes that matters to."""

import numpy as np

from hetero_async.plugin import Node, Value, constant_of
from hetero_async.plugin.sizes import fact_of, is_made_of_sizes

_LARGEST_CONSTANT = 1 << 24
_MOST_FACTORS = 8


def may_be_large(value: Value) -> bool:
    return not is_made_of_sizes(fact_of(value), _LARGEST_CONSTANT)


def reads_large_integers(node: Node) -> bool:
    return any(data and data.dtype == np.int64 and may_be_large(data) for data in node.inputs[:1])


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
