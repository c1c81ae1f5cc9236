"""Operators of detection and warping: reading an image at computed places, and choosing among boxes."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from hetero_async.plugin import Array

from .indexing import positions
from .namespace import INT64, Namespace, Tensor, ints, number
from .registry import kernel
from .resize import filter_weight


def _kept_inside(xp: Namespace, at: Tensor, size: int, padding_mode: str, align_corners: int) -> Tensor:
    if padding_mode == "reflection":
        low, span = (0, size - 1) if align_corners else (-0.5, size)
        at = span - xp.abs(xp.remainder(at - low, 2 * span) - span) + low if span else at * 0
    return xp.clip(at, 0, size - 1)


def _grid_taps(
    xp: Namespace, at: Tensor, size: int, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the positions to read and their weights."""
    at = (at + 1) / 2 * (size - 1) if align_corners else ((at + 1) * size - 1) / 2
    cubic = -0.75 if mode.endswith("cubic") else None
    if mode == "nearest":
        at = xp.rint(at)
    offsets = (0,) if mode == "nearest" else (0, 1) if cubic is None else (-1, 0, 1, 2)
    taps = []
    for offset in offsets:
        source = xp.floor(at) + offset
        weight = filter_weight(xp, xp.abs(source - at), cubic)
        if padding_mode == "zeros":
            weight = xp.where((source >= 0) & (source < size), weight, 0)
        inside = _kept_inside(xp, source, size, padding_mode, align_corners)
        taps.append((xp.clip(xp.astype(inside, INT64), 0, size - 1), weight))  # a NaN becomes any integer
    return taps


@kernel("GridSample", widens=True)
def grid_sample(
    xp: Namespace,
    x: Tensor,
    grid: Tensor,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    per_axis = [
        _grid_taps(xp, grid[..., ~axis], size, mode, padding_mode, align_corners)
        for axis, size in enumerate(x.shape[2:])
    ]
    image, rows = xp.moveaxis(x, 1, -1), positions(xp, x.shape[0], 0, x.ndim - 1)

    def term(taps: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        weights = reduce(xp.multiply, [weight for _, weight in taps])[..., None]
        read = image[(rows, *[source for source, _ in taps])]
        return xp.where(weights == 0, 0, read * weights)  # or a NaN at the edge would fill the padding

    return xp.astype(xp.moveaxis(reduce(xp.add, map(term, product(*per_axis))), -1, 1), xp.dtype(x))


def _bin_weights(start: float, length: float, bins: int, samples: int, size: int) -> Array:
    """Of shape (bins, size): what each position along one axis gives to each bin's mean of linear samples."""
    samples = samples or max(math.ceil(length / bins), 0)
    at = start + (np.arange(bins * samples) + 0.5) * (length / bins / max(samples, 1))
    weights: Array = filter_weight(np, np.abs(np.arange(size) - at.clip(0, size - 1)[:, None]), None)
    weights[(at < -1) | (at > size)] = 0
    return weights.reshape(bins, samples, size).sum(1) / max(samples, 1)  # type: ignore[no-any-return]


def _pooled(xp: Namespace, weights: Array, x: Tensor, is_finite: bool) -> Tensor:
    """`weights @ x`. Unless all is finite, each bin reads only its own positions, since 0 times NaN is NaN."""
    if is_finite:
        return xp.matmul(xp.asarray(weights), x)
    bins = [xp.matmul(xp.asarray(row[row != 0]), xp.take(x, xp.asarray(np.flatnonzero(row)), 1)) for row in weights]
    return xp.stack(bins, 1)


def _register_roi_align(since: int, default_mode: str) -> None:
    @kernel("RoiAlign", since=since, unless=lambda op: op.attributes.get("mode") == "max", widens=True)
    def roi_align(
        xp: Namespace,
        x: Tensor,
        rois: Tensor,
        batch_indices: Tensor,
        *,
        coordinate_transformation_mode: str = default_mode,
        mode: str = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Tensor:
        is_centred, dtype, bins = (
            coordinate_transformation_mode == "half_pixel",
            xp.dtype(x),
            (output_height, output_width),
        )
        boxes = xp.host(rois) * np.float32(spatial_scale) - (0.5 if is_centred else 0)
        pooled, is_finite = [], math.isfinite(number(xp.sum(x, (0, 1, 2, 3))))
        for row, (left, top, right, bottom) in zip(ints(batch_indices), boxes, strict=True):
            if not 0 <= row < x.shape[0]:
                raise IndexError(f"a box is for image {row} of {x.shape[0]}")
            window, matrices = [], []
            for start, end, count, size in zip((top, left), (bottom, right), bins, x.shape[2:], strict=True):
                weights = _bin_weights(
                    start, end - start if is_centred else max(end - start, 1), count, sampling_ratio, size
                )
                used = np.flatnonzero(weights.any(0))
                window.append(slice(int(used[0]), int(used[-1]) + 1) if used.size else slice(1))
                matrices.append(weights[:, window[-1]].astype(dtype))
            patch = x[row, :, window[0], window[1]]
            for matrix in matrices:
                patch = xp.transpose(_pooled(xp, matrix, patch, is_finite), (0, 2, 1))
            pooled.append(patch)
        return xp.stack(pooled, 0) if pooled else xp.full((0, x.shape[1], *bins), 0, dtype)


_register_roi_align(10, "output_half_pixel")
_register_roi_align(16, "half_pixel")


@kernel("NonMaxSuppression")
def non_max_suppression(
    xp: Namespace,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor = None,
    iou_threshold: Tensor = None,
    score_threshold: Tensor = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    """On the host, since each choice depends on the one before."""
    corners, ranks = xp.host(boxes), xp.host(scores)
    first, second = corners[..., :2], corners[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas = (high - low).prod(-1)
    limit, overlap_limit = (0 if each is None else number(each) for each in (most, iou_threshold))
    is_candidate = np.ones(ranks.shape, bool) if score_threshold is None else ranks > number(score_threshold)
    chosen = []
    for image, category in np.argwhere(is_candidate.any(-1)):
        left = np.flatnonzero(is_candidate[image, category])
        left = left[np.argsort(-ranks[image, category, left], kind="stable")]
        for _ in range(min(limit, len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            chosen.append((image, category, best))
            sides = np.minimum(high[image, left], high[image, best]) - np.maximum(
                low[image, left], low[image, best]
            )
            shared = np.maximum(sides, 0).prod(-1)
            left = left[~(shared / (areas[image, left] + areas[image, best] - shared) > overlap_limit)]
    return xp.asarray(np.array(chosen, INT64).reshape(-1, 3))
