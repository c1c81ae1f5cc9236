"""If, Loop and Scan, in ONNX's form. The needs of a body hold under the condition that it runs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from attrs import evolve

from ...control_flow import Loop, MultiSubGraphOp
from ...descriptions import ConcatOutputDescription, MergedInputDescription, SliceInputDescription
from ..expressions import Dim, all_of, equal, implies, is_known, less, lowest, maximum, select, unknown
from ..facts import Fact, Need, Span, Unknown, hull, span_of_type, vector
from ..site import Outcome, Site, axis_in, replaced, rule

_MOST_ROUNDS = 3
"""Of widening what is known of a loop's carried values. After that, only their types are taken for granted."""


def _owner(site: Site) -> MultiSubGraphOp:
    assert isinstance(site.node, MultiSubGraphOp)
    return site.node


def _only_if(condition: Dim, needs: Iterable[Need]) -> Iterable[Need]:
    """If only a run can tell whether the body runs, a call that breaks a need may be valid all the same."""
    for need in needs:
        if not is_known(condition):
            yield evolve(need, complaint="", shown=())
        elif (holds := implies(condition, need.holds)) != 1:
            yield evolve(need, holds=holds)


def truth(fact: Fact | None) -> Dim:
    if fact is None:
        return 1
    return fact.entries.item() if fact.entries is not None and fact.entries.size == 1 else unknown(0, 1)


def fed_to(site: Site, index: int) -> list[int]:
    """The position of the input that each parameter of a branch is given."""
    fed = sorted(_owner(site).input_descriptions[index], key=lambda each: each.body_parameter_index)
    return [each.input_index for each in fed]


def _branch(site: Site, index: int, condition: Dim) -> list[Fact]:
    results, needs = site.analysis.through(site.node.bodies[index], [site[each] for each in fed_to(site, index)])
    site.needs += _only_if(condition, needs)
    return results


@rule("If")
def branches(site: Site) -> list[Outcome]:
    site.same(site[0].count, 1, "numbers of conditions")
    condition = truth(site[0])
    with suppress(Unknown):
        return list(_branch(site, 0 if site.number(condition) else 1, 1))
    return list(map(either, _branch(site, 0, condition), _branch(site, 1, 1 - condition)))


def either(first: Fact, second: Fact) -> Fact:
    """What holds for a value that is the one or the other."""
    if first is second:
        return first
    dims = None
    if first.dims is not None and second.dims is not None and len(first.dims) == len(second.dims):
        pairs = zip(first.dims, second.dims, strict=True)
        dims = tuple([a if a == b else unknown(min(lowest(a), lowest(b), 1)) for a, b in pairs])
    entries = first.entries if have_same_entries(first, second) else None
    return Fact(dims, first.dtype, entries, hull([first.span, second.span]) if first.is_integer else None)


def have_same_entries(first: Fact, second: Fact) -> bool:
    return (
        first.entries is not None
        and second.entries is not None
        and first.entries.tolist() == second.entries.tolist()
    )


@rule("Loop TensorIterator")
def iteration(site: Site) -> list[Outcome]:
    node = _owner(site)
    arguments = [Fact(None, value.dtype) for value in node.bodies[0].inputs]
    count: Dim | None = None
    for each in node.input_descriptions[0]:
        fact = site[each.input_index]
        if isinstance(each, SliceInputDescription):
            dims = site.dims(each.input_index)
            axis = axis_in(each.axis, len(dims))
            count = dims[axis] if count is None else site.same(count, dims[axis], "lengths to scan")
            fact = sliced(fact, axis)
        arguments[each.body_parameter_index] = fact
    if isinstance(node, Loop):
        count = _most_trips(site)
        counter, condition = arguments[:2]
        arguments[:2] = Fact((), counter.dtype, None, Span(0, maximum(count - 1, 0))), _true(condition)
    edges = [each for each in node.input_descriptions[0] if isinstance(each, MergedInputDescription)]
    results, needs = _settled(site, arguments, edges)
    assert count is not None
    runs = all_of([less(0, count), truth(site.get(1)) if isinstance(node, Loop) else 1])
    site.needs += _only_if(runs, needs)
    if isinstance(node, Loop):
        goes_on = truth(results[0]) == 1  # some runtimes heed it even if the node is given no condition
        count = select(runs, count, 0) if goes_on else unknown(lowest(runs))
    stacks = [
        stacked(results[each.body_value_index], each.axis, count, runs)
        for each in node.output_descriptions[0]
        if isinstance(each, ConcatOutputDescription)
    ]
    return [*(arguments[edge.body_parameter_index] for edge in edges), *stacks]


