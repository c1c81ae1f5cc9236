"""Quantisation, and products that are exact in integers."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from hetero_async.plugin import DType, dtype_from_code

from .elementwise import converted
from .namespace import FLOAT32, FLOAT64, INT32, Namespace, Tensor, axis_of, is_integer
from .normalisation import per_channel
from .registry import kernel

_UINT8: DType = np.dtype(np.uint8)


def _spread(xp: Namespace, parameter: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """A scale or zero point, per tensor, per axis or per block, shaped to broadcast against `x`."""
    if all(size == 1 for size in parameter.shape):
        return parameter.reshape(())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return xp.take(parameter, xp.asarray(np.arange(x.shape[axis]) // block_size), axis)
    return parameter.reshape([-1 if each == axis else 1 for each in range(x.ndim)])


def rounded(xp: Namespace, x: Tensor, zero_point: Tensor, dtype: DType) -> Tensor:
    """`x`, already divided by its scale, as integers."""
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    x = xp.rint(xp.astype(x, FLOAT64) if limits.bits > 16 else x)
    x = x if zero_point is None else x + xp.astype(zero_point, xp.dtype(x))
    return xp.astype(xp.clip(x, int(limits.min), int(limits.max)), dtype)


@kernel("QuantizeLinear")
def quantize(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = (
        dtype_from_code(output_dtype) if output_dtype else _UINT8 if zero_point is None else xp.dtype(zero_point)
    )
    scale = _spread(xp, scale, x, axis, block_size)
    zero_point = None if zero_point is None else _spread(xp, zero_point, x, axis, block_size)
    ratio = xp.astype(x, FLOAT32) / xp.astype(scale, FLOAT32)
    if precision:
        ratio = xp.astype(xp.astype(ratio, dtype_from_code(precision)), FLOAT32)
    if is_integer(dtype):
        return rounded(xp, ratio, zero_point, dtype)
    return converted(xp, ratio if zero_point is None else ratio + xp.astype(zero_point, FLOAT32), dtype, saturate)


@kernel("DequantizeLinear")
def dequantize(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = centred(xp, x, None if zero_point is None else _spread(xp, zero_point, x, axis, block_size), FLOAT32)
    y = y * xp.astype(_spread(xp, scale, x, axis, block_size), FLOAT32)
    return xp.astype(y, dtype_from_code(output_dtype) if output_dtype else xp.dtype(scale))


@kernel("DynamicQuantizeLinear")
def dynamic_quantize(xp: Namespace, x: Tensor) -> Any:
    flat = xp.full((1,), 0, FLOAT32) if 0 in x.shape else x.reshape(-1)
    low, high = xp.clip(xp.min(flat, (0,)), None, 0), xp.clip(xp.max(flat, (0,)), 0, None)
    scale = xp.where(high == low, 1, (high - low) / 255)
    zero_point = rounded(xp, -low / scale, None, _UINT8)
    return rounded(xp, x / scale, zero_point, _UINT8), scale, zero_point


def centred(xp: Namespace, x: Tensor, zero_point: Tensor, dtype: DType) -> Tensor:
    return xp.astype(x, dtype) if zero_point is None else xp.astype(x, dtype) - xp.astype(zero_point, dtype)


def per_row(parameter: Tensor) -> Tensor:
    is_list = parameter is not None and parameter.ndim == 1
    return parameter.reshape((-1, 1) if parameter.shape[0] > 1 else ()) if is_list else parameter


@kernel("MatMulInteger")
def matmul_integer(xp: Namespace, a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    """Through float64, which holds these sums exactly and has BLAS behind it."""
    return xp.astype(xp.matmul(centred(xp, a, per_row(a_zero), FLOAT64), centred(xp, b, b_zero, FLOAT64)), INT32)


def requantized(
    xp: Namespace, sums: Tensor, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    factor = xp.astype(a_scale, FLOAT32) * xp.astype(b_scale, FLOAT32) / xp.astype(scale, FLOAT32)
    return rounded(xp, xp.astype(sums, FLOAT32) * factor, zero, xp.dtype(zero))


@kernel("QLinearMatMul", unless=lambda op: any(e and "float8" in str(e.dtype) for e in op.inputs))
def qlinear_matmul(
    xp: Namespace,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    return requantized(xp, matmul_integer(xp, a, b, a_zero, b_zero), per_row(a_scale), b_scale, scale, zero)


def qlinear_conv(
    conv_integer: Callable[..., Tensor],
    xp: Namespace,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor = None,
    **window: Any,
) -> Tensor:
    """A kernel, once it is given the device's ConvInteger."""
    sums = conv_integer(xp, x, w, x_zero, w_zero, **window)
    sums = sums if bias is None else sums + per_channel(bias, x.ndim)
    return requantized(xp, sums, x_scale, per_channel(w_scale.reshape(-1), x.ndim), scale, zero)
