"""Convolutions and pools."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from hetero_async.plugin import Node
from hetero_async.plugin.rewriting import operand, rank_of

from ..kernels.geometry import Window, sliding_window, transposed_window
from ..kernels.movement import pad_or_crop
from ..kernels.namespace import FLOAT32, FLOAT64, INT32, Tensor, is_integer
from ..kernels.normalisation import per_channel
from ..kernels.quantised import centred, qlinear_conv
from .registry import kernel

_UNPADDED = [(0, 0), (0, 0)]


def _has_too_many_axes(op: Node) -> bool:
    x = operand(op, 0)
    return len(op.attributes.get("kernel_shape", ())) > 3 or (x is not None and (rank_of(x) or 0) > 5)


def _convolution(
    xp: Any, x: Tensor, w: Tensor, bias: Tensor, window: Window, pads: Sequence[int], group: int, transposed: bool
) -> Tensor:
    """The public functions take TF32, which cuDNN uses by default, from a setting of the whole process."""
    cudnn = torch.backends.cudnn
    geometry = (window.strides, pads, window.dilations, transposed, [0] * len(pads), group)
    return torch._convolution(
        x, w, bias, *geometry, cudnn.benchmark, cudnn.deterministic, cudnn.enabled, xp.allow_tf32
    )


@kernel("Conv", unless=_has_too_many_axes)
def conv(
    xp: Any,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    window = sliding_window(x.shape[2:], w.shape[2:], **geometry)
    if 0 in window.output:
        return x.new_zeros((x.shape[0], w.shape[0], *window.output))
    even = [min(pair) for pair in window.pads]
    if any(before != after for before, after in window.pads):
        x = xp.pad(
            x, [(before - both, after - both) for (before, after), both in zip(window.pads, even, strict=True)], 0
        )
    return _convolution(xp, x, w, bias, window, even, group, False)


@kernel("ConvTranspose", unless=_has_too_many_axes)
def conv_transpose(
    xp: Any,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    **geometry: Any,
) -> Tensor:
    window = transposed_window(x.shape[2:], w.shape[2:], **geometry)
    full = _convolution(xp, x, w, None, window, [0] * len(window.kernel), group, True)
    y = pad_or_crop(xp, full, [*_UNPADDED, *[(-before, -after) for before, after in window.pads]], 0)
    return y if bias is None else y + per_channel(bias, x.ndim)


@kernel("ConvInteger", unless=_has_too_many_axes)
def conv_integer(
    xp: Any, x: Tensor, w: Tensor, x_zero: Tensor = None, w_zero: Tensor = None, **window: Any
) -> Tensor:
    """In float64, and rounded, since cuDNN may choose an algorithm whose steps are not whole numbers."""
    w_zero = None if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
    sums = conv(xp, centred(xp, x, x_zero, FLOAT64), centred(xp, w, w_zero, FLOAT64), **window)
    return xp.astype(sums.round(), INT32)


kernel("QLinearConv", unless=_has_too_many_axes)(partial(qlinear_conv, conv_integer))


def _native_pads(window: Window) -> list[int] | None:
    """PyTorch's pools pad both sides alike, and by no more than half a window."""
    pairs = zip(window.reach, window.kernel, strict=True)
    return [pair[0] for pair in window.reach] if all(a == b <= size // 2 for (a, b), size in pairs) else None


def _pool(kind: str, x: Tensor, window: Window, pads: Sequence[int] | None, **options: Any) -> Tensor:
    pool = getattr(functional, f"{kind}_pool{len(window.kernel)}d")
    return pool(x, window.kernel, window.strides, pads or 0, **options)


@kernel("MaxPool", unless=lambda op: _has_too_many_axes(op) or len(op.outputs) > 1)
def max_pool(xp: Any, x: Tensor, *, kernel_shape: Sequence[int], storage_order: int = 0, **geometry: Any) -> Tensor:
    window, dtype = sliding_window(x.shape[2:], kernel_shape, **geometry), xp.dtype(x)
    x = xp.astype(x, FLOAT32) if is_integer(dtype) else x  # bytes, which CUDA does not pool
    if (pads := _native_pads(window)) is None:
        x = xp.pad(x, window.reach, -math.inf)
    return xp.astype(_pool("max", x, window, pads, dilation=window.dilations), dtype)


def _is_dilated_or_too_deep(op: Node) -> bool:
    return _has_too_many_axes(op) or any(step != 1 for step in op.attributes.get("dilations", ()))


def _window_sums(xp: Any, x: Tensor, window: Window) -> Tensor:
    return _pool("avg", xp.pad(x, window.reach, 0), window, None) * math.prod(window.kernel)


@kernel("AveragePool", unless=_is_dilated_or_too_deep, widens=True)
def average_pool(
    xp: Any, x: Tensor, *, kernel_shape: Sequence[int], count_include_pad: int = 0, **geometry: Any
) -> Tensor:
    window = sliding_window(x.shape[2:], kernel_shape, **geometry)
    fits = all(size >= width for size, width in zip(x.shape[2:], window.kernel, strict=True))
    if fits and not any(window.overhang) and (pads := _native_pads(window)) is not None:
        return _pool("avg", x, window, pads, count_include_pad=bool(count_include_pad))
    counts = window.counts(x.shape[2:], with_pads=bool(count_include_pad))
    return _window_sums(xp, x, window) / xp.asarray(counts.astype(xp.dtype(x)))


@kernel("LpPool", unless=_is_dilated_or_too_deep, widens=True)
def lp_pool(xp: Any, x: Tensor, *, kernel_shape: Sequence[int], p: int = 2, **geometry: Any) -> Tensor:
    return _window_sums(xp, x.abs() ** p, sliding_window(x.shape[2:], kernel_shape, **geometry)) ** (1 / p)
