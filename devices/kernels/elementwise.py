"""Operators that treat each element alone."""

from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from hetero_async.plugin import STRING, DType, Node, dtype_from_code, is_foreign
from hetero_async.plugin.rewriting import FUSED, operand

from .namespace import FLOAT64, Namespace, Tensor, is_integer
from .registry import kernel

_SAME_NAME = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Expm1 Floor Greater IsNaN Less Log"
FUNCTIONS = {
    **{
        op_type: op_type.lower() for op_type in f"{_SAME_NAME} Log1p Reciprocal Sign Sin Sinh Sqrt Tan Tanh".split()
    },
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Erf": "erf",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Round": "rint",
    "Sigmoid": "sigmoid",
    "Sub": "subtract",
    "Where": "where",
    "Xor": "logical_xor",
}
"""The operators that are one function of the namespace."""

_FOLDS = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _register(op_type: str, name: str) -> None:
    def call(xp: Namespace, *inputs: Tensor) -> Tensor:
        return getattr(xp, name)(*inputs)

    def fold(xp: Namespace, *inputs: Tensor) -> Tensor:
        return reduce(getattr(xp, name), inputs)

    function = fold if op_type in _FOLDS else call
    function.__name__ = name
    kernel(op_type, widens=op_type in ("Erf", "Sigmoid"))(function)


for _row in (FUNCTIONS | _FOLDS).items():
    _register(*_row)


@kernel("Mean", widens=True)
def mean(xp: Namespace, *inputs: Tensor) -> Tensor:
    return reduce(xp.add, inputs) / len(inputs)


def _divisor(xp: Namespace, a: Tensor, b: Tensor) -> Tensor:
    """For the remainder of integers. Processors trap on 0, and on -1 with the lowest integer."""
    if isinstance(b, np.ndarray) and (b > 0).all():
        return b
    if 0 not in a.shape:
        xp.require(b != 0, "an integer is divided by zero")
    is_trap = (b == 0) | (b == -1) if xp.dtype(b).kind == "i" else b == 0
    return xp.where(is_trap, 1, b)


@kernel("Div")
def divide(xp: Namespace, a: Tensor, b: Tensor) -> Tensor:
    if is_integer(xp.dtype(a)):
        divisor = _divisor(xp, a, b)
        quotient = (a - xp.fmod(a, divisor)) // divisor  # ONNX rounds towards zero
        return quotient if divisor is b else quotient * xp.where(divisor == b, 1, b)
    return xp.divide(a, b)


