"""A device's private copy of a subgraph, which passes rewrite in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from attrs import define, field

from hetero_async.plugin import (
    BYTES,
    OPSET,
    STRING,
    UNKNOWN,
    Array,
    ConcatOutputDescription,
    Constant,
    DType,
    InvariantInputDescription,
    Model,
    MultiSubGraphOp,
    Node,
    PythonOp,
    SliceInputDescription,
    TensorIterator,
    Value,
    ValueType,
    holds_bytes,
    is_computing,
    onnx_type,
    static_type,
    swapped,
)

FUSED = "hetero.fused"
"""The domain of the operators that only passes make."""
USER = "hetero.user"
"""The domain of the user's functions, so that no pass takes one for the operator that it replaces."""


def as_held(value_type: ValueType) -> ValueType:
    """Kernels move bytes as they move strings, since both are objects."""
    return swapped(value_type, BYTES, STRING) if holds_bytes(value_type) else value_type


@define(eq=False, repr=False)
class Edge:
    name: str
    type: ValueType = field(default=UNKNOWN, converter=as_held)
    constant: Array | None = None
    producer: Op | None = None
    uses: int = 0
    """Readers and graph outputs, as of the last `Graph.prune`."""
    replacement: Edge | None = None
    """Set by a rule to send every later reader elsewhere."""

    @classmethod
    def of(cls, array: Array, name: str) -> Edge:
        edge = cls(name)
        edge.fix(array)
        return edge

    def fix(self, array: Array) -> None:
        self.constant = array.view()
        self.constant.flags.writeable = False
        self.type, self.producer = static_type(array.dtype, array.shape), None

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    @property
    def rank(self) -> int | None:
        return None if self.type.shape is None else len(self.type.shape)

    def resolved(self) -> Edge:
        edge = self
        while edge.replacement:
            edge = edge.replacement
        return edge


@define(eq=False, repr=False)
class Op:
    op_type: str
    inputs: list[Edge | None]
    outputs: list[Edge]
    attributes: dict[str, Any] = field(factory=dict)
    domain: str = ""
    opset: int = OPSET
    name: str = ""
    origins: tuple[str, ...] = ()
    """Names of the nodes that it stands for."""
    node: Node | None = None
    """The node that it copies, unless a pass made it."""
    bodies: list[Graph] = field(factory=list)
    captured: int = 0
    """How many of its last inputs only bodies read. Every body takes them all, as its own last inputs."""

    def input(self, index: int) -> Edge | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def constant(self, index: int) -> Array | None:
        edge = self.input(index)
        return edge.constant if edge else None

    @property
    def axes(self) -> tuple[int, ...]:
        """Those of a Squeeze, Unsqueeze or reduction, in any opset. Empty if they are not given or not constant."""
        given = self.constant(1)
        return tuple(self.attributes.get("axes", ()) if given is None else given.reshape(-1).tolist())

    def is_a(self, *op_types: str) -> bool:
        return self.op_type in op_types and self.domain in ("", FUSED)

    def __str__(self) -> str:
        return f"{self.name!r} ({self.op_type})"


Rule: TypeAlias = Callable[[Op], Sequence[Op] | None]
"""Returns what runs in place of an op, or None to keep it. Ops that nothing reads any more are then dropped."""


