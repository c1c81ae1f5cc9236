"""From any Model to an ONNX protobuf: lower it, then bring its nodes to one opset."""

from collections.abc import Iterator, Sequence
from functools import partial

import onnx
from onnx import version_converter

from ..errors import ModelError
from .control_flow import MultiSubGraphOp
from .from_onnx import from_onnx
from .lowering import credit, isolated, lowered
from .model import Model
from .node import OPSET, Node, Parameter, Value, constant_of, is_computing, next_serial
from .onnx_writer import OnnxWriter
from .protos import find_schema, onnx_type, schema_of
from .types import Array


def to_onnx(
    model: Model, *, weights: dict[str, Array] | None = None, min_opset: int = 7, max_opset: int | None = None
) -> onnx.ModelProto:
    """Inputs and outputs keep their order, and their names where those are distinct.

    With `weights`, large constants are left out of the protobuf and put there by name. The opset stays at
    or below `max_opset` unless an operator is newer than that.
    """
    model = lowered(model)
    nodes = [node for node in all_nodes(model) if is_computing(node)]
    standard = [node for node in nodes if not node.domain]
    stated = min((node.opset for node in standard), default=OPSET)
    opset = max(min_opset, min(stated, max_opset or stated), *map(_introduced, standard))
    if any(_is_outdated(node, opset) for node in standard):
        model = upgraded(model, opset)
    opsets = {node.domain: node.opset for node in sorted(nodes, key=lambda node: node.opset)}
    return OnnxWriter({**opsets, "": opset}, weights).write(model)


def all_nodes(model: Model) -> Iterator[Node]:
    """The model's nodes and those of its bodies."""
    for node in model.get_ordered_ops():
        yield node
        for body in node.bodies:
            yield from all_nodes(body)


def upgraded(model: Model, opset: int) -> Model:
    """A copy of a lowered model in which each node is valid in `opset` or a later one."""
    return model.rewritten(partial(_upgrade, opset=opset))


def _introduced(node: Node) -> int:
    schema = schema_of(node)
    return schema.since_version if schema else node.opset


def _is_outdated(node: Node, opset: int) -> bool:
    if node.domain or node.bodies or node.opset >= opset or not is_computing(node) or not schema_of(node):
        return False
    current = find_schema(onnx_type(node), opset)
    return current is not None and current.since_version > node.opset


def _upgrade(node: Node, inputs: Sequence[Value | None], opset: int) -> Sequence[Value] | None:
    if isinstance(node, MultiSubGraphOp):
        twin = node.copy(inputs)
        twin.functions = [upgraded(body, opset) for body in node.bodies]
        return twin.outputs
    if not _is_outdated(node, opset):
        return None
    weights: dict[str, Array] = {}
    try:
        proto = version_converter.convert_version(
            OnnxWriter({"": node.opset}, weights).write(isolated(node)), opset
        )
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ModelError(f"node {node} cannot be converted from opset {node.opset} to {opset}: {error}") from error
    inputs_end = next_serial()
    converted = from_onnx(proto, lambda t: weights[t.name] if t.name in weights else onnx.numpy_helper.to_array(t))
    varying = [new for old, new in zip(node.inputs, inputs, strict=True) if old and constant_of(old) is None]
    values = dict(zip(converted.inputs, varying, strict=True))
    for each in converted.get_ordered_ops():
        if not isinstance(each, Parameter):
            values.update(zip(each.outputs, each.copy(v and values[v] for v in each.inputs).outputs, strict=True))
    outputs = [values[result.source] for result in converted.results]
    credit(node, outputs, inputs_end)  # type: ignore[arg-type]
    return outputs  # type: ignore[return-value]
