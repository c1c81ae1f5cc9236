"""A pass that turns a Scan or Loop over one recurrent cell into one recurrent layer over the whole sequence.

A cell is a layer on a sequence of one step, between ops that only reshape.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hetero_async.plugin import UNKNOWN, Node, Value
from hetero_async.plugin.rewriting import (
    Replacement,
    array_at,
    array_of,
    axes_of,
    computing_nodes,
    either_way,
    fixed,
    is_a,
    operand,
    producer,
    rank_of,
    sources,
)

from .copying import BodyOwner
from .inlining import always_goes_on, copied_for, made_for


def _reshapes(op: Node) -> bool:
    if is_a(op, "Reshape"):
        return op.outputs[0].type.is_static and 0 not in (op.outputs[0].type.shape or ())
    return is_a(op, "Squeeze", "Unsqueeze") and bool(axes_of(op))


def _path(edge: Value | None) -> tuple[Value | None, list[Node]]:
    """The edge beneath all reshaping, and the ops that lead from it to this one."""
    ops: list[Node] = []
    while edge and _reshapes(edge.node):
        ops.append(edge.node)
        edge = edge.node.inputs[0]
    return edge, ops[::-1]


class _Scan(NamedTuple):
    """A Scan, or what a Loop amounts to. `inputs` and `parameters` leave out what the body captures."""

    owner: Node
    inputs: Sequence[Value | None]
    parameters: Sequence[Value]
    results: Sequence[Value]
    nodes: Sequence[Node]
    sliced: Sequence[tuple[int, bool]]
    joined: Sequence[tuple[int, bool]]


def _is_one(op_type: str, edge: Value | None, source: Value) -> bool:
    """Whether `edge` is `source` with a first axis added or removed."""
    start, ops = _path(edge)
    return start is source and [(op.op_type, axes_of(op)) for op in ops] == [(op_type, (0,))]


def _state_places(scan: _Scan, cell: Node) -> list[int] | None:
    """Which of the Scan's carried values each of the cell's states is, if the body only steps the cell."""
    count = 2 if is_a(cell, "LSTM") else 1
    if len(scan.inputs) != count + 1 or len(cell.outputs) != count + 1:
        return None
    places = [
        place
        for index in range(count)
        for place in range(count)
        if _is_one("Unsqueeze", operand(cell, 5 + index), scan.parameters[place])
        and _is_one("Squeeze", scan.results[place], cell.outputs[1 + index])
    ]
    source, to_step = _path(cell.inputs[0])
    is_plain = (
        sorted(places) == list(range(count))
        and len(scan.owner.outputs) >= count
        and cell.attributes.get("direction", "forward") == "forward"
        and not (cell.attributes.get("layout") or operand(cell, 4))
        and all(array_at(cell, index) is not None for index in (1, 2, 3, 7) if operand(cell, index))
        and source is scan.parameters[count]
        and rank_of(source) is not None
        and [(op.op_type, axes_of(op)) for op in to_step[-1:]] == [("Unsqueeze", (0,))]
        and all(_path(edge)[0] is cell.outputs[1] and rank_of(edge) is not None for edge in scan.results[count:])
    )
    return places if is_plain else None


def as_layer(op: BodyOwner) -> Replacement:
    if not is_a(op, "Scan") or "sliced" not in op.attributes:
        return _loop_as_layer(op) if is_a(op, "Loop") else None
    (body,), own = op.bodies, op.inputs[: len(op.inputs) - op.captured]
    return _scan_as_layer(_Scan(op, own, body.inputs, sources(body), computing_nodes(body), **op.attributes))


def _index_arithmetic(index: Value | None, iteration: Value) -> list[tuple[Node, Value]] | None:
    """The sums and products that lead from the iteration number to `index`, each with its constant."""
    steps = []
    while index is not iteration:
        op = producer(index, "Add", "Mul")
        pair = next((pair for pair in either_way(op) if (a := array_of(pair[1])) is not None and a.size == 1), None)
        if not (op and pair):
            return None
        index = pair[0]
        steps.append((op, pair[1]))
    return steps[::-1]


def _loop_as_layer(loop: BodyOwner) -> Replacement:
    """A TensorIterator comes as a Loop that gathers each step from outside. That is a Scan of all the steps."""
    (body,), end = loop.bodies, len(loop.inputs) - loop.captured
    gather = next(
        (op for op in computing_nodes(body) if is_a(op, "Gather") and op.inputs[0] in body.inputs[end:]), None
    )
    if not (gather and operand(loop, 0) and always_goes_on(loop)):
        return None
    whole, index, step = gather.inputs[0], gather.inputs[1], gather.outputs[0]
    arithmetic = _index_arithmetic(index, body.inputs[0])
    if arithmetic is None or not (whole and (rank := rank_of(whole)) and index and rank_of(index) in (0, 1)):
        return None
    zero, one = (fixed(np.array(each, np.int64), f"{loop.name}/{each}") for each in (0, 1))
    indices = made_for(loop, "Range", [zero, loop.inputs[0], one])
    if rank_of(index):
        indices = made_for(loop, "Unsqueeze", [indices], axes=(1,))
    for op, constant in arithmetic:
        indices = made_for(loop, op.op_type, [indices, constant])
    axis = gather.attributes.get("axis", 0) % rank
    steps = made_for(loop, "Gather", [loop.inputs[body.inputs.index(whole)], indices], axis=axis)
    hoisted = {gather, *[op for op, _ in arithmetic]}
    rest, results = [op for op in computing_nodes(body) if op not in hoisted], sources(body)[1:]
    inputs, parameters = [*loop.inputs[2:end], steps], [*body.inputs[2:end], step]
    joined = [(0, False)] * (len(results) + 2 - end)
    return _scan_as_layer(_Scan(loop, inputs, parameters, results, rest, [(axis, False)], joined))


def _scan_as_layer(scan: _Scan) -> Replacement:
    if len(scan.sliced) != 1:
        return None
    owner, ((axis, backwards),) = scan.owner, scan.sliced
    cell, *others = [op for op in scan.nodes if not _reshapes(op)] or [owner]
    if others or not is_a(cell, "GRU", "LSTM", "RNN") or (places := _state_places(scan, cell)) is None:
        return None

    def add(op_type: str, *inputs: Value | None, **attributes: object) -> Value:
        return made_for(owner, op_type, inputs, **attributes)

    def each_step(steps: Value, path: list[Node], flip: bool) -> Value:
        """The reshaping of one step, done on all of them. They lie along an extra first axis."""
        for op in path:
            if is_a(op, "Reshape"):
                steps = add("Reshape", steps, fixed(np.array([0, *(op.outputs[0].type.shape or ())]), op.name))
            else:
                steps = add(op.op_type, steps, axes=tuple(each + (each >= 0) for each in axes_of(op)))
        return add("Slice", steps, starts=(-1,), ends=(-(2**62),), axes=(0,), steps=(-1,)) if flip else steps

    count = len(places)
    order = list(range((rank_of(scan.parameters[count]) or 0) + 1))
    steps = add("Transpose", scan.inputs[count], perm=(order.pop(axis), *order))
    steps = each_step(steps, _path(cell.inputs[0])[1][:-1], backwards)
    initial = [add("Unsqueeze", scan.inputs[place], axes=(0,)) for place in places]
    layer = copied_for(owner, cell, [steps, *cell.inputs[1:5], *initial, *cell.inputs[7:]], owner.name)
    for value in layer.outputs:
        value.type, value.name = UNKNOWN, f"{owner.name}/{value.name}"
    history, *finals = layer.outputs
    outputs = [add("Squeeze", finals[places.index(place)], axes=(0,)) for place in range(count)]
    for part, (axis, flip) in zip(scan.results[count:], scan.joined, strict=False):
        order = list(range(1, (rank_of(part) or 0) + 1))
        order.insert(axis % (len(order) + 1), 0)
        outputs.append(add("Transpose", each_step(history, _path(part)[1], flip), perm=tuple(order)))
    return outputs
