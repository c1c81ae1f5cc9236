"""Sizes as products of a number, of unknowns that all calls in a batch agree on, and of the batch's rows."""

import itertools
from collections.abc import Iterable
from functools import lru_cache, reduce
from typing import TypeAlias

from attrs import frozen

Symbol: TypeAlias = frozenset[int]
"""An unknown size. One with several members is what those broadcast to, so each of them divides it."""

_MOST_MEMBERS = 16
_MOST_SYMBOLS = 8

_serial = itertools.count().__next__


@frozen
class Size:
    """Never negative."""

    factor: int
    symbols: tuple[Symbol, ...] = ()
    rows: int = 0
    """The power to which the number of rows is a factor."""


Dim: TypeAlias = int | Size

ROWS = Size(1, rows=1)


def unknown() -> Size:
    return Size(1, (frozenset([_serial()]),))


@lru_cache(maxsize=1024)
def derived(*recipe: object) -> Size:
    """An unknown that equals any other made by the same recipe."""
    return unknown()


def has_rows(dim: object) -> bool:
    return type(dim) is Size and dim.rows > 0


def symbol_of(dim: Dim) -> Symbol | None:
    """The unknown, if the size is nothing more."""
    is_plain = isinstance(dim, Size) and dim.factor == len(dim.symbols) == 1 and not dim.rows
    return dim.symbols[0] if isinstance(dim, Size) and is_plain else None


def _as_size(dim: Dim) -> Size:
    return dim if isinstance(dim, Size) else Size(dim)


def _normal(factor: int, symbols: Iterable[Symbol], rows: int) -> Dim:
    ordered = tuple(sorted(symbols, key=hash))
    if len(ordered) > _MOST_SYMBOLS:
        ordered = derived("*", ordered).symbols
    return Size(factor, ordered, rows) if factor and (ordered or rows) else factor


def times(first: Dim, second: Dim) -> Dim:
    if isinstance(first, int) and isinstance(second, int):
        return first * second
    if first == 1 or second == 1:
        return second if first == 1 else first
    a, b = _as_size(first), _as_size(second)
    return _normal(a.factor * b.factor, a.symbols + b.symbols, a.rows + b.rows)


def product(dims: Iterable[Dim]) -> Dim:
    return reduce(times, (1, *dims))


def quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless the division is sure to leave nothing over."""
    if divisor == 1:
        return dividend
    a, b = _as_size(dividend), _as_size(divisor)
    if not b.factor or a.factor % b.factor or b.rows > a.rows:
        return None
    left = list(a.symbols)
    for symbol in b.symbols:
        whole = symbol if symbol in left else next((each for each in left if symbol < each), None)
        if whole is None:
            return None
        left.remove(whole)
        if whole != symbol:
            left += derived("/", whole, symbol).symbols
    return _normal(a.factor // b.factor, left, a.rows - b.rows)


def per_row(dim: Dim) -> Dim:
    """The size for a call of one row."""
    return _normal(dim.factor, dim.symbols, 0) if isinstance(dim, Size) and dim.rows else dim


def plus(first: Dim, second: Dim) -> Dim:
    """The sum of two sizes that do not grow with the rows."""
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    if first == 0 or second == 0:
        return second if first == 0 else first
    return times(first, 2) if first == second else derived("+", frozenset([first, second]))


def broadcast(first: Dim, second: Dim) -> Dim | None:
    """None if rows would meet something other than the same rows or a single element."""
    if first is second or second == 1 or first == second:
        return first
    if first == 1:
        return second
    if isinstance(first, Size) and isinstance(second, Size) and first.rows == second.rows:
        if first.rows:  # in a batch neither is 1, so they are equal or the run fails
            return first if (first.symbols or second.symbols) and ROWS not in (first, second) else None
        a, b = symbol_of(first), symbol_of(second)
        return Size(1, (a | b,)) if a and b and len(a | b) <= _MOST_MEMBERS else derived("|", first, second)
    if has_rows(first) or has_rows(second):
        return None
    return first if isinstance(first, int) else second
