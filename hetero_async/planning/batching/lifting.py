"""Models that take any number of rows, from ones that fix or bound it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from ...graph.control_flow import MultiSubGraphOp
from ...graph.infer.nodes import forget_declared_shapes
from ...graph.model import Model
from ...graph.node import Node, Value, next_serial
from ...graph.transform.lowering import credit
from ...graph.types import TensorType, ValueType
from .edits import Edit
from .facts import Fact

Objection: TypeAlias = Callable[[Model, str], str | None]
"""Why the device of this name cannot run a model, or None if it can."""


def opened(value_type: ValueType, axis: int | None) -> ValueType:
    """The type, with any size along this axis."""
    if axis is None or not value_type.shape:
        return value_type
    return TensorType(value_type.dtype, [None if i == axis else dim for i, dim in enumerate(value_type.shape)])


def lifted(model: Model, inputs: Sequence[Fact], edits: Mapping[Node, tuple[Edit, ...]]) -> Model:
    twin = model.rewritten(partial(_edited, edits))
    for value, fact in zip(twin.inputs, inputs, strict=True):
        value.type = opened(value.type, fact.axis)
        if not fact.is_shared:
            value.known = None
    twin.refresh_types()
    for each in (twin, *(body for node in twin.all_nodes() for body in node.bodies)):
        forget_declared_shapes(each)
    return twin


def _edited(
    edits: Mapping[Node, tuple[Edit, ...]], node: Node, inputs: Sequence[Value | None]
) -> Sequence[Value] | None:
    if isinstance(node, MultiSubGraphOp):
        owner = node.copy(inputs)
        owner.functions = [body.rewritten(partial(_edited, edits)) for body in node.bodies]
        return owner.outputs
    if not edits.get(node):
        return None
    new, start = list(inputs), next_serial()
    for edit in edits[node]:
        new[edit.position] = edit.apply(inputs, node.opset)
    while new[-1] is None:
        new.pop()
    twin = node.copy(new)
    credit(node, twin.outputs, start)
    return twin.outputs
