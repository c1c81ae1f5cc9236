"""If, Loop and Scan. All calls in a batch must take the same way through them."""

from collections.abc import Sequence

from ....graph.control_flow import Loop, MultiSubGraphOp
from ....graph.descriptions import ConcatOutputDescription, MergedInputDescription, SliceInputDescription
from ....graph.node import KNOWN_SIZE_LIMIT
from ..facts import MIXES, Fact, Impossible, Refusal
from ..site import ANY, Site, axis_in, matched, rule, spare_rows
from ..sizes import ROWS, Dim, times, unknown

_STEERED = "takes a way that depends on the rows"


def _either(first: Fact, second: Fact) -> Fact | None:
    """What holds for a value that is the one or the other. None if they are of different kinds."""
    if first is second:
        return first
    if (first.axis, first.outer, first.counts_rows) != (second.axis, second.outer, second.counts_rows):
        return None
    if not (first.ranked and second.ranked) or len(first.dims) != len(second.dims):
        return Fact((), ranked=False) if first.is_shared else None
    if _same_entries(first, second):
        return first
    if first.counts_rows:
        return None
    dims = [
        a if a == b else times(unknown(), times(ROWS, first.outer)) if axis == first.axis else unknown()
        for axis, (a, b) in enumerate(zip(first.dims, second.dims, strict=True))
    ]
    return Fact(tuple(dims), first.axis, first.outer)


def _same_entries(first: Fact, second: Fact) -> bool:
    a, b = first.contents, second.contents
    if a is None or b is None or a.shape != b.shape:
        return False
    return a is b or (a.size <= KNOWN_SIZE_LIMIT and a.tolist() == b.tolist())


def _owner(site: Site) -> MultiSubGraphOp:
    assert isinstance(site.node, MultiSubGraphOp)
    return site.node


def _branch(site: Site, index: int) -> list[Fact]:
    node = _owner(site)
    fed = sorted(node.input_descriptions[index], key=lambda each: each.body_parameter_index)
    return site.context.through(node.bodies[index], [site[each.input_index] for each in fed])


@rule("If", rows_at=ANY, counts_at=ANY)
def branches(site: Site) -> Sequence[Fact]:
    if not site[0].is_shared:
        raise Refusal(_STEERED)
    condition = site[0].entries
    if condition is not None and condition.size == 1 and condition.item() is not None:
        return _branch(site, 0 if condition.item() else 1)
    if (taken := site.context.branch_taken(site.node)) is not None:
        return _branch(site, taken)
    try:
        first = _branch(site, 0)
    except Impossible:
        return _branch(site, 1)
    try:
        second = _branch(site, 1)
    except Impossible:
        return first
    merged = [fact for fact in map(_either, first, second) if fact is not None]
    if len(merged) < len(first):
        raise site.context.fork(site.node)
    return merged


def _part(whole: Fact, axis: int) -> Fact:
    if not whole.ranked:
        return whole
    axis = axis_in(axis, len(whole.dims))
    spare_rows(whole, [axis])
    if whole.counts_rows:
        raise Refusal(_STEERED)
    rows = whole.axis and whole.axis - (whole.axis > axis)
    return Fact(whole.dims[:axis] + whole.dims[axis + 1 :], rows, whole.outer)


def _stacked(part: Fact, axis: int, count: Dim) -> Fact:
    if part.counts_rows:
        raise Refusal(MIXES)
    if not part.ranked:
        return part
    axis = axis_in(axis, len(part.dims) + 1)
    rows = None if part.axis is None else part.axis + (part.axis >= axis)
    return Fact((*part.dims[:axis], count, *part.dims[axis:]), rows, part.outer)


def _covers(general: Fact, fact: Fact, initial: Fact) -> bool:
    """Whether a proof that took a carried value to be `general` holds for `fact` too.

    A size that differs from the initial one is an unknown of its own, and so stands for any.
    """
    if not general.ranked:
        return True
    if not fact.ranked or len(fact.dims) != len(general.dims):
        return False
    sizes = zip(general.dims, fact.dims, initial.dims, strict=True)
    return all(a == b or a != first for a, b, first in sizes) and (
        general.contents is None or _same_entries(general, fact)
    )


def _surely_iterates(site: Site) -> bool:
    if not isinstance(site.node, Loop):
        return True
    controls = [fact.entries for fact in site.inputs[:2] if fact]
    return all(each is not None and all(isinstance(e, int) and e > 0 for e in each.flat) for each in controls)


@rule("Loop TensorIterator", rows_at=ANY, counts_at=ANY)
def iteration(site: Site) -> Sequence[Fact]:
    node, is_loop = _owner(site), isinstance(site.node, Loop)
    if is_loop and not all(fact.is_shared for fact in site.inputs[:2] if fact):
        raise Refusal(_STEERED)
    body, count = node.bodies[0], unknown()
    arguments = [Fact(()) if value.shape == () else Fact((), ranked=False) for value in body.inputs]
    length: Dim = 1
    for each in node.input_descriptions[0]:
        fact = site[each.input_index]
        if isinstance(each, SliceInputDescription):
            arguments[each.body_parameter_index] = _part(fact, each.axis)
            length = matched(length, fact.dims[each.axis] if fact.ranked else count)
        else:
            arguments[each.body_parameter_index] = fact
    edges = [each for each in node.input_descriptions[0] if isinstance(each, MergedInputDescription)]
    results, finals = _settled(site, arguments, edges)
    if is_loop and not results[0].is_shared:
        raise Refusal(_STEERED)
    stacks = [
        _stacked(results[each.body_value_index], each.axis, count if is_loop else length)
        for each in node.output_descriptions[0]
        if isinstance(each, ConcatOutputDescription)
    ]
    if site.context.lifting and any(stack.axis is not None for stack in stacks) and not _surely_iterates(site):
        raise Refusal("may make no iteration, and then takes its outputs' sizes from their types")
    return [*finals, *stacks]


def _settled(
    site: Site, arguments: list[Fact], edges: Sequence[MergedInputDescription]
) -> tuple[list[Fact], list[Fact]]:
    """The body's results and the final carried values, once `arguments` are widened to hold in every iteration."""
    while True:
        try:
            results = site.context.through(site.node.bodies[0], arguments, repeated=True)
        except Impossible as failure:  # the body need not run at all
            raise Refusal(failure.reason, failure.node) from None
        is_settled, finals = True, []
        for edge in edges:
            before, after = arguments[edge.body_parameter_index], results[edge.body_value_index]
            if (merged := _either(before, after)) is None:
                raise Refusal("carries a value whose rows change from one iteration to the next")
            finals.append(merged)
            if not _covers(before, after, site[edge.input_index]):
                arguments[edge.body_parameter_index], is_settled = merged, False
        if is_settled:
            return results, finals
