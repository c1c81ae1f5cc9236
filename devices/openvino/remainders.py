"""Exact remainders of floats. OpenVINO rounds the quotient first, and so gives 64 for 1e9 modulo 7."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .binding import ov

ops: Any = ov.opset13

_DOUBLINGS = (64, 64, 64, 64, 32, 16, 8, 4, 2, 1)
"""Sums of these span the exponents of float32."""


def exact_remainder(node: Any) -> Sequence[Any] | None:
    """For Mod and FloorMod. Long division in base 2, in which no subtraction rounds."""
    element_type = node.get_output_element_type(0)
    if not element_type.is_real() or _is_power_of_two(node.input_value(1).node):
        return None
    x, divisor = (ops.convert(value, "f32") for value in node.input_values())
    zero, top, bottom = np.float32(0), ops.abs(x), ops.abs(divisor)
    is_defined = ops.logical_and(ops.less(top, np.float32(np.inf)), ops.less(zero, bottom))
    top, bottom = ops.select(is_defined, top, zero), ops.select(is_defined, bottom, np.float32(1))
    multiple = bottom
    for count in _DOUBLINGS:
        larger = ops.multiply(multiple, np.float32(2.0**count))
        multiple = ops.select(ops.less_equal(larger, top), larger, multiple)
    rest = _reduced(top, multiple, bottom)
    rest = ops.select(ops.less(x, zero), ops.negative(rest), rest)
    if node.get_type_name() == "FloorMod":
        is_opposed = ops.less(ops.multiply(rest, ops.sign(divisor)), zero)
        rest = ops.select(is_opposed, ops.add(rest, divisor), rest)
    return [ops.convert(ops.select(is_defined, rest, np.float32(np.nan)), element_type)]


def _is_power_of_two(node: Any) -> bool:
    """From 1 up, so that the quotient neither rounds nor overflows."""
    if node.get_type_name() != "Constant" or node.get_output_element_type(0) != ov.Type.f32:
        return False
    fractions, exponents = np.frexp(np.abs(node.data))
    return bool((fractions == 0.5).all() and (exponents > 0).all())


def _reduced(top: Any, multiple: Any, bottom: Any) -> Any:
    """Takes `multiple` from `top` where it fits and halves it, until all of `top` is below `bottom`."""
    rest, step, least = (ops.parameter(top.get_output_partial_shape(0), np.float32) for _ in range(3))
    next_rest = ops.select(ops.less(rest, step), rest, ops.subtract(rest, step))
    next_step = ops.maximum(ops.multiply(step, np.float32(0.5)), least)
    is_open = ops.reshape(ops.less_equal(least, next_rest), np.array([-1], np.int64), special_zero=False)
    go_on = ops.reduce_logical_or(is_open, np.array([0], np.int64), keep_dims=True)
    body = ov.Model([go_on, next_rest, next_step], [rest, step, least])
    loop = ops.loop(ops.constant(sum(_DOUBLINGS) + 1, np.int64), ops.constant(True))
    loop.set_function(body)
    loop.set_special_body_ports([-1, 0])
    loop.set_merged_input(rest, top.output(0), next_rest.output(0))
    loop.set_merged_input(step, multiple.output(0), next_step.output(0))
    loop.set_invariant_input(least, bottom.output(0))
    result = loop.get_iter_value(next_rest.output(0), -1)
    loop.validate_and_infer_types()
    return result
