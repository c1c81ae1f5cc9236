"""NumPy as the shared kernels see it, with what it lacks or does slowly written out."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from hetero_async.plugin import DType

from ..kernels.namespace import FLOAT32, Namespace, Tensor, along
from .erf import erf, gelu, sigmoid
from .layout import inverse, memory_order, padded
from .matrices import matmul

_LARGE = 4096
_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def softmax(x: Tensor, axis: int) -> Tensor:
    y = x - np.maximum.reduce(x, axis, keepdims=True)
    np.exp(y, out=y)
    y /= total(y, (axis,), keepdims=True)
    return y


def clip(x: Tensor, low: Any, high: Any, out: Tensor = None) -> Tensor:
    low, high = (bound.reshape(()) if hasattr(bound, "shape") else bound for bound in (low, high))
    if x.size >= _LARGE and x.dtype.kind == "f":  # with two scalar bounds, it is thrice as fast as a maximum
        return np.clip(x, -math.inf if low is None else low, math.inf if high is None else high, out=out)
    x = x if low is None else np.maximum(x, low, out=out)
    return x if high is None else np.minimum(x, high, out=out)


def total(x: Tensor, axes: Sequence[int], keepdims: Any = False) -> Tensor:
    is_last = keepdims and len(axes) == 1 and axes[0] in (-1, x.ndim - 1)
    if is_last and x.dtype == FLOAT32 and x.shape[-1] <= _LARGE < x.size and x.flags.c_contiguous:
        return matmul(x, np.ones((x.shape[-1], 1), FLOAT32))  # NumPy's own sum is slow on short rows
    return np.add.reduce(x, axes, keepdims=keepdims)


def mean(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    return total(x, axes, keepdims) / math.prod([x.shape[axis] for axis in axes])


def einsum(equation: str, *operands: Tensor) -> Tensor:
    return np.einsum(equation, *operands, optimize=len(operands) > 1 and max(x.size for x in operands) >= _LARGE)


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """NumPy's would first copy the whole of a strided `x`."""
    if indices.ndim == 0:
        return x[along(axis, int(indices))]
    if not x.size:  # where NumPy has nothing to copy, it does not look at the indices
        size = x.shape[axis]
        require((indices >= -size) & (indices < size), f"an index is out of range for an axis of {size}")
    order = memory_order(x) if indices.ndim == 1 else list(range(x.ndim))
    if not (stored := x.transpose(order)).flags.c_contiguous:
        return x[along(axis, indices)]
    y = np.take(stored, indices, order.index(axis))
    return y.transpose(inverse(order)) if indices.ndim == 1 else y


def astype(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else x.astype(dtype)


def scatter(x: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    y = np.array(x)
    if reduction == "none":
        y[index] = updates
    else:
        _COMBINE[reduction].at(y, index, updates)
    return y


def require(condition: Tensor, complaint: str) -> None:
    if not np.asarray(condition).all():
        raise ValueError(complaint)


xp = cast(
    Namespace,
    SimpleNamespace(
        **{name: getattr(np, name) for name in Namespace.__annotations__}
        | {function.__name__: function for function in (astype, clip, einsum, erf, gelu, matmul, mean, scatter)}
        | {function.__name__: function for function in (require, sigmoid, softmax, take, np.asarray, np.full)}
        | {"dtype": lambda x: x.dtype, "host": np.asarray, "pad": padded, "sum": total}
        | {"max": np.maximum.reduce, "min": np.minimum.reduce, "transpose": lambda x, axes: x.transpose(axes)}
        | {"argsort": lambda x, axis: np.argsort(x, axis, kind="stable")}
    ),
)
