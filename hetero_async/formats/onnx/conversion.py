"""From any Model to an ONNX protobuf: lower it, then bring its nodes to one opset."""

import onnx

from ...graph.model import Model
from ...graph.node import OPSET, Node, is_computing
from ...graph.protos import schema_of
from ...graph.transform.lowering import lowered
from ...graph.types import Array
from .opsets import is_outdated, upgraded
from .writer import OnnxWriter

__all__ = ["all_nodes", "to_onnx", "upgraded"]

all_nodes = Model.all_nodes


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
    if any(is_outdated(node, opset) for node in standard):
        model = upgraded(model, opset)
    opsets = {node.domain: node.opset for node in sorted(nodes, key=lambda node: node.opset)}
    return OnnxWriter({**opsets, "": opset}, weights).write(model)


def _introduced(node: Node) -> int:
    schema = schema_of(node)
    return schema.since_version if schema else node.opset
