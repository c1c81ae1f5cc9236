"""Resize and Upsample. Each axis in turn becomes a weighted sum of a few gathered positions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from hetero_async.plugin import Array, DType

from .namespace import FLOAT32, FLOAT64, Namespace, Tensor, axis_of, ints, is_integer, numbers
from .registry import kernel


def source_coordinates(
    size: int, new_size: int, scale: float, mode: str, roi: tuple[float, float], precision: DType = FLOAT32
) -> Array:
    """Where in the input each output position lies. By default in float32, as runtimes round it."""
    at, ratio = np.arange(new_size, dtype=precision), precision.type(scale)
    coordinates: Array
    match mode:
        case "asymmetric":
            coordinates = at / ratio
        case "align_corners":
            coordinates = at * (size - 1) / max(new_size - 1, 1)
        case "tf_half_pixel_for_nn":
            coordinates = (at + 0.5) / ratio
        case "tf_crop_and_resize" if new_size == 1:
            coordinates = at + 0.5 * (roi[0] + roi[1]) * (size - 1)
        case "tf_crop_and_resize":
            coordinates = roi[0] * (size - 1) + at * (roi[1] - roi[0]) * (size - 1) / (new_size - 1)
        case "pytorch_half_pixel" if new_size == 1:
            coordinates = at
        case "half_pixel" | "pytorch_half_pixel":
            coordinates = (at + 0.5) / ratio - 0.5
        case "half_pixel_symmetric":
            coordinates = size / 2 * (1 - new_size / (ratio * size)) + (at + 0.5) / ratio - 0.5
        case _:
            raise ValueError(f"unknown coordinate_transformation_mode {mode!r}")
    return coordinates


def nearest_sources(coordinates: Array, size: int, rounding: str) -> Array:
    """A coordinate that only rounding has moved off a tie counts as on it."""
    if coordinates.dtype == FLOAT64:
        ties, slack = np.rint(coordinates * 2) / 2, 1e-9
    else:
        ties, slack = np.floor(coordinates).astype(FLOAT64) + 0.5, 1e-6
    coordinates = np.where(np.abs(coordinates - ties) <= slack, ties, coordinates)
    nearest: Array = {
        "round_prefer_floor": np.ceil(coordinates - 0.5),
        "round_prefer_ceil": np.floor(coordinates + 0.5),
        "floor": np.floor(coordinates),
        "ceil": np.ceil(coordinates),
    }[rounding]
    return nearest.clip(0, size - 1).astype(np.int64)


def filter_weight(xp: Any, distance: Tensor, cubic: float | None) -> Tensor:
    """Of a linear filter, or of a cubic one with that coefficient."""
    if cubic is None:
        return xp.clip(1 - distance, 0, None)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    far = cubic * (((distance - 5) * distance + 8) * distance - 4)
    return xp.where(distance <= 1, near, xp.where(distance < 2, far, 0))


def taps(
    coordinates: Array, size: int, cubic: float | None, stretch: float, exclude_outside: int
) -> tuple[Array, Array]:
    """The positions and weights to sum, one row per tap. Antialiasing stretches the filter."""
    radius = math.ceil((1 if cubic is None else 2) * stretch)
    sources = np.floor(coordinates).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
    distance = np.abs(sources - coordinates) / stretch
    weights = filter_weight(np, distance, cubic)
    if exclude_outside:
        weights = np.where((sources < 0) | (sources >= size), 0, weights)
    total = weights.sum(0)
    return sources.clip(0, size - 1), weights / np.where(total == 0, 1, total)


def _is_given(sizes: Tensor) -> bool:
    return sizes is not None and 0 not in sizes.shape


def _weighted(xp: Namespace, x: Tensor, weights: Array) -> Tensor:
    """`x * weights`, where a weight of 0 shuts out NaN and infinity too."""
    product = x * xp.asarray(weights.astype(xp.dtype(x)))
    return product if weights.all() else xp.where(xp.asarray(weights == 0), 0, product)


def target_sizes(old: Sequence[int], scales: Any, sizes: Any, policy: str) -> tuple[list[int], list[float]]:
    if not _is_given(sizes):
        factors = numbers(scales)
        return [int(np.float32(size) * np.float32(each)) for size, each in zip(old, factors, strict=True)], factors
    new = ints(sizes)
    factors = [wanted / size if size else 1.0 for wanted, size in zip(new, old, strict=True)]
    if policy == "stretch":
        return new, factors
    factor = min(factors) if policy == "not_larger" else max(factors)
    return [int(size * factor + 0.5) for size in old], [factor] * len(old)


@kernel("Resize", since=11, widens=True)
def resize(
    xp: Namespace,
    x: Tensor,
    roi: Tensor = None,
    scales: Any = None,
    sizes: Tensor = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    chosen = [axis_of(axis, x.ndim) for axis in axes] or list(range(x.ndim))
    new_sizes, factors = target_sizes([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    bounds = numbers(roi) if crops else [0.0] * len(chosen) + [1.0] * len(chosen)
    # Sizes give exact coordinates. Scales and regions are float32 already, and 0.3 is meant to be 3 / 10.
    precision = FLOAT64 if mode == "nearest" and _is_given(sizes) and not crops else FLOAT32
    dtype, outside = xp.dtype(x), np.zeros((), bool)
    y = xp.astype(x, FLOAT32) if mode != "nearest" and is_integer(dtype) else x
    for index in reversed(range(len(chosen))):  # the slow gather, along the last axis, while the tensor is small
        axis, scale, region = chosen[index], factors[index], (bounds[index], bounds[index + len(chosen)])
        size, shape = x.shape[axis], [-1 if each == axis else 1 for each in range(x.ndim)]
        if scale == 1 and region == (0, 1) and size == new_sizes[index]:
            continue
        if not size and new_sizes[index]:
            raise ValueError(f"cannot stretch an empty axis to {new_sizes[index]}")
        at = source_coordinates(size, new_sizes[index], scale, coordinate_transformation_mode, region, precision)
        if crops:
            outside = outside | ((at < 0) | (at > size - 1)).reshape(shape)
        if mode == "nearest" or not len(at):
            rounding = nearest_mode or ("ceil" if scale < 1 else "floor")
            y = xp.take(y, xp.asarray(nearest_sources(at, size, rounding)), axis)
            continue
        stretch = 1 / scale if antialias and scale < 1 else 1
        sources, weights = taps(at, size, cubic_coeff_a if mode == "cubic" else None, stretch, exclude_outside)
        terms = (
            _weighted(xp, xp.take(y, xp.asarray(source), axis), weight.reshape(shape))
            for source, weight in zip(sources, weights, strict=True)
        )
        y = reduce(xp.add, terms)
    if xp.dtype(y) != dtype:
        y = xp.clip(xp.rint(y), np.iinfo(dtype).min, np.iinfo(dtype).max)
    return xp.astype(xp.where(xp.asarray(outside), extrapolation_value, y) if outside.any() else y, dtype)


@kernel("Resize", "Upsample", widens=True)
def upsample(xp: Namespace, x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    return resize(xp, x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="")
