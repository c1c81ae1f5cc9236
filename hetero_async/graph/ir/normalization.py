"""Softmax, and operators that scale values by the statistics of their neighbours."""

from collections.abc import Sequence
from typing import Literal

from ..node import Value
from .table import Ints, lowers
from .terms import (
    along,
    dims,
    dtype,
    filled,
    from_start,
    ints,
    op,
    pad,
    rank,
    require,
    reshape,
    shape,
    size,
    sizes,
    unsqueeze,
    vector,
)


@lowers("Softmax")
def softmax(x: Value, *, axis: int = 1) -> Value:
    return op("Softmax", x, axis=axis)


@lowers("LogSoftmax")
def log_softmax(x: Value, *, axis: int = 1) -> Value:
    return op("LogSoftmax", x, axis=axis)


@lowers("BatchNormInference", since=5)
def batch_norm(x: Value, gamma: Value, beta: Value, mean: Value, variance: Value, *, epsilon: float) -> Value:
    return op("BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon)


@lowers("BatchNormInference")
def batch_norm_1(gamma: Value, beta: Value, x: Value, mean: Value, variance: Value, *, epsilon: float) -> Value:
    return batch_norm(x, gamma, beta, mean, variance, epsilon=epsilon)


@lowers("GroupNormalization")
def group_normalization(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float) -> Value:
    # Runtimes run ONNX's own GroupNormalization as a dozen small steps.
    groups = op("Reshape", x, [0, num_groups, -1])
    normalised = reshape(_normalised(groups, [2], True, epsilon), dims(x))
    return op("Add", op("Mul", normalised, along(scale, 1, rank(x))), along(bias, 1, rank(x)))


@lowers("MVN")
def mvn_2(
    x: Value,
    *,
    eps: float,
    across_channels: bool = False,
    normalize_variance: bool = True,
    reduction_axes: Ints = (),
) -> Value:
    return _normalised(x, reduction_axes or range(1 if across_channels else 2, rank(x)), normalize_variance, eps)


@lowers("MVN", since=6)
def mvn(
    x: Value, axes: Value, *, eps: float, normalize_variance: bool, eps_mode: Literal["inside_sqrt", "outside_sqrt"]
) -> Value:
    return _normalised(x, ints(axes), normalize_variance, eps, eps_outside=eps_mode == "outside_sqrt")


def _normalised(x: Value, axes: Sequence[int], scales: bool, eps: float, *, eps_outside: bool = False) -> Value:
    axes = sorted({from_start(axis, rank(x)) for axis in axes})
    require(axes, "an axis to normalise over")
    first, element = axes[0], dtype(x)
    if scales and not eps_outside and len(axes) == rank(x) - first:
        is_one_fixed_axis = len(axes) == 1 and isinstance(shape(x)[-1], int)
        if first == 2 and isinstance(channels := shape(x)[1], int) and not is_one_fixed_axis:
            ones, zeros = filled(1, element, channels), filled(0, element, channels)
            return op("InstanceNormalization", x, ones, zeros, epsilon=eps)
        return op("LayerNormalization", x, filled(1, element, dims(x, first)), axis=first - rank(x), epsilon=eps)
    centred = op("Sub", x, op("ReduceMean", x, axes))
    if not scales:
        return centred
    variance = op("ReduceMean", op("Mul", centred, centred), axes)
    deviation = op("Add", op("Sqrt", variance), eps) if eps_outside else op("Sqrt", op("Add", variance, eps))
    return op("Div", centred, deviation)


@lowers("NormalizeL2")
def normalize_l2(x: Value, axes: Value, *, eps: float, eps_mode: Literal["add", "max"]) -> Value:
    require(size(axes := vector(axes), 0), "an axis to normalise over")
    return op("Div", x, op("Sqrt", op(eps_mode.title(), op("ReduceSumSquare", x, axes), eps)))


@lowers("GRN")
def grn(x: Value, *, bias: float) -> Value:
    return normalize_l2(x, sizes(1), eps=bias, eps_mode="add")


@lowers("LRN")
def lrn(x: Value, axes: Value, *, alpha: float, beta: float, bias: float, size: int) -> Value:
    across = {from_start(axis, rank(x)) for axis in ints(axes)}
    require(size % 2, "a window with a centre")
    if across == {1} and rank(x) == 4:
        return op("LRN", x, alpha=alpha, beta=beta, bias=bias, size=size)
    require(0 not in across and 2 <= rank(x) <= 4, "at most three axes to pool over")
    kernel = [size if axis in across else 1 for axis in range(1, rank(x))]
    margins = [length // 2 for length in kernel]
    squares = pad(unsqueeze(op("Mul", x, x), [1]), margins, margins)
    mean = op("Squeeze", op("AveragePool", squares, kernel_shape=kernel), [1])
    return op("Mul", x, op("Pow", op("Add", op("Mul", mean, alpha), bias), -beta))
