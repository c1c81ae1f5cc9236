"""Operators that rescale a tensor by its own or by stored statistics."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from hetero_async.plugin import Node
from hetero_async.plugin.rewriting import FUSED

from .namespace import FLOAT32, Namespace, Tensor, axis_of
from .registry import kernel


def per_channel(x: Tensor, rank: int) -> Tensor:
    """Parameters that start at axis 1, shaped to broadcast against a tensor of `rank`."""
    return x.reshape((*x.shape, *[1] * (rank - 1 - x.ndim)))


def _standardised(xp: Namespace, x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` at mean 0 and variance 1, its mean, and the reciprocal of its standard deviation."""
    mean = xp.mean(x, tuple(axes), keepdims=True)
    centred = x - mean
    factor = reciprocal_rms(xp, centred, axes, epsilon)
    return centred * factor, mean, factor


def reciprocal_rms(xp: Namespace, x: Tensor, axes: Sequence[int], epsilon: float) -> Tensor:
    return xp.reciprocal(xp.sqrt(xp.mean(x * x, tuple(axes), keepdims=True) + epsilon))


def _trains_as_old_opsets_do(op: Node) -> bool:
    return len(op.outputs) > 1 and not op.attributes.get("training_mode")


@kernel("BatchNormalization", unless=_trains_as_old_opsets_do, widens=True)
def batch_norm(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Any:
    if training_mode:
        axes = (0, *range(2, x.ndim))
        y, own_mean, _ = _standardised(xp, x, axes, epsilon)
        seen = own_mean.reshape(-1), xp.mean((x - own_mean) ** 2, axes)
        running = [old * momentum + new * (1 - momentum) for old, new in zip((mean, variance), seen, strict=True)]
        return channel_affine(xp, y, scale, bias), *[xp.astype(each, xp.dtype(mean)) for each in running]
    factor = scale / xp.sqrt(variance + epsilon)
    return channel_affine(xp, x, factor, bias - mean * factor)


@kernel("ChannelAffine", domain=FUSED, widens=True)
def channel_affine(xp: Namespace, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    scale, shift = (per_channel(xp.astype(each, xp.dtype(x)), x.ndim) for each in (scale, shift))
    return x * scale + shift


@kernel("LayerNormalization", widens=True)
def layer_norm(
    xp: Namespace,
    x: Tensor,
    scale: Tensor = None,
    bias: Tensor = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Any:
    """Unlike ONNX's, it may have no scale: a pass makes such nodes."""
    y, mean, factor = _standardised(xp, x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    y = y if scale is None else y * scale
    y = y if bias is None else y + bias
    return y if outputs == 1 else (y, xp.astype(mean, FLOAT32), xp.astype(factor, FLOAT32))


@kernel("RMSNormalization", widens=True)
def rms_norm(
    xp: Namespace, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    normalised = x * reciprocal_rms(xp, x, range(axis_of(axis, x.ndim), x.ndim), epsilon)
    return xp.astype(normalised, xp.dtype(scale)) * scale


@kernel("InstanceNormalization", widens=True)
def instance_norm(xp: Namespace, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return channel_affine(xp, _standardised(xp, x, range(2, x.ndim), epsilon)[0], scale, bias)


@kernel("GroupNormalization", widens=True)
def group_norm(
    xp: Namespace,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    groups = x.reshape((x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:]))
    y = _standardised(xp, groups, range(2, groups.ndim), epsilon)[0]
    # Opset 18 has a scale per group, and opset 21 one per channel.
    return channel_affine(xp, y, scale.reshape((num_groups, -1)), bias.reshape((num_groups, -1))).reshape(x.shape)


@kernel("MeanVarianceNormalization", since=9, widens=True)
def mean_variance_norm(
    xp: Namespace, x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    centred = x - xp.mean(x, tuple(axes), keepdims=True)
    return centred / (xp.sqrt(xp.mean(centred * centred, tuple(axes), keepdims=True)) + epsilon)


@kernel("LpNormalization", widens=True)
def lp_norm(xp: Namespace, x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    total = xp.sum(xp.abs(x) if p == 1 else x * x, (axis,), keepdims=True)
    return x / xp.where(total == 0, 1, total if p == 1 else xp.sqrt(total))


@kernel("LRN", widens=True)
def local_response_norm(
    xp: Namespace, x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = xp.pad(x * x, [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)], 0)
    base = reduce(xp.add, [squares[:, start : start + x.shape[1]] for start in range(size)]) * (alpha / size) + bias
    if beta == 0.75:  # the usual value, and two roots cost a tenth of a power
        root = xp.sqrt(base)
        return x / (root * xp.sqrt(root))
    return x / base**beta
