"""Where a model may make NaN or infinity out of finite numbers: a root, a logarithm, a quotient, a power."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..node import Node, Value, constant_of, is_computing
from ..traits import traits_of
from ..transform.lowering import meaning_of

_DEPTH = 16
_LARGEST_EXPONENT = 88
_LARGEST_READ = 1 << 18


class _Range(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @property
    def has_zero(self) -> bool:
        return self.low <= 0 <= self.high

    def within(self, low: float, high: float) -> bool:
        return low <= self.low and self.high <= high


_Outer = Mapping[Value, Callable[[], _Range]]
"""For each input of a layer's meaning, the range of the operand that it stands for."""


def may_leave_domain(node: Node, outer: _Outer | None = None) -> bool:
    """From the few nodes before it. A sum or a product that overflows does not count."""
    if node.op_type not in _HAVE_DOMAINS or (dtype := node.outputs[0].dtype) is None or dtype.kind in "biu":
        return False
    if node.is_onnx:
        is_safe = _DOMAINS.get(node.qualified_type)
        operands = (_range_of(value, outer or {}, _DEPTH) for value in node.inputs if value)
        return is_safe is not None and not is_safe(*operands)
    if (meaning := meaning_of(node)) is None:
        return False
    inner = _outer_of(node, meaning[0].inputs, meaning[1], {}, _DEPTH)
    return any(may_leave_domain(each, inner) for each in filter(is_computing, meaning[0].get_ordered_ops()))


def _is_safe_power(base: _Range, power: _Range) -> bool:
    if power.low != power.high:
        return base.low > 0
    return (base.low >= 0 or power.low % 1 == 0) and (power.low >= 0 or not base.has_zero)


_DOMAINS: dict[str, Callable[..., bool]] = {
    **dict.fromkeys(("Acos", "Asin"), lambda x: x.within(-1, 1)),
    **dict.fromkeys(("Cosh", "Sinh"), lambda x: x.within(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)),
    **dict.fromkeys(("Div", "Mod"), lambda _, divisor: not divisor.has_zero),
    **dict.fromkeys(("Log", "ReduceLogSum"), lambda x, *_: x.low > 0),
    "Acosh": lambda x: x.low >= 1,
    "Atanh": lambda x: x.low > -1 and x.high < 1,
    "Exp": lambda x: x.high <= _LARGEST_EXPONENT,
    "Pow": _is_safe_power,
    "Reciprocal": lambda x: not x.has_zero,
    "Sqrt": lambda x: x.low >= 0,
}
_HAVE_DOMAINS = frozenset([*_DOMAINS, "Divide", "FloorMod", "Power"])
"""Under ONNX's names and IR's."""


def _outer_of(node: Node, inputs: list[Value], positions: list[int], outer: _Outer, depth: int) -> _Outer:
    def reader(position: int) -> Callable[[], _Range]:
        return lambda: _range_of(node.input_value(position), outer, depth)

    return dict(zip(inputs, map(reader, positions), strict=True))


