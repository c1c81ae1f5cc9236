"""Following a cache from where it grows to the product that reads it, through nodes that only rearrange it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from attrs import frozen

from ...graph.model import Model
from ...graph.node import Node, Value, is_computing
from ...graph.sizes.expressions import Dim, product
from ...graph.sizes.facts import Dims, Fact
from ...graph.traits import is_random
from ...graph.transform.matching import operand
from ..batching.facts import Refusal
from ..packing.dividing import needed_nodes, varying_values
from ..packing.positions import is_view

HEAD, REPEAT, TIME, FEATURE = "head", "repeat", "time", "feature"

Axes: TypeAlias = list[list[tuple[str, Dim]]]
"""What each axis is made of, outermost first, with sizes. An axis of size 1 is made of nothing."""


class Step(NamedTuple):
    """A node that is applied to a value, which is its input at `position`."""

    node: Node
    position: int


class Traced(NamedTuple):
    reader: Step
    axes: Axes
    scalings: list[Step]


@frozen
class Graph:
    """A model's nodes, without those that only work out sizes."""

    facts: Mapping[Value, Fact]
    varying: frozenset[Value]
    readers: Mapping[Value, Sequence[Step]]

    @classmethod
    def of(cls, model: Model, facts: Mapping[Value, Fact]) -> "Graph":
        varying, readers = varying_values(model, facts), dict[Value, list[Step]]()
        for node in filter(is_computing, needed_nodes(model, facts, varying)):
            for position, value in enumerate(node.inputs):
                if value:
                    readers.setdefault(value, []).append(Step(node, position))
        return cls(facts, varying, readers)

    def dims(self, value: Value) -> Dims:
        if (dims := self.facts[value].dims) is None:
            raise Refusal("gives a value whose rank is not known", value.node)
        return dims

    def reader(self, value: Value) -> Step:
        """The only one, past any that change nothing."""
        while True:
            if len(readers := self.readers.get(value, ())) != 1:
                raise Refusal("gives a value that is not read by attention alone", value.node)
            if not self.is_identity(readers[0]):
                return readers[0]
            value = readers[0].node.outputs[0]

    def is_identity(self, step: Step) -> bool:
        node, position = step
        if position or is_random(node):
            return False
        before, after = self.facts[node.input_value(0)], self.facts[node.outputs[0]]
        if (before.dims, before.dtype) != (after.dims, after.dtype) or before.dims is None:
            return False
        if node.qualified_type == "Gather":  # as by `beam_idx`, from the one row that there is
            return before.dims[int(node.attributes.get("axis", 0))] == 1
        if node.qualified_type == "Slice":
            steps = self.facts[given].entries if (given := operand(node, 4)) else [1]
            return steps is not None and all(each == 1 for each in steps)
        return is_view(node) or node.qualified_type in ("Cast", "Dropout", "Expand", "Identity")

    def is_scaling(self, step: Step) -> bool:
        """Whether it multiplies or divides by one number that is the same in every call."""
        if step.node.qualified_type != "Mul" and (step.node.qualified_type, step.position) != ("Div", 0):
            return False
        factor = step.node.input_value(1 - step.position)
        keeps_shape = self.dims(step.node.outputs[0]) == self.dims(step.node.input_value(step.position))
        return keeps_shape and factor not in self.varying and self.facts[factor].count == 1


def trace(graph: Graph, grown: Value) -> Traced:
    *leading, time, width = graph.dims(grown)
    axes: Axes = [*([(HEAD, size)] if size != 1 else [] for size in leading), [(TIME, time)], [(FEATURE, width)]]
    value, scalings = grown, []
    while True:
        node, position = step = graph.reader(value)
        if graph.is_scaling(step):
            scalings.append(step)
        elif position == 0 and node.qualified_type == "Transpose":
            axes = [axes[axis] for axis in node.attributes.get("perm") or reversed(range(len(axes)))]
        elif position == 0 and is_view(node):
            axes = _regrouped(axes, graph.dims(node.outputs[0]), node)
        elif position == 0 and node.qualified_type == "Expand":
            axes = repeated(axes, graph.dims(node.outputs[0]), node)
        else:
            return Traced(step, axes, scalings)
        value = node.outputs[0]


def _regrouped(axes: Axes, dims: Dims, node: Node) -> Axes:
    parts, regrouped = [part for axis in axes for part in axis], []
    for dim in dims:
        axis: list[tuple[str, Dim]] = []
        while parts and product(size for _, size in axis) != dim:
            axis.append(parts.pop(0))
        if product(size for _, size in axis) != dim:
            raise Refusal("splits an axis of the cache", node)
        regrouped.append(axis)
    return regrouped


def repeated(axes: Axes, dims: Dims, node: Node) -> Axes:
    """Broadcast to these sizes."""
    axes = [*[[]] * (len(dims) - len(axes)), *axes]
    if len(axes) != len(dims) or any(
        not axis and not isinstance(dim, int) for axis, dim in zip(axes, dims, strict=True)
    ):
        raise Refusal("repeats the cache along an axis that varies", node)
    return [axis or ([(REPEAT, dim)] if dim != 1 else []) for axis, dim in zip(axes, dims, strict=True)]


def check_order(axes: Axes, last: Sequence[str], node: Node) -> None:
    """Each head's repeats must be side by side, and the last two axes as given."""
    names = [[name for name, _ in axis] for axis in axes]
    leading = [name for axis in names[:-2] for name in axis]
    if names[-2:] != [[name] for name in last] or HEAD in leading[1:]:
        raise Refusal("reads the cache in another order than attention does", node)
