"""Recognising a rotary embedding that is spelt out, so that one node can do the work of fourteen in each layer."""

from typing import NamedTuple

from ...graph.node import Node, Value, constant_of
from ...graph.transform.matching import either_way, producer
from ..packing.positions import is_view
from .tracing import Graph, Step


class Rotation(NamedTuple):
    """`x * cos + concat(-second half, first half) * sin`, where both halves of `cos` and `sin` are the same."""

    x: Value
    cos: Value
    sin: Value


def source_of(graph: Graph, value: Value) -> Value:
    """Past the nodes that change nothing."""
    while value.node.inputs and value.node.inputs[0] and graph.is_identity(Step(value.node, 0)):
        value = value.node.input_value(0)
    return value


def rotation_of(graph: Graph, value: Value) -> Rotation | None:
    def operands(of: Value, op_type: str) -> list[tuple[Value, Value]]:
        pairs = either_way(producer(source_of(graph, of), op_type))
        return [(source_of(graph, first), source_of(graph, second)) for first, second in pairs]

    dims = graph.dims(value)
    for straight, crossed in operands(value, "Add"):
        for x, cos in operands(straight, "Mul"):
            for turned, sin in operands(crossed, "Mul"):
                tables = cos, sin
                fit = graph.dims(x) == dims and all(graph.dims(each) == (1, 1, *dims[2:]) for each in tables)
                if fit and _is_turned(graph, turned.node, x) and all(_has_equal_halves(graph, t) for t in tables):
                    return Rotation(x, cos, sin)
    return None


def _halves(graph: Graph, node: Node) -> list[Value]:
    """What a Concat of two puts side by side along the last axis."""
    if node.qualified_type != "Concat" or len(node.inputs) != 2:
        return []
    is_last = node.attributes["axis"] in (-1, len(graph.dims(node.outputs[0])) - 1)
    return [source_of(graph, node.input_value(position)) for position in (0, 1)] if is_last else []


def _is_turned(graph: Graph, node: Node, x: Value) -> bool:
    if not (halves := _halves(graph, node)):
        return False
    negation, first = halves[0].node, halves[1]
    factor = constant_of(negation.inputs[1]) if negation.qualified_type == "Mul" else None
    if negation.qualified_type != "Neg" and (factor is None or factor.size != 1 or factor.item() != -1):
        return False
    return (
        _which_half(graph, first, x) == 0 and _which_half(graph, source_of(graph, negation.input_value(0)), x) == 1
    )


def _which_half(graph: Graph, part: Value, x: Value) -> int | None:
    node, (*leading, width) = part.node, graph.dims(x)
    if node.qualified_type not in ("Slice", "Split") or graph.dims(part) != (*leading, width // 2):
        return None
    if source_of(graph, node.input_value(0)) is not x:
        return None
    if node.qualified_type == "Split":
        return part.index if len(node.outputs) == 2 else None
    entries = [graph.facts[each].entries if each else None for each in node.inputs[1:]]
    match [None if each is None else list(each.flat) for each in entries]:
        case [[start], _, [_]] | [[start], _, [_], [1]]:
            return {0: 0, width // 2: 1, -(width // 2): 1}.get(start)
    return None


def _has_equal_halves(graph: Graph, table: Value) -> bool:
    while not (halves := _halves(graph, node := table.node)):
        is_elementwise = node.qualified_type in ("Cast", "Cos", "Sin") or (
            bool(node.inputs) and graph.is_scaling(Step(node, 0))
        )
        if not (
            is_elementwise or (is_view(node) and graph.dims(node.input_value(0))[-1:] == graph.dims(table)[-1:])
        ):
            return False
        table = node.input_value(0)
    return halves[0] is halves[1]
