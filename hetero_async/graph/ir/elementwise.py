"""Operators that work element by element."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from ..build.nodes import constant
from ..dtypes import is_plain
from ..node import Value
from ..types import DType
from .fusing import add, decompressed, multiply
from .table import lowers
from .terms import (
    BOOL,
    F32,
    I32,
    I64,
    cast,
    contents,
    dim,
    dtype,
    is_integer,
    number,
    op,
    rank,
    require,
    reshape,
    sizes,
    uniform,
    unsqueeze,
)

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp IsNaN Log Mish Relu Sigmoid Sign Sin Sinh Sqrt"
_UNARY = {
    **{name: name for name in (*_SAME_NAME.split(), "Tan", "Tanh")},
    "HSwish": "HardSwish",
    "LogicalNot": "Not",
    "Negative": "Neg",
    "SoftPlus": "Softplus",
    "SoftSign": "Softsign",
}
_BINARY = {
    **{name: name for name in ("Equal", "Greater", "Less")},
    "GreaterEqual": "GreaterOrEqual",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "LogicalXor": "Xor",
    "Maximum": "Max",
    "Minimum": "Min",
    "Subtract": "Sub",
    "Xor": "Xor",
}

Broadcasting = Literal["none", "explicit", "numpy"]
"""Where shapes must be equal, NumPy's rule changes nothing."""


def _unary(onnx_type: str, x: Value) -> Value:
    return op(onnx_type, x)