@kernel("Mod")
def modulo(xp: Namespace, a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    b = _divisor(xp, a, b) if is_integer(xp.dtype(a)) else b
    return xp.fmod(a, b) if fmod else xp.remainder(a, b)


@kernel("Pow")
def power(xp: Namespace, x: Tensor, exponent: Tensor) -> Tensor:
    dtype = xp.dtype(x)
    if not is_integer(dtype):
        return xp.power(x, xp.astype(exponent, dtype))
    if not is_integer(xp.dtype(exponent)):
        return xp.astype(xp.power(xp.astype(x, FLOAT64), xp.astype(exponent, FLOAT64)), dtype)
    whole = xp.power(x, xp.astype(xp.abs(exponent), dtype))
    return xp.where((exponent < 0) & (xp.abs(x) != 1), whole * 0, whole)


@kernel("WholePower", domain=FUSED)
def whole_power(xp: Namespace, x: Tensor, *, exponent: int) -> Tensor:
    return reduce(xp.multiply, [x] * exponent)


@kernel("BitShift")
def bit_shift(xp: Namespace, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return x << count if direction == "LEFT" else x >> count


@kernel("IsInf")
def is_inf(xp: Namespace, x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return xp.isinf(x) & (((x < 0) & bool(detect_negative)) | ((x > 0) & bool(detect_positive)))


@kernel("Clip")
def clip(xp: Namespace, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return xp.clip(x, min, max)


@kernel("Relu")
def relu(xp: Namespace, x: Tensor) -> Tensor:
    return xp.clip(x, 0, None)


@kernel("LeakyRelu")
def leaky_relu(xp: Namespace, x: Tensor, *, alpha: float = 0.01) -> Tensor:
    scaled = xp.astype(x * alpha, xp.dtype(x))
    return xp.maximum(x, scaled) if 0 < alpha <= 1 else xp.where(x < 0, scaled, x)


@kernel("PRelu")
def prelu(xp: Namespace, x: Tensor, slope: Tensor) -> Tensor:
    return xp.where(x < 0, x * slope, x)


@kernel("ThresholdedRelu")
def thresholded_relu(xp: Namespace, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.astype(xp.where(x > alpha, x, 0), xp.dtype(x))


@kernel("Elu", widens=True)
def elu(xp: Namespace, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.expm1(xp.clip(x, None, 0)) * alpha + xp.clip(x, 0, None)


@kernel("Selu", widens=True)
def selu(
    xp: Namespace, x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return elu(xp, x, alpha=alpha) * gamma


@kernel("Celu", widens=True)
def celu(xp: Namespace, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.clip(xp.expm1(x / alpha) * alpha, None, 0) + xp.clip(x, 0, None)


@kernel("HardSigmoid", widens=True)
def hard_sigmoid(xp: Namespace, x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return xp.clip(x * alpha + beta, 0, 1)


@kernel("HardSwish", widens=True)
def hard_swish(xp: Namespace, x: Tensor) -> Tensor:
    return hard_sigmoid(xp, x, alpha=1 / 6) * x


@kernel("Swish", widens=True)
def swish(xp: Namespace, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return xp.sigmoid(x if alpha == 1 else x * alpha) * x


@kernel("Softplus", widens=True)
def softplus(xp: Namespace, x: Tensor) -> Tensor:
    return xp.log1p(xp.exp(-xp.abs(x))) + xp.clip(x, 0, None)


@kernel("Softsign", widens=True)
def softsign(xp: Namespace, x: Tensor) -> Tensor:
    return x / (xp.abs(x) + 1)


@kernel("Mish", widens=True)
def mish(xp: Namespace, x: Tensor) -> Tensor:
    return xp.tanh(softplus(xp, x)) * x


@kernel("Gelu", widens=True)
def gelu(xp: Namespace, x: Tensor, *, approximate: str = "none") -> Tensor:
    if approximate != "tanh":
        return xp.gelu(x)
    factor = 2 * (2 / np.pi) ** 0.5  # (1 + tanh(u)) / 2 is sigmoid(2u)
    return xp.sigmoid((x * x * (0.044715 * factor) + factor) * x) * x


@kernel("Shrink")
def shrink(xp: Namespace, x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return xp.astype(xp.where(x < -lambd, x + bias, xp.where(x > lambd, x - bias, 0)), xp.dtype(x))


def _may_train(op: Node) -> bool:
    return operand(op, 2) is not None


@kernel("Dropout", since=10, unless=_may_train)
def dropout(xp: Namespace, x: Tensor, ratio: Any = None, *, seed: int = 0, outputs: int) -> Any:
    return x if outputs == 1 else (x, xp.full(x.shape, True, np.dtype(bool)))


@kernel("Dropout")
def dropout_with_float_mask(xp: Namespace, x: Tensor, *, ratio: float = 0.5, outputs: int) -> Any:
    return x if outputs == 1 else (x, xp.full(x.shape, 1, xp.dtype(x)))


def _needs_parsing_or_rounding_modes(op: Node) -> bool:
    special = (STRING, dtype_from_code(TensorProto.FLOAT8E8M0))
    dtypes = [edge.dtype for edge in op.inputs if edge and edge.dtype is not None]
    dtypes += [dtype_from_code(op.attributes["to"])] if "to" in op.attributes else []
    return any(dtype in special for dtype in dtypes)


@kernel("Cast", unless=_needs_parsing_or_rounding_modes)
def cast(xp: Namespace, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(xp, x, dtype_from_code(to), saturate)


@kernel("CastLike", unless=_needs_parsing_or_rounding_modes)
def cast_like(xp: Namespace, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return converted(xp, x, xp.dtype(like), saturate)


def converted(xp: Namespace, x: Tensor, dtype: DType, saturate: int) -> Tensor:
    source = xp.dtype(x)
    if source != dtype and is_foreign(dtype):  # ml_dtypes converts its types only from NumPy's own
        x = xp.astype(x, FLOAT64) if is_foreign(source) or source.itemsize < 4 else x
        if saturate and dtype.name.startswith("float8"):
            largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
            x = xp.clip(xp.astype(x, FLOAT64), -largest, largest)
    return xp.astype(x, dtype)
