"""Passes that replace a node that has bodies with plain ops."""

from collections.abc import Sequence

import numpy as np
from attrs import evolve

from .graph import Edge, Graph, Op

UNROLLED_ITERATIONS = 8
UNROLLED_OPS = 512


def share_constants(op: Op) -> None:
    """A body holds the constants that it captures as its own."""
    for position in range(-op.captured, 0):
        if (constant := op.constant(len(op.inputs) + position)) is not None:
            for body in op.bodies:
                body.inputs[position].fix(constant)


def inline(op: Op) -> list[Op] | None:
    if op.is_a("If") and (condition := op.constant(0)) is not None and condition.size == 1:
        ops, results = _instance(op, op.bodies[0 if condition.item() else 1], op.inputs[1:])
        for output, result in zip(op.outputs, results, strict=False):
            output.replacement = result
        return ops
    return _unrolled(op) if op.is_a("Loop") else None


def made_for(owner: Op, op_type: str, inputs: Sequence[Edge | None], **attributes: object) -> Op:
    name = f"{owner.name}/{op_type}"
    return Op(op_type, list(inputs), [Edge(name)], attributes, name=name, origins=owner.origins)


def _instance(owner: Op, body: Graph, arguments: Sequence[Edge | None]) -> tuple[list[Op], list[Edge]]:
    """Copies of a body's ops that read `arguments`, and their results. Nested bodies are not copied."""
    twins: dict[Edge | None, Edge | None] = dict(zip(body.inputs, arguments, strict=True))
    ops = []
    for op in body.ops:
        outputs = [Edge(edge.name, edge.type) for edge in op.outputs]
        inputs = [twins.get(edge, edge) for edge in op.inputs]
        ops.append(
            evolve(op, inputs=inputs, outputs=outputs, name=f"{owner.name}/{op.name}", origins=owner.origins)
        )
        twins.update(zip(op.outputs, outputs, strict=True))
    return ops, [twins.get(edge) or edge for edge in body.outputs]


def _is_true(edge: Edge) -> bool:
    return edge.constant is not None and edge.constant.size == 1 and bool(edge.constant.item())


def always_goes_on(loop: Op) -> bool:
    """Whether only its trip count can end a Loop."""
    (body,), condition = loop.bodies, loop.inputs[1]
    starts = condition is None or _is_true(condition)
    return starts and (body.outputs[0] is body.inputs[1] or _is_true(body.outputs[0]))


def _unrolled(loop: Op) -> list[Op] | None:
    (body,), trip_count, condition = loop.bodies, loop.constant(0), loop.inputs[1]
    count = trip_count.item() if trip_count is not None and trip_count.size == 1 else 0
    is_short = 0 < count <= UNROLLED_ITERATIONS and count * len(body.ops) <= UNROLLED_OPS
    if not (always_goes_on(loop) and is_short) or any(op.bodies for op in body.ops):
        return None
    end = len(loop.inputs) - loop.captured
    carried, captured = loop.inputs[2:end], loop.inputs[end:]
    true, first_axis = condition or Edge.of(np.array(True), "true"), Edge.of(np.zeros(1, np.int64), "axes")
    ops: list[Op] = []
    rows = []
    for iteration in range(count):
        made, (_, *results) = _instance(loop, body, [Edge.of(np.array(iteration), "i"), true, *carried, *captured])
        carried = list(results[: len(carried)])
        rows.append([made_for(loop, "Unsqueeze", [part, first_axis]) for part in results[len(carried) :]])
        ops += made + rows[-1]
    joins = [
        made_for(loop, "Concat", [part.outputs[0] for part in column], axis=0) for column in zip(*rows, strict=True)
    ]
    for output, result in zip(loop.outputs, [*carried, *[join.outputs[0] for join in joins]], strict=False):
        output.replacement = result
    return ops + joins
