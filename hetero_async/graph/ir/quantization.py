"""Quantisation that is simulated in floating point.

QuantizeLinear and DequantizeLinear would look like the natural form. But between such a pair, ONNX Runtime
quantises float weights by its own rules, which changes the answer.
"""

from typing import Literal

import numpy as np

from ..build.nodes import constant
from ..node import Value, constant_of
from ..types import ELEMENT_TYPES, Array
from .elementwise import Broadcasting
from .table import lowers
from .terms import cast, dtype, is_integer, op, require, unwidened


@lowers("FakeQuantize")
def fake_quantize(
    x: Value,
    in_low: Value,
    in_high: Value,
    out_low: Value,
    out_high: Value,
    *,
    levels: int,
    auto_broadcast: Broadcasting = "numpy",
) -> Value:
    require(not is_integer(x), "floating point")
    steps = levels - 1
    limits = [_stored(value) for value in (in_low, in_high, out_low, out_high)]
    low, high, bottom, top = limits
    if low is None or high is None or bottom is None or top is None or not (low < high).all():
        level = op("Round", op("Mul", op("Div", op("Sub", x, in_low), op("Sub", in_high, in_low)), steps))
        inside = op("Add", op("Mul", op("Div", level, steps), op("Sub", out_high, out_low)), out_low)
        above = op("Where", op("Greater", x, op("Max", in_low, in_high)), out_high, inside)
        return op("Where", op("LessOrEqual", x, op("Min", in_low, in_high)), out_low, above)
    per_unit = steps / (high - low)
    level = op("Round", op("Clip", _affine(x, per_unit, -low * per_unit), 0, steps))
    return _affine(level, (top - bottom) / steps, bottom)


def _stored(x: Value) -> Array | None:
    """A constant's contents, also where they are kept in a narrower type."""
    array = constant_of(unwidened(x))
    return None if array is None else array.astype(np.promote_types(dtype(x), np.float32))


def _affine(x: Value, scale: Array, shift: Array) -> Value:
    scaled = op("Mul", x, constant(scale, dtype(x)))
    return op("Add", scaled, constant(shift, dtype(x))) if shift.any() else scaled


@lowers("FakeConvert")
def fake_convert(
    x: Value, scale: Value, shift: Value | None = None, *, destination_type: Literal["f8e4m3", "f8e5m2"] = "f8e4m3"
) -> Value:
    scaled = op("Sub", op("Mul", x, scale), shift) if shift else op("Mul", x, scale)
    half = cast(scaled, ELEMENT_TYPES["f16"])  # OpenVINO rounds twice
    rounded = cast(cast(half, ELEMENT_TYPES[destination_type]), dtype(x))
    return op("Div", op("Add", rounded, shift) if shift else rounded, scale)
