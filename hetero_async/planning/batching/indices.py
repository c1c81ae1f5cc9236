"""Row numbers. Exporters write `x[arange(rows), i]` as a Gather, from the flattened `x`, at `row * length + i`.

That reads each row's own data only if the stride is the length of a row and `i` stays inside the row.
"""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from ...graph.node import Node
from ...graph.sizes.expressions import Dim, at_most, exact_quotient, lowest
from ...graph.traits import traits_of
from .facts import NUMBERS, ROWS, Fact, Numbering, Refusal, has_rows
from .site import Site

INDEX_TYPES = frozenset(map(np.dtype, ("int32", "int64")))


def follow_row_numbers(site: Site, outputs: Sequence[Fact]) -> None:
    """Notes those that a node makes, and refuses one that takes them for anything but indices."""
    if outputs and outputs[0].axis is not None and outputs[0].dtype in INDEX_TYPES and not site.node.bodies:
        outputs[0].numbering = _made_numbering(site)
        if outputs[0].numbers_rows:
            return
    for position, fact in enumerate(site.inputs):
        if fact and fact.numbers_rows and not _takes_row_numbers(site.node, position):
            raise Refusal(NUMBERS)


def _takes_row_numbers(node: Node, position: int) -> bool:
    if node.op_type == "Max":  # serves exporters to find the shape that indices broadcast to
        return all(reader.op_type == "Shape" for reader in node.outputs[0].readers)
    return traits_of(node).reads_shape or (node.op_type in ("Gather", "GatherND") and position == 1)


def numbering_of(fact: Fact) -> Numbering:
    return fact.numbering or Numbering(is_uniform=fact.is_shared)


def _made_numbering(site: Site) -> Numbering | None:
    name = site.node.qualified_type
    if name == "Range":
        return Numbering(stride=1)
    if name == "Concat":
        return _coordinates(site)
    first = numbering_of(site[0])
    if name == "Cast" or traits_of(site.node).keeps_all:
        return None if first.is_leading else first
    if name not in ("Add", "Mul"):
        return None
    rows, other = (site[1], site[0]) if site[1].numbers_rows else (site[0], site[1])
    a, b = numbering_of(rows), numbering_of(other)
    if a.is_leading or b.stride != 0 or (a.stride != 0 and lowest(other.span.low) < 0):
        return None
    is_uniform = a.is_uniform and b.is_uniform
    if name == "Add" or a.stride == 0:
        return Numbering(a.stride, is_uniform)
    factor = other.elements()
    return Numbering(a.stride * factor.item(), is_uniform) if factor is not None and factor.size == 1 else None


def _coordinates(site: Site) -> Numbering | None:
    """Indices for a GatherND, of which the first is the row's number."""
    first, *others = (site[position] for position in site.given)
    is_row_number = first.numbering == Numbering(stride=1) and first.span[:2] == (0, ROWS - 1)
    if not is_row_number or site.dims()[-1] != 1 or site.axis(0) != len(site.dims()) - 1:
        return None
    return None if any(fact.numbers_rows for fact in others) else evolve(numbering_of(first), is_leading=True)


def stays_in_row(indices: Fact, length: Dim) -> bool:
    """Whether no offset can reach into another call's rows unnoticed.

    One that is the same in every row and too large runs off the end of the last row. The gate sees to it that an
    index out of range fails the run on every device.
    """
    numbering, span = numbering_of(indices), indices.span
    if numbering.is_leading or lowest(span.low) < 0:
        return False
    places = span.high - (ROWS - 1) * numbering.stride + 1
    is_inside = at_most(places, length) == 1 or exact_quotient(length, places) is not None
    return numbering.is_uniform or (is_inside and not has_rows(places))
