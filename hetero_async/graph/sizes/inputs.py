"""Facts about a model's inputs, in symbols that a call gives values to."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..node import Value, constant_of
from ..types import Array, Bounds, TensorType
from .expressions import Dim, symbol
from .facts import Fact, Span, holding, span_of_type, vector

Source: TypeAlias = tuple[str, int, int]
"""A key of `READINGS`, the position of an input, and which axis, element or column of it. -1 is all columns."""

Outline: TypeAlias = tuple[int | None, ...]
"""An input's shape, with None for each size that is left open."""

LARGEST_OPEN_SIZE = 1 << 24
"""An open size is from 1 to this. Empty tensors are the special case in most rules, so they get an analysis of
their own."""

_FEW = 32


def _extreme(pick: Callable[..., Any], of_array: np.ufunc) -> Callable[[Array, int], int]:
    def read(array: Array, column: int) -> int:
        array = array if column < 0 else array[..., column]
        return int(of_array.reduce(array, None) if array.size > _FEW else pick(array.ravel().tolist(), default=0))

    return read


def _is_finite(array: Array, _: int) -> bool:
    # A sum of squares is one quick pass. It is not finite if any element is not, but it may also overflow.
    return (array.dtype == np.float32 and math.isfinite(np.vdot(array, array))) or bool(np.isfinite(array).all())


def _is_usual_mask(array: Array, _: int) -> bool:
    """Minus infinity may hide all of a row but one element. A softmax of nothing is NaN."""
    return not array.size or bool(np.isfinite(np.atleast_1d(array).max(-1)).all())


READINGS: dict[str, Callable[[Array, int], Any]] = {
    "size": lambda array, axis: array.shape[axis],
    "element": lambda array, index: array.item(index) + 0,
    "least": _extreme(min, np.minimum),
    "greatest": _extreme(max, np.maximum),
    "is_finite": _is_finite,
    "is_below_infinity": _is_usual_mask,
}


def reader(inputs: Sequence[Any]) -> Callable[[Source], Any]:
    return lambda source: READINGS[source[0]](inputs[source[1]], source[2])


def outline_of(value: Value) -> Outline | None:
    """What the type says."""
    return None if value.shape is None else tuple([dim if isinstance(dim, int) else None for dim in value.shape])


def entering(
    value: Value, position: int, outline: Outline | None, *, decides: bool, largest: int = LARGEST_OPEN_SIZE
) -> Fact:
    """`decides` says that its elements matter to sizes, so that each gets a symbol if there are few."""
    if (array := constant_of(value)) is not None:
        return holding(array)
    if outline is None or not isinstance(value.type, TensorType):
        return Fact(None, value.dtype)
    declared = value.shape if value.shape and len(value.shape) == len(outline) else [None] * len(outline)
    dims: list[Dim] = []
    for axis, (size, dim) in enumerate(zip(outline, declared, strict=True)):
        most = min(largest, dim.high or largest) if isinstance(dim, Bounds) else largest
        dims.append(symbol(("size", position, axis), 1, most) if size is None else size)
    fact = Fact(tuple(dims), value.dtype)
    low, high = span_of_type(value.dtype)[:2] if fact.is_integer else (-math.inf, math.inf)

    def span(column: int) -> Span:
        least, greatest = (symbol((end, position, column), low, high) for end in ("least", "greatest"))  # type: ignore[arg-type]
        return Span(least, greatest, is_tight=True)

    if fact.is_integer:
        fact.known_span, fact.columns = span(-1), span
    if decides and fact.is_small and (fact.is_integer or value.dtype in (np.float32, np.float64)):
        entries = [symbol(("element", position, index), low, high) for index in range(fact.count)]  # type: ignore[arg-type]
        fact.entries = vector(entries).reshape(fact.dims)  # type: ignore[arg-type]
    return fact
