"""Kernels for the ops that this device's passes make, and quicker forms of shared ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero_async.plugin import Array, Node, is_foreign
from hetero_async.plugin.rewriting import FUSED, array_at

from ..kernels import indexing, products, quantised
from ..kernels.movement import reshaped
from ..kernels.namespace import FLOAT32, INT32, Namespace, Tensor, number
from ..kernels.quantised import centred, per_row
from . import layout
from .namespace import total
from .registry import kernel

_SCORE_BYTES = 2 << 20
_ALWAYS_EXACT_DEPTH = 2**24 // (255 * 255)


@kernel("Reorder", domain=FUSED)
def reorder(xp: Namespace, x: Tensor, *, channels_last: bool) -> Tensor:
    return layout.channels_last(x) if channels_last else layout.contiguous(x)


@kernel("ReshapeChannelsLast", domain=FUSED)
def reshape_channels_last(xp: Namespace, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """A Reshape and a Reorder. Where it merges two axes into the channel, as a channel shuffle does, one copy."""
    target = np.broadcast_to(0, x.shape).reshape(reshaped(x.shape, shape, allowzero)).shape
    if x.ndim < 4 or target != (x.shape[0], x.shape[1] * x.shape[2], *x.shape[3:]):
        return layout.channels_last(x.reshape(target))
    merged = layout.contiguous(x.transpose(0, *range(3, x.ndim), 1, 2))
    return layout.from_last(merged.reshape(target[0], *target[2:], target[1]))


@kernel("ScaledAttention", domain=FUSED, widens=True)
def attention(xp: Namespace, q: Tensor, k: Tensor, v: Tensor, mask: Tensor = None, *, scale: float) -> Tensor:
    """Works in place on the scores of a few heads at a time, and normalises the smaller result instead of them."""
    operands = [x for x in (q, k, v, mask) if x is not None]
    if any(x.ndim != 4 or not x.size for x in (q, k, v)) or not _fits(mask, q, k, v):
        return products.scaled_attention(xp, q, k, v, mask, scale=scale)
    (batch, heads, length, _), keys = q.shape, k.shape[3]
    # Heads come side by side, as the next layer wants them.
    y = layout.scratch(q, (batch, length, heads, v.shape[3])).transpose(0, 2, 1, 3)
    sums = layout.scratch(q, (batch, length, heads, 1)).transpose(0, 2, 1, 3)
    operands[0] = q if scale == 1 else q * scale
    operands[3:] = [np.broadcast_to(each, (batch, heads, length, keys)) for each in operands[3:]]
    for band in layout.bands((batch, heads), max(1, _SCORE_BYTES // (length * keys * q.itemsize))):
        queries, transposed_keys, values, *masks = (x[band] for x in operands)
        scores = np.matmul(queries, transposed_keys)
        for each in masks:
            scores += each
        scores -= np.maximum.reduce(scores, -1, keepdims=True)
        np.exp(scores, out=scores)
        sums[band] = total(scores, (-1,), keepdims=True)
        np.matmul(scores, values, out=y[band])
    y /= sums
    return y


def _fits(mask: Tensor, q: Tensor, k: Tensor, v: Tensor) -> bool:
    scores = (*q.shape[:3], k.shape[3])
    return q.shape[:2] == k.shape[:2] == v.shape[:2] and (mask is None or broadcasts(mask.shape, scores))


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    return len(shape) <= len(to) and all(a in (1, b) for a, b in zip(shape[::-1], to[::-1], strict=False))


def _may_not_be_finite(op: Node) -> bool:
    slope = array_at(op, 1)
    return slope is None or not np.isfinite(slope).all()


@kernel("PRelu", unless=_may_not_be_finite)
def prelu(xp: Namespace, x: Tensor, slope: Tensor) -> Tensor:
    """Choosing element by element is slower."""
    return xp.clip(x, None, 0) * slope + xp.clip(x, 0, None)


@kernel("TopK")
def top_k(xp: Namespace, x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    """Sorts only the elements that reach each row's k-th value."""
    count, rows = number(k), np.moveaxis(x, axis, -1)
    if not x.size or not 0 < count * 4 <= rows.shape[-1] or is_foreign(x.dtype):
        return indexing.top_k(xp, x, k, axis=axis, largest=largest)
    at = -count if largest else count - 1
    edge = np.partition(rows, at)[..., at, None]
    places = np.flatnonzero(~(rows < edge if largest else rows > edge))
    if len(places) != edge.size * count:  # ties at the edge, or NaNs
        return indexing.top_k(xp, x, k, axis=axis, largest=largest)
    places = (places % rows.shape[-1]).reshape(*rows.shape[:-1], count)
    values, order = indexing.top_k(xp, np.take_along_axis(rows, places, -1), k, largest=largest)
    return np.moveaxis(values, -1, axis), np.moveaxis(np.take_along_axis(places, order, -1), -1, axis)


def exact_depth(weights: Array) -> int:
    """How many rows of whole-numbered weights float32 can sum exactly, against inputs up to 255 in magnitude."""
    parts = 1
    while True:
        depth = max(1, math.ceil(len(weights) / parts))
        sums = (np.abs(weights[start : start + depth]).sum(0).max() for start in range(0, len(weights), depth))
        if all(float(each) * 255 <= 2**24 for each in sums):
            return depth
        parts += 1


def centred_weights(weights: Tensor, zero_point: Tensor) -> Tensor:
    floats = weights.astype(FLOAT32)
    if zero_point is not None:
        floats -= zero_point.astype(FLOAT32)
    return floats


@kernel("MatMulInteger")
def matmul_integer(xp: Namespace, a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None) -> Tensor:
    """Converting the weights is most of the work, and float32 is half the bytes."""
    if b.ndim != 2 or not b.size or (b_zero is not None and b_zero.ndim > 2):
        return quantised.matmul_integer(xp, a, b, a_zero, b_zero)
    return packed_matmul_integer(xp, a, centred_weights(b, b_zero), a_zero, depth=_ALWAYS_EXACT_DEPTH)


@kernel("PackedMatMulInteger", domain=FUSED)
def packed_matmul_integer(
    xp: Namespace, a: Tensor, weights: Tensor, a_zero: Tensor = None, *, depth: int
) -> Tensor:
    a = centred(xp, a, per_row(a_zero), FLOAT32)
    if a.shape[-1] != len(weights):
        raise ValueError(f"cannot multiply shapes {a.shape} and {weights.shape}")
    y = None
    for start in range(0, len(weights), depth):
        part = xp.matmul(a[..., start : start + depth], weights[start : start + depth]).astype(INT32)
        y = part if y is None else y + part
    return y
