"""Row numbers. Exporters write `x[arange(rows), i]` as a Gather, from the flattened `x`, at `row * length + i`.

That reads each row's own data only if the stride is the length of a row and `i` stays inside the row.
"""

import numpy as np
from attrs import evolve

from ...graph.node import Node
from .facts import Fact, Index
from .site import Site
from .sizes import ROWS, Dim, has_rows, quotient, times, unknown

NUMBERS = "uses the place of a row in the batch as a value"

INDEX_TYPES = frozenset(map(np.dtype, ("int32", "int64")))
_KEEPING = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
MAKING = frozenset([*_KEEPING, "Add", "Concat", "Mul", "Range"])
_READING = {"Gather": 1, "GatherND": 1, "Shape": 0, "Size": 0}
"""The input at which each of these operators may be given row numbers."""


def takes_row_numbers(node: Node, position: int) -> bool:
    if node.op_type == "Max":  # serves exporters to find the shape that indices broadcast to
        return all(reader.op_type == "Shape" for reader in node.outputs[0].readers)
    return _READING.get(node.op_type) == position


def index_of(fact: Fact) -> Index | None:
    """None unless the elements are known not to be negative."""
    if fact.index is not None or (contents := fact.contents) is None or contents.dtype.kind not in "iO":
        return fact.index
    if contents.dtype.kind == "O" and (fact.counts_rows or None in contents.flat):
        return None
    numbers = contents if contents.dtype.kind == "i" else [each for each in contents.flat if isinstance(each, int)]
    if np.min(numbers, initial=0) < 0:
        return None
    return Index(int(np.max(numbers, initial=0)) + 1 if np.size(numbers) == contents.size else unknown())


def made_index(site: Site) -> Index | None:
    """What is known of the output's elements as indices. The operator is one of `MAKING`."""
    op_type, first = site.node.op_type, site[0]
    if op_type == "Range":
        if site.entries(0) != [0] or site.entries(2) != [1]:
            return None
        return Index(1, stride=1) if site.entries(1) == [ROWS] else Index(unknown())
    if op_type == "Concat":
        return _coordinates(site)
    if op_type in _KEEPING:
        return None if first.index is None or first.index.is_leading else first.index
    if first.index is None and site[1].index is None and not (first.is_shared and site[1].is_shared):
        return None
    a, b = index_of(first), index_of(site[1])
    if a is None or b is None or a.is_leading or b.is_leading or (a.stride and b.stride):
        return None
    if b.stride:
        a, b = b, a
    if op_type == "Add":
        limit = b.limit if a.limit == 1 else a.limit if b.limit == 1 else unknown()
        return Index(limit, a.stride, a.is_uniform and b.is_uniform)
    if not a.stride:
        return Index(unknown(), is_uniform=a.is_uniform and b.is_uniform)
    factor = _one_size(site[1] if first.index is a else first)
    return Index(1, times(a.stride, factor)) if factor and a.limit == 1 else None


def _one_size(fact: Fact) -> Dim | None:
    entries = fact.entries
    return entries.item() if entries is not None and entries.size == 1 and not has_rows(entries.item()) else None


def _coordinates(site: Site) -> Index | None:
    """Indices for a GatherND, of which the first is the row's number."""
    first, *others = site.given
    if first.index != Index(1, stride=1) or first.dims[-1:] != (1,) or site.axis(0) != len(first.dims) - 1:
        return None
    return None if any(fact.numbers_rows for fact in others) else evolve(first.index, is_leading=True)


def stays_in_row(index: Index | None, length: Dim) -> bool:
    """Whether no index can reach into another call's rows unnoticed.

    One that is the same in every row and too large runs off the end of the last row, so the batch fails.
    """
    if index is None:
        return False
    if isinstance(index.limit, int) and isinstance(length, int):
        return index.limit <= length or index.is_uniform
    return index.is_uniform or quotient(length, index.limit) is not None
