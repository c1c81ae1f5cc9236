"""If, Loop and Scan. All calls in a batch must take the same way through them."""

from collections.abc import Sequence

from ....graph.control_flow import Loop, MultiSubGraphOp
from ....graph.descriptions import ConcatOutputDescription, MergedInputDescription, SliceInputDescription
from ....graph.sizes import facts as sized
from ....graph.sizes.expressions import Dim, exact_quotient, lowest, unknown
from ....graph.sizes.rules.control_flow import either, fed_to, have_same_entries, sliced, stacked, truth
from ....graph.sizes.site import axis_in
from ..facts import ROWS, Fact, Impossible, Refusal, placed
from ..reading import rows_in
from ..site import Site, rule

_STEERED = "takes a way that depends on the rows"


def _block(fact: Fact) -> Fact:
    """One row's block, in place of all rows."""
    if fact.axis is None:
        return fact
    return fact.with_rows(fact.axis, exact_quotient(fact.rows_size, ROWS * fact.outer) or unknown())


def _either(first: Fact, second: Fact) -> Fact | None:
    """What holds for a value that is the one or the other. None if they are of different kinds."""
    if (first.axis, first.outer, first.counts_rows) != (second.axis, second.outer, second.counts_rows):
        return None
    sizes = either(_block(first), _block(second))
    fact = Fact(sizes.dims, sizes.dtype, sizes.entries, None, axis=first.axis, outer=first.outer)
    fact.counts_rows = first.counts_rows
    if first.axis is None:
        return None if fact.counts_rows and fact.entries is None else fact
    if fact.dims is None:
        return None
    is_same = first.rows_size == second.rows_size
    return fact.with_rows(first.axis, first.rows_size if is_same else fact.rows_size * ROWS * fact.outer)


def _branch(site: Site, index: int) -> list[Fact]:
    return site.context.through(site.node.bodies[index], [site[each] for each in fed_to(site, index)])


@rule("If")
def branches(site: Site) -> Sequence[Fact]:
    if not site[0].is_shared:
        raise Refusal(_STEERED)
    if isinstance(condition := truth(site[0]), int):
        return _branch(site, 0 if condition else 1)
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


def _relocated(sizes: sized.Fact, source: Fact) -> Fact:
    """A part of `source`, or a stack of such."""
    if source.counts_rows:
        raise Refusal(_STEERED)
    return placed(sizes, rows_in(sizes.dims or ())[1], source.outer)


def _surely_iterates(site: Site) -> bool:
    return not isinstance(site.node, Loop) or all(lowest(truth(fact)) > 0 for fact in site.inputs[:2])


@rule("Loop TensorIterator")
def iteration(site: Site) -> Sequence[Fact]:
    node, is_loop = site.node, isinstance(site.node, Loop)
    assert isinstance(node, MultiSubGraphOp)
    if is_loop and not all(fact.is_shared for fact in site.inputs[:2] if fact):
        raise Refusal(_STEERED)
    arguments = [Fact(() if value.shape == () else None, value.dtype) for value in node.bodies[0].inputs]
    count: Dim = unknown()
    for each in node.input_descriptions[0]:
        fact = site[each.input_index]
        if isinstance(each, SliceInputDescription) and fact.dims is not None:
            axis = axis_in(each.axis, len(fact.dims))
            site.spare_rows([axis], each.input_index)
            count, fact = count if is_loop else fact.dims[axis], _relocated(sliced(fact, axis), fact)
        elif isinstance(each, MergedInputDescription):
            fact = _either(fact, fact) or fact  # without what holds only for the first iteration's elements
        arguments[each.body_parameter_index] = fact
    edges = [each for each in node.input_descriptions[0] if isinstance(each, MergedInputDescription)]
    results, finals = _settled(site, arguments, edges)
    if is_loop and not results[0].is_shared:
        raise Refusal(_STEERED)
    parts = [
        (results[each.body_value_index], each.axis)
        for each in node.output_descriptions[0]
        if isinstance(each, ConcatOutputDescription)
    ]
    stacks = [_relocated(stacked(part, axis, count, runs=1), part) for part, axis in parts]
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


def _covers(general: Fact, fact: Fact, initial: Fact) -> bool:
    """Whether a proof that took a carried value to be `general` holds for `fact` too.

    A size that differs from the initial one is an unknown of its own, and so stands for any that is no smaller.
    """
    if general.dims is None or initial.dims is None:
        return True
    if fact.dims is None or len(fact.dims) != len(general.dims):
        return False
    sizes = zip(general.dims, fact.dims, initial.dims, strict=True)
    return all(a == b or (a != first and lowest(b) >= lowest(a)) for a, b, first in sizes) and (
        general.entries is None or have_same_entries(general, fact)
    )