def _true(fact: Fact) -> Fact:
    return Fact((), fact.dtype, vector([1]).reshape(()))


def _most_trips(site: Site) -> Dim:
    trips = site.get(0)
    elements = None if trips is None else trips.elements()
    return maximum(elements.item(), 0) if elements is not None and elements.size == 1 else unknown()


def sliced(whole: Fact, axis: int) -> Fact:
    dims = None if whole.dims is None else replaced(whole.dims, axis)
    return Fact(dims, whole.dtype, None, hull([whole.span]) if whole.is_integer else None)


def stacked(part: Fact, axis: int, count: Dim, runs: Dim) -> Fact:
    if part.dims is None:
        return Fact(None, part.dtype)
    # With no iteration, runtimes take the other sizes from the types, or make them 0.
    dims = [dim if isinstance(dim, int) or runs == 1 else select(runs, dim, unknown()) for dim in part.dims]
    dims.insert(axis_in(axis, len(dims) + 1), count)
    return Fact(tuple(dims), part.dtype, None, hull([part.span]) if part.is_integer else None)


def _settled(
    site: Site, arguments: list[Fact], edges: Sequence[MergedInputDescription]
) -> tuple[list[Fact], list[Need]]:
    """Widens `arguments` until they hold in every iteration. Gives the body's results and needs under those."""
    body, widened = site.node.bodies[0], set[Dim]()
    for round_number in range(_MOST_ROUNDS + 1):
        results, needs = site.analysis.through(body, arguments)
        is_settled = True
        for edge in edges:
            before, after = arguments[edge.body_parameter_index], results[edge.body_value_index]
            wider = _widened(site, before, after, widened, gives_up=round_number > 0)
            if wider is not before:
                is_settled = False
                is_last = round_number >= _MOST_ROUNDS - 1
                arguments[edge.body_parameter_index] = Fact(None, before.dtype) if is_last else wider
        if is_settled:
            return results, needs
    raise Unknown


def _widened(site: Site, before: Fact, after: Fact, widened: set[Dim], *, gives_up: bool) -> Fact:
    """`before` itself if it holds for `after` too. `widened` has the unknowns that stand for any size."""
    dims = before.dims
    if dims is not None and (after.dims is None or len(dims) != len(after.dims)):
        dims = None
    elif dims is not None and after.dims is not None:
        dims = tuple([_common_size(site, *pair, widened) for pair in zip(dims, after.dims, strict=True)])
    keeps_entries = before.entries is None or have_same_entries(before, after)
    keeps_span = not before.is_integer or (
        after.span.lies_within(before.span) and (before.entries is not None or not before.span.is_tight)
    )
    if dims == before.dims and keeps_entries and keeps_span:
        return before
    span = None
    if before.is_integer:
        span = hull([before.span, after.span]) if keeps_span or not gives_up else span_of_type(before.dtype)
    return Fact(dims, before.dtype, None, span)


def _common_size(site: Site, before: Dim, after: Dim, widened: set[Dim]) -> Dim:
    if before == after or (before in widened and lowest(after) >= lowest(before)):
        return before
    with suppress(Unknown):
        if site.number(equal(before, after)):
            return before
    widened.add(size := unknown(min(lowest(before), lowest(after), 1)))
    return size