@define(eq=False, repr=False)
class Graph:
    inputs: list[Edge]
    outputs: list[Edge]
    ops: list[Op]
    """Producers before readers."""

    @classmethod
    def of(cls, model: Model) -> Graph:
        """Takes a lowered model, and leaves it as it is."""
        edges = {value: Edge(value.name, value.type) for value in model.inputs}
        ops = []
        for node in model.get_ordered_ops():
            if isinstance(node, Constant):
                edges[node.outputs[0]] = Edge.of(node.array, node.outputs[0].name)
            elif is_computing(node):
                ops.append(op := op_of(node, edges.__getitem__))
                edges.update(zip(node.outputs, op.outputs, strict=True))
                if isinstance(node, MultiSubGraphOp):
                    _copy_bodies(node, op)
        graph = cls([edges[value] for value in model.inputs], [edges[each.source] for each in model.results], ops)
        graph.prune()
        return graph

    def rewrite(self, rule: Rule) -> None:
        """Offer each op to `rule`, in order. An op's producers have had their turn, so patterns match backwards."""
        kept: list[Op] = []
        changed = False
        for op in self.ops:
            if changed:
                op.inputs = [edge and edge.resolved() for edge in op.inputs]
            replacements = rule(op)
            if replacements is None:
                kept.append(op)
                continue
            changed = True
            kept += replacements
            for each in replacements:
                for edge in each.outputs:
                    edge.producer = each
        if changed:
            self.ops, self.outputs = kept, [edge.resolved() for edge in self.outputs]
            self.prune()

    def prune(self) -> None:
        """Drop the ops that no output depends on, and count each edge's uses."""
        uses: dict[Edge | None, int] = {}
        for output in self.outputs:
            uses[output] = uses.get(output, 0) + 1
        live = []
        for op in reversed(self.ops):
            if not uses.keys().isdisjoint(op.outputs):
                live.append(op)
                for output in op.outputs:
                    output.uses = 0
                for edge in op.inputs:
                    uses[edge] = uses.get(edge, 0) + 1
        for edge in self.inputs:
            edge.uses = 0
        for edge, count in uses.items():
            if edge:
                edge.uses = count
        self.ops = live[::-1]

    def calls_function(self) -> bool:
        return any(op.domain == USER for graph in self.walk() for op in graph.ops)

    def walk(self) -> Iterator[Graph]:
        """This graph, then the bodies that it has once the caller is done with it."""
        yield self
        for op in self.ops:
            for body in op.bodies:
                yield from body.walk()


def op_of(node: Node, edge_of: Callable[[Value], Edge] = lambda value: Edge(value.name, value.type)) -> Op:
    """The node without its bodies. By default it is cut off from its graph, which is enough to find its kernel."""
    inputs = [edge_of(value) if value else None for value in node.inputs]
    domain = USER if isinstance(node, PythonOp) else node.domain
    op = Op(onnx_type(node), inputs, [], node.attributes, domain, node.opset, node.name, (node.name,), node)
    op.outputs = [Edge(value.name, value.type, None, op) for value in node.outputs]
    return op


def fused(
    op_type: str, inputs: Sequence[Edge | None], parts: Sequence[Op], domain: str = "", **attributes: Any
) -> Op:
    """One op in place of `parts`. It takes the first one's name and the last one's outputs."""
    origins = tuple(dict.fromkeys(origin for part in parts for origin in part.origins))
    return Op(op_type, list(inputs), parts[-1].outputs, attributes, domain, OPSET, parts[0].name, origins)


def _copy_bodies(node: MultiSubGraphOp, op: Op) -> None:
    captures: list[dict[tuple[int, int], int]] = [{} for _ in node.bodies]
    for capture, ports in zip(captures, node.input_descriptions, strict=True):
        repeats = Counter[int]()  # a body may be given one input as several parameters
        for each in ports:
            if isinstance(each, InvariantInputDescription):
                capture[each.input_index, repeats[each.input_index]] = each.body_parameter_index
                repeats[each.input_index] += 1
    captured = sorted({key for each in captures for key in each})
    op.captured, indices = len(captured), [index for index, _ in captured]
    explicit = [edge for index, edge in enumerate(op.inputs) if index not in indices]
    op.inputs = explicit + [op.inputs[index] for index in indices]
    for model, capture in zip(node.bodies, captures, strict=True):
        op.bodies.append(body := Graph.of(model))
        own = [edge for index, edge in enumerate(body.inputs) if index not in capture.values()]
        body.inputs = own + [body.inputs[capture[key]] if key in capture else Edge("") for key in captured]
    if isinstance(node, TensorIterator):
        sliced = [each for each in node.input_descriptions[0] if isinstance(each, SliceInputDescription)]
        joined = [each for each in node.output_descriptions[0] if isinstance(each, ConcatOutputDescription)]
        op.attributes = {
            "sliced": tuple((each.axis, each.stride < 0) for each in sliced),
            "joined": tuple((each.axis, each.stride < 0) for each in joined),
        }
