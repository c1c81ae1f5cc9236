"""Whether two results are the same, up to float rounding."""

from typing import Any

import numpy as np
from attrs import evolve, frozen

from ..graph.dtypes import is_foreign
from ..graph.types import Array

_LAST_PLACES = 8
"""The least tolerance for a narrow float, in units of its last place."""
_SAMPLED = 4096
_SHALLOW_NODES, _MOST_BY_NORM = 10, 0.2
_FLUSHED = float(np.finfo(np.float32).tiny)
"""Runtimes may flush smaller numbers to zero."""
_MOST_FLIPPED = 0.25
"""Of a quantiser's codes. One that truncates where it should round gets half of them wrong."""


@frozen
class Tolerance:
    relative: float = 1e-3
    """How far an element may be off, as a share of its own size plus the usual size in its tensor."""
    by_norm: float = 0.0
    """How far a whole tensor may be off instead. Only for arithmetic in less than float32."""
    outliers: float = 1.0
    """How many times as far single elements may be off, in a tensor that as a whole is well within `relative`."""
    rounding: float = 1e-5
    """The most that rounding can have moved an operand, as a share of its size."""


EXACT = Tolerance()
DEEP = Tolerance(outliers=10)
"""For hundreds of nodes in a row, through which rounding adds up."""
REDUCED = Tolerance(by_norm=0.05, rounding=2**-6)


def reduced_over(nodes: int) -> Tolerance:
    """Each node of a run in bf16 rounds, and the errors add up as a random walk: to a tenth in MobileNet."""
    return evolve(REDUCED, by_norm=min(_MOST_BY_NORM, REDUCED.by_norm * max(1.0, nodes / _SHALLOW_NODES) ** 0.5))


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and ("float" in value.dtype.name or value.dtype.kind == "c")


def mismatch(found: Any, expected: Any, tolerance: Tolerance = EXACT, step: float = 0) -> str | None:
    """How two values differ, or None. A few elements may be off by `step`, which is that of a quantiser."""
    if isinstance(found, dict) and isinstance(expected, dict) and found.keys() == expected.keys():
        found, expected = np.array([found[key] for key in expected]), np.array(list(expected.values()))
    if isinstance(found, list) and isinstance(expected, list):
        if len(found) != len(expected):
            return f"{len(found)} items, expected {len(expected)}"
        details = (mismatch(*pair, tolerance) for pair in zip(found, expected, strict=True))
        return next((f"item {index}: {detail}" for index, detail in enumerate(details) if detail), None)
    if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)):
        return None if found is expected else f"{found!r:.60}, expected {expected!r:.60}"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)}, expected {expected.dtype}{list(expected.shape)}"
    with np.errstate(all="ignore"):
        wrong = _beyond_rounding(found, expected, tolerance.relative) if is_float(expected) else found != expected
        if not (count := np.count_nonzero(wrong)):
            return None
        if step and count <= 1 + _MOST_FLIPPED * expected.size:
            if np.abs(_wide(found)[wrong] - _wide(expected)[wrong]).max() <= 1.01 * step:
                return None
        elif is_float(expected) and _is_close_as_a_whole(found, expected, tolerance):
            return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{count} of {expected.size} elements; at {list(at)} it is {found[at]!s}, expected {expected[at]!s}"


def _is_close_as_a_whole(found: Array, expected: Array, tolerance: Tolerance) -> bool:
    error, size = distance(found, expected), _norm(expected)
    if error <= tolerance.by_norm * size:
        return True
    farthest = tolerance.relative * tolerance.outliers
    return error <= tolerance.relative / 4 * size and not _beyond_rounding(found, expected, farthest).any()


def distance(first: Any, second: Any) -> float:
    """The norm of the difference. Infinite if the two cannot be subtracted, or differ where one is not finite."""
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    if not arrays or first.shape != second.shape or first.dtype.hasobject:
        return np.inf if mismatch(first, second) else 0.0
    first, second = _wide(first, np.float64), _wide(second, np.float64)
    with np.errstate(all="ignore"):
        differs = (first != second) & ~(np.isnan(first) & np.isnan(second))
        return float(np.nan_to_num(np.linalg.norm(first[differs] - second[differs]), nan=np.inf, posinf=np.inf))


def relative_error(found: Any, expected: Any) -> float:
    """By norm. Values other than floats, such as labels, have no small errors: they are equal or not."""
    if isinstance(found, dict) and isinstance(expected, dict) and found.keys() == expected.keys():
        found, expected = np.array([found[key] for key in expected]), np.array(list(expected.values()))
    if isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        return max(map(relative_error, found, expected), default=0.0)
    if not (error := distance(found, expected)):
        return 0.0
    return error / size if is_float(expected) and (size := _norm(expected)) else np.inf


def _norm(array: Array) -> float:
    wide = _wide(array, np.float64)
    return float(np.linalg.norm(wide[np.isfinite(wide)]))


def _wide(array: Array, least: type = np.float32) -> Array:
    return array.astype(least if is_foreign(array.dtype) else np.result_type(array, least), copy=False)


def _beyond_rounding(found: Array, expected: Array, relative: float) -> Array:
    if expected.dtype.itemsize <= 2:
        relative = max(relative, _LAST_PLACES * float(np.spacing(np.ones((), expected.dtype))))
    found, expected = _wide(found), _wide(expected)
    sample = np.abs(expected.ravel()[:: expected.size // _SAMPLED | 1]).astype(np.float64)
    sample = sample[np.isfinite(sample) & (sample > 0)]
    # A few huge elements, as in a mask, must not excuse all the others.
    usual = min(sample.mean(), 30 * np.median(sample)) if sample.size else 0.0
    floor = max(float(relative * usual), _FLUSHED)
    return ~np.isclose(found, expected, rtol=relative, atol=floor, equal_nan=True)