def binary(*op_types: str) -> Callable[[Callable[[Value, Value], Value]], Callable[[Value, Value], Value]]:
    """Registers a function of two operands that broadcast as NumPy's do, for every mode of broadcasting."""

    def register(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
        @lowers(*op_types)
        def broadcasting(
            a: Value,
            b: Value,
            *,
            auto_broadcast: Literal[Broadcasting, "pdpd"] = "numpy",
            auto_broadcast_auto_broadcast_axis: int = 0,
        ) -> Value:
            if auto_broadcast == "pdpd" and (axis := auto_broadcast_auto_broadcast_axis) >= 0:
                b = unsqueeze(b, range(rank(b), rank(a) - axis))
            return function(a, b)

        return function

    return register


for _name, _onnx_type in _UNARY.items():
    lowers(_name)(partial(_unary, _onnx_type))
for _name, _onnx_type in _BINARY.items():
    binary(_name)(partial(op, _onnx_type))
binary("Add")(add)
binary("Multiply")(multiply)


# Arithmetic


@lowers("Divide")
def divide(a: Value, b: Value, *, m_pythondiv: bool = True, auto_broadcast: Broadcasting = "numpy") -> Value:
    if m_pythondiv and dtype(a).kind == "i" and not (_is_natural(a) and _is_natural(b)):
        a = op("Sub", a, op("Mod", a, b))  # ONNX rounds toward zero, which changes no exact quotient
    if uniform(a) == 1 and _may_drop(a, b):
        return op("Reciprocal", b)
    return op("Div", a, b)


def _may_drop(number: Value, x: Value) -> bool:
    """Whether a function of `x` alone can stand for one of both: it is in floating point, and keeps the rank."""
    return not is_integer(x) and x.shape is not None and rank(number) <= rank(x)


def _is_natural(x: Value) -> bool:
    """Whether it is known to hold only sizes. An unnamed one may be the difference of two."""
    return x.known is not None and all(
        isinstance(n, str) or (isinstance(n, int) and n >= 0) for n in x.known.ravel().tolist()
    )


@binary("Mod")
def mod(a: Value, b: Value) -> Value:
    return op("Mod", a, b, fmod=1)


@binary("FloorMod")
def floor_mod(a: Value, b: Value) -> Value:
    return op("Mod", a, b) if is_integer(a) else op("Sub", a, op("Mul", op("Floor", op("Div", a, b)), b))


@binary("Power")
def power(base: Value, exponent: Value) -> Value:
    # Converters write these two as powers, which runtimes compute many times more slowly.
    simpler = {-1.0: "Reciprocal", 0.5: "Sqrt"}.get(uniform(exponent) or 0)
    if simpler and _may_drop(exponent, base):
        return op(simpler, base)
    if is_integer(base) and dtype(base) not in (I32, I64):  # the only integers that Pow takes
        return cast(op("Pow", cast(base, I64), cast(exponent, I64)), dtype(base))
    return op("Pow", base, exponent)


@binary("SquaredDifference")
def squared_difference(a: Value, b: Value) -> Value:
    difference = op("Sub", a, b)
    return op("Mul", difference, difference)


@lowers("Floor")
def floor(x: Value) -> Value:
    return x if is_integer(x) else op("Floor", x)


@lowers("Ceiling")
def ceiling(x: Value) -> Value:
    return x if is_integer(x) else op("Ceil", x)


@lowers("Round")
def round_(x: Value, *, mode: Literal["half_to_even", "half_away_from_zero"] = "half_to_even") -> Value:
    if is_integer(x):
        return x
    if mode == "half_to_even":
        return op("Round", x)
    magnitude = op("Abs", x)
    whole = op("Floor", magnitude)
    rounds_up = op("GreaterOrEqual", op("Sub", magnitude, whole), 0.5)
    return op("Mul", op("Add", whole, cast(rounds_up, dtype(x))), op("Sign", x))


@lowers("Clamp")
def clamp(x: Value, *, min: float, max: float) -> Value:
    if not is_integer(x):
        with np.errstate(over="ignore"):
            return op("Clip", x, min, max)
    limits = np.iinfo(dtype(x))
    return op(
        "Clip", x, math.ceil(min) if min > limits.min else None, math.floor(max) if max < limits.max else None
    )


@lowers("Identity")
def identity(x: Value) -> Value:
    return x


@lowers("Convert")
def convert(x: Value, *, destination_type: DType) -> Value:
    is_widening = destination_type == F32 and dtype(x).name in ("float16", "bfloat16")
    return (is_widening and decompressed(x, F32)) or cast(x, destination_type)


@lowers("ConvertLike")
def convert_like(x: Value, like: Value) -> Value:
    return convert(x, destination_type=dtype(like))


@lowers("ConvertPromoteTypes")
def convert_promote_types(a: Value, b: Value, *, pytorch_scalar_promotion: bool = False) -> tuple[Value, Value]:
    low, high = sorted((dtype(a), dtype(b)), key=lambda each: ("buif".find(each.kind), each.itemsize))
    require(is_plain(low) and is_plain(high) and (low.kind, high.kind) != ("u", "i"), "a simpler promotion")
    if pytorch_scalar_promotion and low.kind == high.kind and (rank(a) == 0) != (rank(b) == 0):
        high = dtype(a if rank(a) else b)
    return cast(a, high), cast(b, high)


# Logic and bits


@binary("NotEqual")
def not_equal(a: Value, b: Value) -> Value:
    return op("Not", op("Equal", a, b))


@lowers("Select")
def select(condition: Value, a: Value, b: Value, *, auto_broadcast: Broadcasting = "numpy") -> Value:
    if dtype(a) == BOOL:  # runtimes have no Where for these
        return op("Or", op("And", condition, a), op("And", op("Not", condition), b))
    return op("Where", condition, a, b)


@lowers("IsInf")
def is_inf(x: Value, *, detect_negative: bool = True, detect_positive: bool = True) -> Value:
    return op("IsInf", x, detect_negative=detect_negative, detect_positive=detect_positive)


@lowers("IsFinite")
def is_finite(x: Value) -> Value:
    return op("Less", op("Abs", x), math.inf)


def _bitwise(logical: str, *operands: Value) -> Value:
    return op(logical if dtype(operands[0]) == BOOL else f"Bitwise{logical}", *operands)


for _name in ("And", "Or", "Xor"):
    binary(f"Bitwise{_name}")(partial(_bitwise, _name))
lowers("BitwiseNot")(partial(_bitwise, "Not"))


@binary("BitwiseLeftShift")
def left_shift(x: Value, bits: Value) -> Value:
    if dtype(x).kind == "u":
        return op("BitShift", x, bits, direction="LEFT")
    return op("Mul", x, _power_of_two(bits))


@binary("BitwiseRightShift")
def right_shift(x: Value, bits: Value) -> Value:
    return op("BitShift", x, bits, direction="RIGHT") if dtype(x).kind == "u" else divide(x, _power_of_two(bits))


def _power_of_two(bits: Value) -> Value:
    """ONNX shifts only unsigned integers."""
    counts = contents(bits)
    require(((counts >= 0) & (counts < counts.itemsize * 8 - 1)).all(), "a power of two that fits the type")
    return constant(1 << counts, counts.dtype)


# Activations


@lowers("Elu")
def elu(x: Value, *, alpha: float) -> Value:
    return op("Elu", x, alpha=alpha)


@lowers("Selu")
def selu(x: Value, alpha: Value, scale: Value) -> Value:
    return op("Selu", x, alpha=number(alpha), gamma=number(scale))


@lowers("Gelu")
def gelu(x: Value, *, approximation_mode: Literal["erf", "tanh"] = "erf") -> Value:
    return op("Gelu", x, approximate="tanh" if approximation_mode == "tanh" else None)


@lowers("HardSigmoid")
def hard_sigmoid(x: Value, alpha: Value, beta: Value) -> Value:
    return op("HardSigmoid", x, alpha=number(alpha), beta=number(beta))


@lowers("HSigmoid")
def h_sigmoid(x: Value) -> Value:
    return op("HardSigmoid", x, alpha=1 / 6, beta=0.5)


@lowers("Swish")
def swish(x: Value, beta: Value | None = None) -> Value:
    return op("Mul", x, op("Sigmoid", x if beta is None or uniform(beta) == 1 else op("Mul", x, beta)))


@lowers("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    if (alpha := uniform(slope)) is not None:
        return op("LeakyRelu", x, alpha=alpha)
    if rank(slope) == 1 and rank(x) > 2:  # it lies along the channels if it fits them, and else along the last axis
        ones, count = [1] * (rank(x) - 2), dim(slope, 0)
        fits = op("Equal", dim(x, 1), count)
        slope = reshape(slope, op("Where", fits, sizes(count, ones), sizes(ones, count)))
    return op("PRelu", x, slope)
