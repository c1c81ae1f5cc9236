"""Cutting a model into segments: runs of nodes that are timed, and then placed, as one."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from attrs import frozen

from ..graph.node import Node, Value
from ..graph.python_op import calls_function
from .costs import guessed_work


@frozen(eq=False)
class Segment:
    nodes: tuple[Node, ...]
    devices: tuple[str, ...]
    """Those that may run all its nodes."""
    work: float


def segments_of(nodes: Sequence[Node], choices: Callable[[Node], tuple[str, ...]], count: int) -> list[Segment]:
    """About `count` of like work, cut where few tensors cross. There is also a cut wherever the choices change.

    A node that calls the user's function stands alone.
    """
    order = _branch_by_branch(nodes)
    work = [guessed_work(node) for node in order]
    allowed = [choices(node) for node in order]
    ends = {len(order), *(at for at in range(1, len(order)) if allowed[at] != allowed[at - 1])}
    ends |= {end for at, node in enumerate(order) if calls_function(node) for end in (at, at + 1) if end}
    ends |= set(range(1, len(order))) if len(order) <= 2 * count else _narrow_ends(order, work, count)
    return [
        Segment(tuple(order[start:end]), allowed[start], sum(work[start:end]))
        for start, end in itertools.pairwise([0, *sorted(ends)])
    ]


def _branch_by_branch(nodes: Sequence[Node]) -> list[Node]:
    """A topological order that finishes one branch before it starts the next."""
    unseen, order = set(nodes), []
    read = {value.node for node in nodes for value in node.inputs if value}
    for root in (node for node in nodes if node not in read):
        path = [(root, iter(root.inputs))]
        while path:
            source = next((value.node for value in path[-1][1] if value and value.node in unseen), None)
            if source is None:
                order.append(path.pop()[0])
            else:
                unseen.remove(source)
                path.append((source, iter(source.inputs)))
    return order


def _narrow_ends(order: Sequence[Node], work: Sequence[float], count: int) -> set[int]:
    position = {node: at for at, node in enumerate(order)}
    last_read = {v: at for at, node in enumerate(order) for v in node.inputs if v and v.node in position}
    changes = [0] * (len(order) + 1)
    for value, at in last_read.items():
        changes[position[value.node] + 1] += 1
        changes[at + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    # The guess of work may be far out, so the count of nodes has a say too.
    total = sum(work)
    shares = itertools.accumulate(count * (0.75 * each / total + 0.25 / len(order)) for each in work[:-1])
    best: dict[int, tuple[int, float, int]] = {}
    for end, share in enumerate(shares, start=1):
        if 0 < (mark := round(share)) < count:
            fit = (crossing[end], abs(share - mark), end)
            best[mark] = min(fit, best.get(mark, fit))
    return {end for _, _, end in best.values()}


def owners(segments: Iterable[Segment]) -> dict[Node, int]:
    return {node: index for index, segment in enumerate(segments) for node in segment.nodes}


def branch_cuts(segments: Sequence[Segment], resources: Sequence[str]) -> list[Value]:
    """Where a stage must end so that a branch on another resource can run beside the rest of it."""
    owner = owners(segments)
    edges = [
        (owner[value.node], index, value)
        for index, segment in enumerate(segments)
        for node in segment.nodes
        for value in node.inputs
        if value and owner.get(value.node, index) != index
    ]
    before = [{index} for index in range(len(segments))]
    for source, reader, _ in edges:
        before[reader] |= before[source]

    def delays_a_branch(source: int, reader: int, other: int) -> bool:
        starts_late = source in before[other] and reader not in before[other] and other not in before[reader]
        is_awaited_early = other in before[reader] and source not in before[other] and other not in before[source]
        return resources[other] != resources[source] and (starts_late or is_awaited_early)

    return [
        value
        for source, reader, value in edges
        if resources[source] == resources[reader]
        and any(delays_a_branch(source, reader, other) for other in range(len(segments)))
    ]
