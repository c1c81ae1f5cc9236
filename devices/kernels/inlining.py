"""Passes that replace a node that has bodies with plain ops."""

from collections.abc import Sequence

import numpy as np

from hetero_async.plugin import Constant, Model, Node, Value, is_computing
from hetero_async.plugin.rewriting import (
    Replacement,
    array_at,
    array_of,
    computing_nodes,
    fixed,
    is_a,
    rewrite,
    sources,
    standing_for,
)

from .copying import BodyOwner

UNROLLED_ITERATIONS = 8
UNROLLED_OPS = 512


def share_constants(op: BodyOwner) -> None:
    """A body holds the constants that it captures as its own."""
    for body in op.bodies:
        captured = zip(body.inputs[::-1], op.inputs[::-1][: op.captured], strict=False)
        shared = {
            own: outer.node.copy(()).outputs[0]
            for own, outer in captured
            if outer and own.readers and isinstance(outer.node, Constant)
        }
        rewrite(body, lambda node: None, shared)


def inline(op: BodyOwner) -> Replacement:
    if is_a(op, "If") and (condition := array_at(op, 0)) is not None and condition.size == 1:
        return _instance(op, op.bodies[0 if condition.item() else 1], op.inputs[1:], {})
    return _unrolled(op) if is_a(op, "Loop") else None


def made_for(owner: Node, op_type: str, inputs: Sequence[Value | None], **attributes: object) -> Value:
    return standing_for(Node(op_type, inputs, attributes, name=f"{owner.name}/{op_type}"), [owner]).outputs[0]


def copied_for(owner: Node, op: Node, inputs: Sequence[Value | None], name: str) -> Node:
    twin = standing_for(op.copy(inputs), [owner])
    for value in twin.outputs:
        value.name = value.name  # or it would follow the node's
    twin.name = name
    return twin


def _instance(
    owner: Node, body: Model, arguments: Sequence[Value | None], twins: dict[Value | None, Value | None]
) -> list[Value | None]:
    """The results of a copy of a body that reads `arguments`. Copies made with the same `twins` share constants."""
    twins.update(zip(body.inputs, arguments, strict=True))
    for op in body.get_ordered_ops():
        if is_computing(op) or (isinstance(op, Constant) and op.outputs[0] not in twins):
            twin = copied_for(owner, op, [twins.get(edge) for edge in op.inputs], f"{owner.name}/{op.name}")
            twins.update(zip(op.outputs, twin.outputs, strict=True))
    return [twins[edge] for edge in sources(body)]


def _is_true(edge: Value) -> bool:
    return (array := array_of(edge)) is not None and array.size == 1 and bool(array.item())


def always_goes_on(loop: Node) -> bool:
    """Whether only its trip count can end a Loop."""
    (body,), condition = loop.bodies, loop.inputs[1]
    starts = condition is None or _is_true(condition)
    return starts and (sources(body)[0] is body.inputs[1] or _is_true(sources(body)[0]))


def _unrolled(loop: BodyOwner) -> Replacement:
    (body,), trip_count, condition = loop.bodies, array_at(loop, 0), loop.inputs[1]
    count = trip_count.item() if trip_count is not None and trip_count.size == 1 else 0
    is_short = 0 < count <= UNROLLED_ITERATIONS and count * len(computing_nodes(body)) <= UNROLLED_OPS
    if not (always_goes_on(loop) and is_short) or any(op.bodies for op in computing_nodes(body)):
        return None
    end = len(loop.inputs) - loop.captured
    carried, captured = loop.inputs[2:end], loop.inputs[end:]
    true, first_axis = condition or fixed(np.array(True), "true"), fixed(np.zeros(1, np.int64), "axes")
    twins: dict[Value | None, Value | None] = {}
    rows = []
    for iteration in range(count):
        _, *results = _instance(loop, body, [fixed(np.array(iteration), "i"), true, *carried, *captured], twins)
        carried = tuple(results[: len(carried)])
        rows.append([made_for(loop, "Unsqueeze", [part, first_axis]) for part in results[len(carried) :]])
    return [*carried, *[made_for(loop, "Concat", column, axis=0) for column in zip(*rows, strict=True)]]
