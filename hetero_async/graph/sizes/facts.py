"""What the analysis knows of a value, and what an operator needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import define, frozen

from ..node import KNOWN_SIZE_LIMIT, Node, Value, constant_of
from ..types import Array, DType
from .expressions import Dim, highest, lowest, maximum, minimum, product, unknown

Dims: TypeAlias = tuple[Dim, ...]

_SCANNED_BYTES = 4096


class Span(NamedTuple):
    """Every element of an integer tensor lies from `low` to `high`."""

    low: Dim
    high: Dim
    is_tight: bool = False
    """Both ends are among the elements, if there are any."""

    def lies_within(self, other: Span) -> bool:
        """Whatever the symbols stand for."""
        return lowest(self.low - other.low) >= 0 >= highest(self.high - other.high)


@define
class Fact:
    dims: Dims | None
    """None if even the rank is unknown."""
    dtype: DType | None = None
    entries: Array | None = None
    """The elements of a small tensor, as an object array of numbers and expressions."""
    known_span: Span | None = None
    constant: Array | None = None
    repeated: Array | None = None
    """A constant that broadcasts to the contents."""
    columns: Callable[[int], Span] | None = None
    """The span of the elements at one place of the last axis, for a tensor that may hold coordinates."""

    @property
    def count(self) -> Dim:
        return unknown() if self.dims is None else product(self.dims)

    @property
    def small_shape(self) -> tuple[int, ...] | None:
        """The sizes, if they are numbers and the elements are few enough to follow one by one."""
        sizes = [dim for dim in self.dims or () if type(dim) is int]
        is_static = self.dims is not None and len(sizes) == len(self.dims)
        return tuple(sizes) if is_static and 0 <= math.prod(sizes) <= KNOWN_SIZE_LIMIT else None

    @property
    def is_small(self) -> bool:
        return self.small_shape is not None

    @property
    def is_integer(self) -> bool:
        return self.dtype is not None and self.dtype.kind in "biu"

    def elements(self) -> Array | None:
        """`entries`, with an unknown for each element of a small integer tensor that has none."""
        if self.entries is None and self.is_integer and (shape := self.small_shape) is not None:
            low, high = lowest(self.span.low), highest(self.span.high)
            self.entries = vector([unknown(low, high) for _ in range(math.prod(shape))]).reshape(shape)
        return self.entries

    @property
    def span(self) -> Span:
        """Worked out on demand, since few weights are ever asked about."""
        if self.known_span is None:
            self.known_span = self._span()
        return self.known_span

    def _span(self) -> Span:
        array = self.constant
        if self.is_integer and array is not None and (array.itemsize >= 4 or array.nbytes <= _SCANNED_BYTES):
            return Span(int(array.min()), int(array.max()), True) if array.size else Span(0, 0)
        if self.is_integer and self.entries is not None:
            return span_of_numbers(list(self.entries.flat))
        return span_of_type(self.dtype)


@cache
def span_of_type(dtype: DType | None) -> Span:
    if dtype is None or dtype.kind not in "biu":
        return Span(-(2**64), 2**64)
    return Span(0, 1) if dtype.kind == "b" else Span(int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def span_of_numbers(numbers: Sequence[Dim]) -> Span:
    return Span(reduce(minimum, numbers), reduce(maximum, numbers), True) if numbers else Span(0, 0)


def hull(spans: Iterable[Span]) -> Span:
    lows, highs, _ = zip(*spans, strict=True)
    return Span(reduce(minimum, lows), reduce(maximum, highs))


def vector(entries: Sequence[Dim]) -> Array:
    return np.fromiter(entries, object, len(entries))


def holding(array: Array) -> Fact:
    is_followed = array.size <= KNOWN_SIZE_LIMIT and array.dtype.kind in "biuf"
    if is_followed and array.dtype.kind == "f" and not math.isfinite(sum(array.ravel().tolist())):
        is_followed = False
    entries = (array.view(np.uint8) if array.dtype.kind == "b" else array).astype(object) if is_followed else None
    return Fact(array.shape, array.dtype, entries, None, array, array)


def declared(value: Value) -> Fact:
    """All that a value's type says."""
    if (array := constant_of(value)) is not None:
        return holding(array)
    if value.shape is None:
        return Fact(None, value.dtype)
    return Fact(tuple([dim if isinstance(dim, int) else unknown() for dim in value.shape]), value.dtype)


@frozen
class Need:
    """A condition for a node to have a result."""

    holds: Dim
    node: Node
    """For a node of a body, this is that node."""
    complaint: str = ""
    """Reads on from the node's name, with a `{}` for each of `shown`. Empty if a call that breaks the condition
    may be valid all the same."""
    shown: Dims = ()
    is_on_contents: bool = False
    """It is about the elements of a tensor that may be large."""
    is_estimate: bool = False
    """It asks more than the node does, because the elements are known only roughly."""
    is_limit: bool = False
    """It is a device's, not the operator's."""


class Unknown(Exception):
    """A rule cannot go on without a rank or a number that is not known before the run."""


class Misfit(Exception):
    """The node cannot take these operands, whatever the symbols stand for. The text reads on from its name."""
