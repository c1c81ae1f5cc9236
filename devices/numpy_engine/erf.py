"""The error function, which NumPy lacks, and what is built from exponentials."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from hetero_async.plugin import Array

from ..kernels.namespace import FLOAT32, FLOAT64, INT64, Tensor

_ATANH_OF_ERF = (
    1.128379705,
    0.1027654815,
    -1.843837337e-4,
    -6.257195318e-4,
    8.971256935e-5,
    -5.985687395e-6,
    1.589600194e-7,
)
"""Coefficients of x, x^3, x^5 and so on: a minimax fit with which tanh gives erf to 6e-8 for every x."""
_GELU_EXPONENT = tuple(-2 * each * 0.5 ** (index + 0.5) for index, each in enumerate(_ATANH_OF_ERF))

_KNOTS_PER_UNIT, _SATURATION, _DEGREE = 128, 6, 6


def _odd_polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    square = x * x
    y = np.multiply(square, coefficients[-1], out=np.empty_like(x))
    for each in coefficients[-2:0:-1]:
        y += each
        y *= square
    y += coefficients[0]
    y *= x
    return y


@cache
def _taylor_table() -> list[Array]:
    """By power, erf's Taylor coefficients at each knot. Its derivatives are Hermite polynomials times a bell."""
    knots = np.arange(-_SATURATION * _KNOTS_PER_UNIT, _SATURATION * _KNOTS_PER_UNIT + 1) / _KNOTS_PER_UNIT
    bell = np.exp(-knots * knots) * 2 / math.sqrt(math.pi)
    hermite = np.polynomial.hermite.hermvander(-knots, _DEGREE - 1).T
    derivatives = [np.array([math.erf(knot) for knot in knots]), *hermite * bell]
    return [each / math.factorial(power) for power, each in enumerate(derivatives)]


def _erf64(x: Tensor) -> Tensor:
    x = np.clip(x, -_SATURATION, _SATURATION)
    nearest = np.rint(x * _KNOTS_PER_UNIT)
    offset, index = x - nearest / _KNOTS_PER_UNIT, nearest.astype(INT64) + _SATURATION * _KNOTS_PER_UNIT
    y: Tensor = 0.0
    for coefficients in reversed(_taylor_table()):
        y = y * offset + np.take(coefficients, index, mode="clip")  # a NaN becomes any index
    return y


def erf(x: Tensor) -> Tensor:
    if x.dtype == FLOAT64:
        return _erf64(x)
    if x.dtype != FLOAT32:
        return erf(x.astype(FLOAT32)).astype(x.dtype)
    y = _odd_polynomial(x, _ATANH_OF_ERF)
    return np.tanh(y, out=y)


def _over_one_plus_exp(numerator: Any, exponent: Tensor) -> Tensor:
    """Overwrites `exponent`."""
    np.exp(exponent, out=exponent)
    exponent += 1
    return np.divide(numerator, exponent, out=exponent)


def gelu(x: Tensor) -> Tensor:
    if x.dtype != FLOAT32:
        return (erf(x * 0.5**0.5) + 1) * 0.5 * x
    return _over_one_plus_exp(x, _odd_polynomial(x, _GELU_EXPONENT))


def sigmoid(x: Tensor) -> Tensor:
    return _over_one_plus_exp(1, np.negative(x, out=np.empty_like(x)))
