"""Convolutions, computed with the channel as the fastest axis of inputs, weights and outputs."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..kernels.geometry import Window, sliding_window, transposed_window
from ..kernels.movement import pad_or_crop
from ..kernels.namespace import FLOAT32, FLOAT64, INT32, Namespace, Tensor
from ..kernels.quantised import centred, qlinear_conv
from .layout import bands, contiguous, from_last, padded, scratch, to_last
from .registry import kernel

_BAND_BYTES = 1 << 20
_BAND_ROWS = 512
"""Patches are gathered a band at a time, to stay in cache. With fewer rows, BLAS mostly repacks the weights."""
_LONG_ROW = 1024


def method(weight_shape: Sequence[Any], group: int) -> str:
    if group > 1 and weight_shape[0] == group and weight_shape[1] == 1:
        return "depthwise"
    return "pointwise" if all(size == 1 for size in weight_shape[2:]) else "im2col"


@kernel("Conv", widens=True)
def conv(
    xp: Namespace,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    if x.shape[1] != w.shape[1] * group or w.shape[0] % group:
        raise ValueError(f"weights of shape {w.shape} in {group} groups do not fit an input of shape {x.shape}")
    window = sliding_window(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    y = scratch(x, (x.shape[0], *window.output, w.shape[0]))
    if y.size:
        patches = _patches(padded(contiguous(to_last(x)), [(0, 0), *window.pads, (0, 0)], 0), window)
        if method(w.shape, group) == "depthwise":
            _depthwise(patches, to_last(w)[..., 0], y, window)
        else:
            _by_matrix(patches, to_last(w).reshape(group, w.shape[0] // group, -1).transpose(0, 2, 1), y)
        if bias is not None:
            _add_bias(y, bias)
    return from_last(y)


def _patches(x: Tensor, window: Window) -> Tensor:
    """A view of shape (batch, *output, *kernel, channels)."""
    rank = len(window.kernel)
    spans = [(size - 1) * step + 1 for size, step in zip(window.kernel, window.dilations, strict=True)]
    if max(spans) == 1:
        view = x[(..., *[None] * rank, slice(None))]
    else:
        view = sliding_window_view(x, spans, tuple(range(1, rank + 1)))
        view = view.transpose(*range(rank + 1), *range(rank + 2, 2 * rank + 2), rank + 1)
    return view[(slice(None), *[slice(None, None, step) for step in window.strides + window.dilations])]


def _by_matrix(patches: Tensor, matrices: Tensor, y: Tensor) -> None:
    groups, depth, _ = matrices.shape
    outer = y.ndim - 1
    patches = patches.reshape(*patches.shape[:-1], groups, patches.shape[-1] // groups)
    patches = patches.transpose(*range(outer), patches.ndim - 2, *range(outer, patches.ndim - 2), patches.ndim - 1)
    rows = max(_BAND_ROWS, _BAND_BYTES // max(1, groups * depth * y.itemsize))
    for band in [(...,)] if patches.flags.c_contiguous else bands(y.shape[:-1], rows):
        target = y[band].reshape(-1, groups, matrices.shape[2])
        source = patches[band]
        if not source.flags.c_contiguous:
            np.copyto(source := scratch(y, source.shape), patches[band])
        source = source.reshape(len(target), groups, depth)
        np.matmul(source.transpose(1, 0, 2), matrices, out=target.transpose(1, 0, 2))


def _run_length(count: int, channels: int) -> int:
    """How many of `count` neighbouring positions to treat as one, since NumPy is slow on short rows."""
    return next(n for n in range(min(count, max(1, _LONG_ROW // channels)), 0, -1) if count % n == 0)


def _depthwise(patches: Tensor, w: Tensor, y: Tensor, window: Window) -> None:
    rank, (*outer, width, channels) = len(window.kernel), y.shape
    run = _run_length(width, channels) if window.strides[-1] == 1 else 1
    patches = patches.reshape(*outer, width // run, run, *window.kernel, channels)
    patches = np.moveaxis(patches, rank + 1, -2).reshape(*outer, width // run, *window.kernel, run * channels)
    taps = "ijklmn"[:rank]
    weights = contiguous(np.tile(np.moveaxis(w, 0, -1), run))
    np.einsum(f"...{taps}c,{taps}c->...c", patches, weights, out=y.reshape(*outer, width // run, run * channels))


def _add_bias(y: Tensor, bias: Tensor) -> None:
    run = _run_length(y.size // y.shape[-1], y.shape[-1]) if y.size > 16 * _LONG_ROW else 1
    rows = y.reshape(-1, run * y.shape[-1])
    rows += np.tile(bias, run) if run > 1 else bias


@kernel("ConvTranspose", widens=True)
def conv_transpose(
    xp: Namespace,
    x: Tensor,
    w: Tensor,
    bias: Tensor = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    (batch, depth, *sizes), width = x.shape, w.shape[1]
    window = transposed_window(sizes, w.shape[2:], strides, dilations, pads, auto_pad, output_padding, output_shape)
    rows = contiguous(to_last(x)).reshape(batch * math.prod(sizes), group, depth // group).transpose(1, 0, 2)
    matrices = to_last(w).reshape(group, depth // group, math.prod(w.shape[1:]))
    spread = np.matmul(rows, matrices).transpose(1, 0, 2)
    spread = spread.reshape(batch, *sizes, group, *window.kernel, width)
    full = [size + sum(pair) for size, pair in zip(window.output, window.pads, strict=True)]
    y = scratch(x, (batch, *full, group, width))
    y[...] = 0
    reverse = window._replace(output=tuple(sizes))
    for tap in product(*map(range, window.kernel)):
        part = y[(slice(None), *[reverse.tap(axis, offset) for axis, offset in enumerate(tap)])]
        part += spread[(..., *tap, slice(None))]
    crops = [(0, 0), *[(-before, -after) for before, after in window.pads], (0, 0)]
    y = pad_or_crop(xp, y.reshape(batch, *full, group * width), crops, 0)
    return from_last(contiguous(y) if bias is None else y + bias)


@kernel("ConvInteger")
def conv_integer(
    xp: Namespace, x: Tensor, w: Tensor, x_zero: Tensor = None, w_zero: Tensor = None, **window: Any
) -> Tensor:
    w_zero = None if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
    # float32 holds whole numbers up to 2^24, and no partial sum passes the sum of magnitudes.
    weights = centred(xp, w, w_zero, FLOAT32)
    dtype = FLOAT32 if np.abs(weights).sum(tuple(range(1, w.ndim))).max(initial=0) * 255 < 2**24 else FLOAT64
    return conv(xp, centred(xp, x, x_zero, dtype), xp.astype(weights, dtype), **window).astype(INT32)


kernel("QLinearConv")(partial(qlinear_conv, conv_integer))
