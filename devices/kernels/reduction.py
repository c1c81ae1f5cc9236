"""Operators that combine elements along axes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hetero_async.plugin import DType

from .indexing import positions
from .movement import flatten, pad_or_crop
from .namespace import FLOAT64, INT64, Namespace, Tensor, axis_of, ints, is_integer, number
from .registry import kernel

_Axes = tuple[int, ...]


def extreme(dtype: DType, *, lowest: bool) -> Any:
    if dtype.kind == "b":
        return not lowest
    if is_integer(dtype):
        return np.iinfo(dtype).min if lowest else np.iinfo(dtype).max
    return -math.inf if lowest else math.inf


def _sum(xp: Namespace, x: Tensor, axes: _Axes) -> Tensor:
    return xp.sum(x, axes, keepdims=True) if axes else x


def _sum_of_squares(xp: Namespace, x: Tensor, axes: _Axes) -> Tensor:
    return _sum(xp, x * x, axes)


def _with_identity(name: str, identity: Callable[[DType], Any]) -> Callable[[Namespace, Tensor, _Axes], Tensor]:
    def reduce(xp: Namespace, x: Tensor, axes: _Axes) -> Tensor:
        if 0 in x.shape:
            shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
            return xp.full(shape, identity(xp.dtype(x)), xp.dtype(x))
        return getattr(xp, name)(x, axes, keepdims=True) if axes else x

    return reduce


_max = _with_identity("max", lambda dtype: extreme(dtype, lowest=True))
_min = _with_identity("min", lambda dtype: extreme(dtype, lowest=False))
_mean = _with_identity("mean", lambda dtype: 0)


def _floating(xp: Namespace, x: Tensor) -> Tensor:
    return xp.astype(x, FLOAT64) if is_integer(xp.dtype(x)) else x


def _any_mean(xp: Namespace, x: Tensor, axes: _Axes) -> Tensor:
    count = math.prod(x.shape[axis] for axis in axes)
    if not (count and is_integer(xp.dtype(x)) and xp.dtype(x).itemsize == 8):
        return _mean(xp, _floating(xp, x), axes)
    # Divided first, so that nothing is rounded and no sum overflows.
    rest = _sum(xp, x % count, axes)
    floor = _sum(xp, x // count, axes) + rest // count
    return xp.where((floor < 0) & (rest % count != 0), floor + 1, floor)


def _log_sum_exp(xp: Namespace, x: Tensor, axes: _Axes) -> Tensor:
    x = _floating(xp, x)
    peak = _max(xp, x, axes)
    peak = xp.where(xp.isinf(peak), 0, peak)
    return xp.log(_sum(xp, xp.exp(x - peak), axes)) + peak


_REDUCTIONS: dict[str, Callable[[Namespace, Tensor, _Axes], Tensor]] = {
    "L1": lambda xp, x, axes: _sum(xp, xp.abs(x), axes),
    "L2": lambda xp, x, axes: xp.sqrt(_sum_of_squares(xp, _floating(xp, x), axes)),
    "LogSum": lambda xp, x, axes: xp.log(_floating(xp, _sum(xp, x, axes))),
    "LogSumExp": _log_sum_exp,
    "Max": _max,
    "Mean": _any_mean,
    "Min": _min,
    "Prod": _with_identity("prod", lambda dtype: 1),
    "Sum": _sum,
    "SumSquare": _sum_of_squares,
}


def _register(kind: str) -> None:
    @kernel(f"Reduce{kind}", widens=True)
    def reduce(
        xp: Namespace, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = tuple(sorted({axis_of(axis, x.ndim) for axis in ints(() if axes is None else axes)}))
        if not chosen and not noop_with_empty_axes:
            chosen = tuple(range(x.ndim))
        y = xp.astype(_REDUCTIONS[kind](xp, x, chosen), xp.dtype(x))
        return y if keepdims else y.reshape([size for axis, size in enumerate(y.shape) if axis not in chosen])


def _register_position(op_type: str) -> None:
    @kernel(op_type, widens=True)
    def position(
        xp: Namespace, x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        find = getattr(xp, op_type.lower())
        if select_last_index:
            return x.shape[axis] - 1 - xp.astype(find(xp.flip(x, (axis,)), axis, keepdims=bool(keepdims)), INT64)
        return xp.astype(find(x, axis, keepdims=bool(keepdims)), INT64)


def _register_running(op_type: str, identity: int) -> None:
    @kernel(op_type, widens=True)
    def running(xp: Namespace, x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = axis_of(number(axis), x.ndim)
        y = xp.flip(x, (axis,)) if reverse else x
        if exclusive:
            y = pad_or_crop(xp, y, [(1, -1) if each == axis else (0, 0) for each in range(x.ndim)], identity)
        y = xp.astype(getattr(xp, op_type.lower())(y, axis), xp.dtype(x))
        return xp.flip(y, (axis,)) if reverse else y


for _kind in _REDUCTIONS:
    _register(_kind)
_register_position("ArgMax")
_register_position("ArgMin")
_register_running("CumSum", 0)
_register_running("CumProd", 1)


def _spatial(x: Tensor) -> _Axes:
    return tuple(range(2, x.ndim))


@kernel("GlobalAveragePool", widens=True)
def global_average_pool(xp: Namespace, x: Tensor) -> Tensor:
    return _mean(xp, x, _spatial(x))


@kernel("GlobalMaxPool", widens=True)
def global_max_pool(xp: Namespace, x: Tensor) -> Tensor:
    return _max(xp, x, _spatial(x))


@kernel("GlobalLpPool", widens=True)
def global_lp_pool(xp: Namespace, x: Tensor, *, p: int = 2) -> Tensor:
    return _sum(xp, xp.abs(x) ** p, _spatial(x)) ** (1 / p)


def _log_softmax(xp: Namespace, x: Tensor, axis: int) -> Tensor:
    shifted = x - _max(xp, x, (axis,))
    is_peak = xp.astype(shifted == 0, xp.dtype(x))
    # The peak's own 1 stays out of the sum, or it would round away a near-certain class's small loss.
    others = _sum(xp, xp.exp(shifted) - is_peak, (axis,)) + (_sum(xp, is_peak, (axis,)) - 1)
    return shifted - xp.log1p(others)


def _hardmax(xp: Namespace, x: Tensor, axis: int) -> Tensor:
    return xp.astype(xp.argmax(x, axis, keepdims=True) == positions(xp, x.shape[axis], axis, x.ndim), xp.dtype(x))


def _register_softmax(op_type: str, function: Callable[[Namespace, Tensor, int], Tensor]) -> None:
    @kernel(op_type, since=13, widens=True)
    def over_one_axis(xp: Namespace, x: Tensor, *, axis: int = -1) -> Tensor:
        return x if 0 in x.shape else function(xp, x, axis_of(axis, x.ndim))

    @kernel(op_type, widens=True)
    def over_trailing_axes(xp: Namespace, x: Tensor, *, axis: int = 1) -> Tensor:
        return over_one_axis(xp, flatten(xp, x, axis=axis)).reshape(x.shape)


_register_softmax("Softmax", lambda xp, x, axis: xp.softmax(x, axis))
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)
