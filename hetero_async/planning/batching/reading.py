"""What the sizes and needs of a node say about the rows, whatever the operator."""

from functools import lru_cache

from ...graph.sizes import facts as sized
from ...graph.sizes.expressions import Dim, Size, equal, exact_quotient, members_of, symbols_in
from ...graph.sizes.facts import Dims, Need
from .facts import COUNTS, MISMATCHES, MIXES, ROWS, UNKNOWN, Fact, Impossible, Refusal, has_rows, per_row, placed
from .site import Site


def check_possible(site: Site) -> None:
    for need in site.needs:
        if need.holds == 0 and need.complaint:
            raise Impossible(need.complaint.format(*("?" if isinstance(dim, Size) else dim for dim in need.shown)))


def check_needs(site: Site) -> None:
    """The gate checks a batch's needs. That says nothing of its calls if the number of rows has a say in one.

    A need on contents is about every element, so a batch breaks it if one of its calls does.
    """
    for need in site.needs:
        if has_rows(need.holds) and not (need.is_on_contents or _matches_rows(need)):
            raise Refusal(MISMATCHES)


def _matches_rows(need: Need) -> bool:
    """Whether it broadcasts two sizes that both have rows.

    In a batch neither is 1, so the gate passes it only if they are equal, and then they are equal in each call.
    """
    if not all(has_rows(dim) and dim != ROWS for dim in need.shown):
        return False
    ways = members_of(need.holds, "max")
    lone_ways = [equal(dim, 1) for dim in need.shown]
    return not all(map(has_rows, ways)) and all(way in lone_ways or not has_rows(way) for way in ways)


@lru_cache(maxsize=1024)
def rows_in(dims: Dims) -> tuple[Dims, int | None]:
    """The sizes in a batch that meets its needs, and the one axis whose size is in proportion to the rows."""
    axes = [axis for axis, dim in enumerate(dims) if has_rows(dim)]
    if not axes:
        return dims, None
    axis, *others = axes
    sizes = members_of(dims[axis], "broadcast")  # equal, by `_matches_rows`
    if others or exact_quotient(sizes[0], ROWS * ROWS) is not None:
        raise Refusal("pairs each row of a batch with every other")
    if any(not has_rows(size) or has_rows(per_row(size)) for size in sizes):
        raise Refusal(MISMATCHES if len(sizes) > 1 else "gives a size that does not follow the number of rows")
    return (*dims[:axis], sizes[0], *dims[axis + 1 :]), axis


def results(site: Site) -> list[Fact]:
    """The inputs' rows must all end up on one axis of each output, in one order."""
    outers = [fact.outer for fact in site.inputs if fact is not None and fact.axis is not None]
    if outers and outers.count(outers[0]) < len(outers):
        raise Refusal(MIXES)
    outer = site.outer if site.outer is not None else outers[0] if outers else 1
    found = []
    for output in site.outputs:
        if output.dims is None:
            raise Refusal(UNKNOWN)
        output.dims, axis = rows_in(output.dims)
        if axis is None:
            raise Refusal(MIXES if outers else COUNTS)
        found.append(placed(output, axis, outer))
    return found


def counted(site: Site, output: sized.Fact) -> Fact:
    """The result of shape arithmetic. The number of rows may only be a factor of its entries."""
    assert output.entries is not None
    entries: list[Dim] = list(output.entries.flat)
    counts = list(filter(has_rows, entries))
    if not all(map(_is_multiple, counts)) or _has_new_unknown(site, entries):
        raise Refusal(COUNTS)
    fact = placed(output)
    fact.counts_rows = bool(counts)
    return fact


def _is_multiple(entry: Dim) -> bool:
    return not has_rows(entry) or (per_row(entry) != entry and _is_multiple(per_row(entry)))


def _has_new_unknown(site: Site, entries: list[Dim]) -> bool:
    """Such as a count that has wrapped round. It would pass for a number that all calls share."""
    unknowns = [entry for entry in entries if isinstance(entry, Size) and not entry.is_known]
    if not unknowns:
        return False
    given: list[Dim] = []
    for fact in filter(None, site.inputs):
        given += [*(fact.dims or ()), *(() if fact.entries is None else fact.entries.flat)]
    return not symbols_in(unknowns) <= symbols_in(given)
