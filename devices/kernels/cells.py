"""A pass that turns a Scan or Loop over one recurrent cell into one recurrent layer over the whole sequence.

A cell is a layer on a sequence of one step, between ops that only reshape.
"""

import numpy as np
from attrs import evolve

from .graph import Edge, Graph, Op
from .inlining import always_goes_on, made_for
from .patterns import either_way


def _reshapes(op: Op) -> bool:
    if op.is_a("Reshape"):
        return op.outputs[0].type.is_static and 0 not in (op.outputs[0].type.shape or ())
    return op.is_a("Squeeze", "Unsqueeze") and bool(op.axes)


def _path(edge: Edge | None) -> tuple[Edge | None, list[Op]]:
    """The edge beneath all reshaping, and the ops that lead from it to this one."""
    ops: list[Op] = []
    while edge and edge.producer and _reshapes(edge.producer):
        ops.append(edge.producer)
        edge = edge.producer.inputs[0]
    return edge, ops[::-1]


def _is_one(op_type: str, edge: Edge | None, source: Edge) -> bool:
    """Whether `edge` is `source` with a first axis added or removed."""
    start, ops = _path(edge)
    return start is source and [(op.op_type, op.axes) for op in ops] == [(op_type, (0,))]


def _state_places(scan: Op, cell: Op) -> list[int] | None:
    """Which of the Scan's carried values each of the cell's states is, if the body only steps the cell."""
    body, count = scan.bodies[0], 2 if cell.is_a("LSTM") else 1
    if len(scan.inputs) - scan.captured != count + 1 or len(cell.outputs) != count + 1:
        return None
    places = [
        place
        for index in range(count)
        for place in range(count)
        if _is_one("Unsqueeze", cell.input(5 + index), body.inputs[place])
        and _is_one("Squeeze", body.outputs[place], cell.outputs[1 + index])
    ]
    source, to_step = _path(cell.inputs[0])
    is_plain = (
        sorted(places) == list(range(count))
        and len(scan.outputs) >= count
        and cell.attributes.get("direction", "forward") == "forward"
        and not (cell.attributes.get("layout") or cell.input(4))
        and all(cell.constant(index) is not None for index in (1, 2, 3, 7) if cell.input(index))
        and source is body.inputs[count]
        and source.rank is not None
        and [(op.op_type, op.axes) for op in to_step[-1:]] == [("Unsqueeze", (0,))]
        and all(_path(edge)[0] is cell.outputs[1] and edge.rank is not None for edge in body.outputs[count:])
    )
    return places if is_plain else None


def as_layer(op: Op) -> list[Op] | None:
    return _loop_as_layer(op) if op.is_a("Loop") else _scan_as_layer(op) if op.is_a("Scan") else None


def _index_arithmetic(index: Edge | None, iteration: Edge) -> list[tuple[Op, Edge]] | None:
    """The sums and products that lead from the iteration number to `index`, each with its constant."""
    steps = []
    while index is not iteration:
        op = index.producer if index else None
        pairs = either_way(op) if op and op.is_a("Add", "Mul") else ()
        pair = next((pair for pair in pairs if pair[1].constant is not None and pair[1].constant.size == 1), None)
        if not (op and pair):
            return None
        index = pair[0]
        steps.append((op, pair[1]))
    return steps[::-1]


def _loop_as_layer(loop: Op) -> list[Op] | None:
    """A TensorIterator comes as a Loop that gathers each step from outside. That is a Scan of all the steps."""
    (body,), end = loop.bodies, len(loop.inputs) - loop.captured
    gather = next((op for op in body.ops if op.is_a("Gather") and op.inputs[0] in body.inputs[end:]), None)
    if not (gather and loop.input(0) and always_goes_on(loop)):
        return None
    whole, index, step = gather.inputs[0], gather.inputs[1], gather.outputs[0]
    arithmetic = _index_arithmetic(index, body.inputs[0])
    if arithmetic is None or not (whole and whole.rank and index and index.rank in (0, 1)):
        return None
    zero, one = (Edge.of(np.array(each, np.int64), f"{loop.name}/{each}") for each in (0, 1))
    ops = [made_for(loop, "Range", [zero, loop.inputs[0], one])]
    if index.rank:
        ops.append(made_for(loop, "Unsqueeze", ops[-1].outputs, axes=(1,)))
    for op, constant in arithmetic:
        ops.append(made_for(loop, op.op_type, [*ops[-1].outputs, constant]))
    axis = gather.attributes.get("axis", 0) % whole.rank
    ops.append(made_for(loop, "Gather", [loop.inputs[body.inputs.index(whole)], *ops[-1].outputs], axis=axis))
    hoisted = {gather, *[op for op, _ in arithmetic]}
    rest = Graph([*body.inputs[2:end], step], body.outputs[1:], [op for op in body.ops if op not in hoisted])
    walks = {"sliced": ((axis, False),), "joined": ((0, False),) * (len(body.outputs) + 1 - end)}
    inputs = [*loop.inputs[2:end], *ops[-1].outputs]
    layer = _scan_as_layer(evolve(loop, op_type="Scan", inputs=inputs, attributes=walks, bodies=[rest], captured=0))
    return layer and ops + layer


def _scan_as_layer(scan: Op) -> list[Op] | None:
    if len(scan.attributes.get("sliced", ())) != 1:
        return None
    (body,), ((axis, backwards),) = scan.bodies, scan.attributes["sliced"]
    cell, *others = [op for op in body.ops if not _reshapes(op)] or [scan]
    if others or not cell.is_a("GRU", "LSTM", "RNN") or (places := _state_places(scan, cell)) is None:
        return None
    ops: list[Op] = []

    def add(op_type: str, *inputs: Edge | None, **attributes: object) -> Edge:
        ops.append(made_for(scan, op_type, inputs, **attributes))
        return ops[-1].outputs[0]

    def each_step(steps: Edge, path: list[Op], flip: bool) -> Edge:
        """The reshaping of one step, done on all of them. They lie along an extra first axis."""
        for op in path:
            if op.is_a("Reshape"):
                steps = add("Reshape", steps, Edge.of(np.array([0, *(op.outputs[0].type.shape or ())]), op.name))
            else:
                steps = add(op.op_type, steps, axes=tuple(each + (each >= 0) for each in op.axes))
        return add("Slice", steps, starts=(-1,), ends=(-(2**62),), axes=(0,), steps=(-1,)) if flip else steps

    count = len(places)
    order = list(range((body.inputs[count].rank or 0) + 1))
    steps = add("Transpose", scan.inputs[count], perm=(order.pop(axis), *order))
    steps = each_step(steps, _path(cell.inputs[0])[1][:-1], backwards)
    initial = [add("Unsqueeze", scan.inputs[place], axes=(0,)) for place in places]
    history, *finals = outputs = [Edge(f"{scan.name}/{edge.name}") for edge in cell.outputs]
    inputs = [steps, *cell.inputs[1:5], *initial, *cell.inputs[7:]]
    ops.append(evolve(cell, inputs=inputs, outputs=outputs, name=scan.name, origins=scan.origins))
    for place, final in zip(places, finals, strict=True):
        scan.outputs[place].replacement = add("Squeeze", final, axes=(0,))
    for output, part, (axis, flip) in zip(
        scan.outputs[count:], body.outputs[count:], scan.attributes["joined"], strict=False
    ):
        order = list(range(1, (part.rank or 0) + 1))
        order.insert(axis % (len(order) + 1), 0)
        output.replacement = add("Transpose", each_step(history, _path(part)[1], flip), perm=tuple(order))
    return ops