def _range_of(value: Value, outer: _Outer, depth: int) -> _Range:
    node = value.node
    if value in outer:
        return outer[value]()
    if (array := constant_of(value)) is not None:
        is_read = 0 < array.size <= _LARGEST_READ and array.dtype.kind in "biuf"
        return _Range(float(array.min()), float(array.max())) if is_read else _Range()
    if value.dtype is not None and value.dtype.kind == "b":
        return _Range(0, 1)
    if not depth or not is_computing(node) or node.bodies:
        return _Range()
    if known := _by_identity(node):
        return known
    if not node.is_onnx:
        if (meaning := meaning_of(node)) is None:
            return _Range()
        model, positions = meaning
        inner = _outer_of(node, model.inputs, positions, outer, depth - 1)
        return _range_of(model.results[value.index].source, inner, min(depth, 6))
    if fixed := _FIXED.get(node.qualified_type):
        return fixed
    rule = _hull if traits_of(node).moves else _RANGES.get(node.qualified_type)
    if rule is None or (value.index and node.op_type != "Split"):
        return _Range()
    data = [each for position, each in enumerate(node.inputs) if each and position in traits_of(node).data]
    # The depth is shared out, so that the work stays small however the graph branches.
    varying = sum(constant_of(each) is None for each in data)
    return rule(node, *(_range_of(each, outer, (depth - 1) // max(varying, 1)) for each in data))


def _by_identity(node: Node) -> _Range | None:
    """A square, and the shift before a softmax."""
    match node.op_type, node.inputs:
        case "Mul" | "Multiply", [first, second] if first is second:
            return _Range(0)
        case "Sub" | "Subtract", [x, Value(node=top)] if top.op_type == "ReduceMax" and top.inputs[0] is x:
            return _Range(high=0)
    return None


def _hull(node: Node, *ranges: _Range) -> _Range:
    return _Range(min(each.low for each in ranges), max(each.high for each in ranges)) if ranges else _Range()


def _product(node: Node, first: _Range, second: _Range) -> _Range:
    corners = [a * b if a and b else 0 for a in first for b in second]
    return _Range(min(corners), max(corners))


def _quotient(node: Node, first: _Range, second: _Range) -> _Range:
    if second.has_zero or node.outputs[0].dtype != np.float32:
        return _Range(0) if min(first.low, second.low) >= 0 else _Range()
    return _product(node, first, _Range(1 / second.high, 1 / second.low))


def _total(node: Node, x: _Range) -> _Range:
    return _Range(x.low if x.low >= 0 else -math.inf, x.high if x.high <= 0 else math.inf)


def _power(node: Node, base: _Range, power: _Range) -> _Range:
    if base.low >= 1 and power.low >= 0:
        return _Range(1)
    if base.low > 0 and power.within(0, 1):
        return _Range(base.low)
    return _Range(0) if base.low >= 0 or (power.low == power.high and power.low % 2 == 0) else _Range()


def _clipped(node: Node, x: _Range, *limits: _Range) -> _Range:
    given = dict(
        zip([position for position in (1, 2) if any(node.inputs[position : position + 1])], limits, strict=True)
    )
    low, high = (
        given.get(position) or _Range(*[node.attributes.get(name, default)] * 2)
        for position, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    return _Range(min(max(x.low, low.low), high.low), min(max(x.high, low.high), high.high))


def _converted(node: Node, x: _Range, *_: _Range) -> _Range:
    source, target = node.input_value(0).dtype, node.outputs[0].dtype
    return x if target == source or target in (np.float32, np.float64) else _Range()


_FIXED = {
    **dict.fromkeys(("Abs", "ReduceL1", "ReduceL2", "ReduceSumSquare", "Relu", "Softplus"), _Range(0)),
    **dict.fromkeys(("Cos", "Erf", "Sign", "Sin", "Softsign", "Tanh"), _Range(-1, 1)),
    **dict.fromkeys(("HardSigmoid", "Sigmoid", "Softmax"), _Range(0, 1)),
    **dict.fromkeys(("Shape", "Size"), _Range(1, 2**31)),  # empty tensors have a gate of their own
    "Exp": _Range(0),
    "LogSoftmax": _Range(high=0),
}
_RANGES: dict[str, Callable[..., _Range]] = {
    **dict.fromkeys(("Cast", "CastLike"), _converted),
    **dict.fromkeys(("GlobalAveragePool", "ReduceMean"), _hull),
    "Add": lambda node, a, b: _Range(a.low + b.low, a.high + b.high),
    "Clip": _clipped,
    "Div": _quotient,
    "MatMul": lambda node, a, b: _Range(0) if min(a.low, b.low) >= 0 else _Range(),
    "Max": lambda node, *xs: _Range(max(each.low for each in xs), max(each.high for each in xs)),
    "Min": lambda node, *xs: _Range(min(each.low for each in xs), min(each.high for each in xs)),
    "Mul": _product,
    "Neg": lambda node, x: _Range(-x.high, -x.low),
    "Pow": _power,
    "Reciprocal": lambda node, x: _quotient(node, _Range(1, 1), x),
    "ReduceSum": _total,
    "Sqrt": lambda node, x: _Range(math.sqrt(max(x.low, 0)), math.sqrt(max(x.high, 0))),
    "Sub": lambda node, a, b: _Range(a.low - b.high, a.high - b.low),
}
