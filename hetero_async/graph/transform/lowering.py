"""Turning nodes of any kind into ONNX nodes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ...errors import ModelError
from ..control_flow import MultiSubGraphOp
from ..model import Model
from ..node import Constant, Node, Parameter, Value, constant_of, next_serial
from ..order import reachable

Keep: TypeAlias = Callable[[Node], bool]
Substitute: TypeAlias = Callable[[Node, Sequence[Value | None]], Sequence[Value]]
"""Builds on the given inputs what is to take a node's place."""


def stand_in(value: Value) -> Value:
    """A value as well known as this one, but cut off from its graph."""
    contents = constant_of(value)
    twin = (Parameter(value.type) if contents is None else Constant(contents)).outputs[0]
    twin.known = value.known
    return twin


def _model_on(outputs: Sequence[Value], inputs: Sequence[Value | None]) -> Model:
    return Model(outputs, [value.node for value in inputs if value and isinstance(value.node, Parameter)])


def isolated(node: Node) -> Model:
    """A model of this node alone."""
    inputs = [value and stand_in(value) for value in node.inputs]
    return _model_on(node.copy(inputs).outputs, inputs)


def expansion(node: Node) -> Model | None:
    """A model of what this node, which is not ONNX, means in ONNX nodes. None if it has no lowering."""
    inputs = [value and stand_in(value) for value in node.inputs]
    for value, twin in zip(node.inputs, inputs, strict=True):
        if twin and isinstance(twin.node, Parameter):
            twin.node.stands_for = value
    outputs = node.lower(inputs)
    return None if outputs is None else _model_on(outputs, inputs)


def meaning_of(node: Node) -> tuple[Model, list[int]] | None:
    """An expansion to read and never to change, and the position of the input that each parameter stands for."""
    given = [position for position, value in enumerate(node.inputs) if value]
    if model := node.shared_meaning():
        return model, given
    model = expansion(node)
    return (model, [each for each in given if constant_of(node.inputs[each]) is None]) if model else None


def is_lowered(model: Model, keep: Keep | None = None) -> bool:
    return all(node.is_onnx or (keep and keep(node)) for node in model.all_nodes())


def lowered(model: Model, keep: Keep | None = None) -> Model:
    """The model in ONNX nodes and those that `keep` accepts, bodies included, or itself if it has no others.

    A node made here has the name of the node that it came from in `rt_info["origin"]`.
    """
    return model if is_lowered(model, keep) else lowered(model.rewritten(partial(_lower, keep=keep)), keep)


def _lower(node: Node, inputs: Sequence[Value | None], keep: Keep | None) -> Sequence[Value] | None:
    if node.is_onnx or (keep and keep(node)):
        if all(is_lowered(body, keep) for body in node.bodies):
            return None
        twin = node.copy(inputs)
        twin.functions = [lowered(body, keep) for body in twin.bodies]  # type: ignore[attr-defined]
        return twin.outputs
    inputs_end = next_serial()
    outputs = node.lower(inputs)
    if outputs is None:
        raise ModelError(f"node {node} has no equivalent in ONNX operators")
    credit(node, outputs, inputs_end)
    return outputs


def substituted(model: Model, substitute_for: Callable[[Node], Substitute | None]) -> Model:
    """The model with each node that has a substitute replaced, bodies included, or itself if none has."""
    if not any(map(substitute_for, model.all_nodes())):
        return model

    def replace(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if isinstance(node, MultiSubGraphOp):
            owner = node.copy(inputs)
            owner.functions = [substituted(body, substitute_for) for body in node.bodies]
            return owner.outputs
        if (substitute := substitute_for(node)) is None:
            return None
        inputs_end = next_serial()
        outputs = substitute(node, inputs)
        credit(node, outputs, inputs_end)
        return outputs

    return model.rewritten(replace)


def credit(origin: Node, outputs: Sequence[Value], after_serial: int) -> None:
    """Name the nodes that were just built in place of `origin` after it, and give them its pin."""
    made = reachable([value.node for value in outputs], newer_than=after_serial)
    for position, node in enumerate(made, start=1):
        node.name = origin.name if position == len(made) else f"{origin.name}/{node.op_type}_{position}"
        node.rt_info["origin"] = origin.rt_info.get("origin", origin.name)
        node.affinity = origin.affinity
    for old, new in zip(origin.outputs, outputs, strict=False):
        if new.node.serial > after_serial:
            new.names = old.names or (old.name,)
