"""Other ways to say the nodes that OpenVINO mishandles."""

from collections.abc import Sequence

import numpy as np

from hetero_async.graph.build import constant, make, make_node
from hetero_async.graph.control_flow import MultiSubGraphOp
from hetero_async.graph.ir.node import IrNode
from hetero_async.graph.lowering import Substitute, expansion, substituted
from hetero_async.graph.model import Model
from hetero_async.graph.node import Node, Value

from .faults import is_mishandled_loop


def rewritten(model: Model) -> Model:
    """The model itself if no node needs it."""
    return substituted(_with_plain_loops(model), _substitute_for)


def needs_ir(model: Model) -> bool:
    return any(isinstance(node, IrNode) and expansion(node) is None for node in model.all_nodes())


def _substitute_for(node: Node) -> Substitute | None:
    if node.qualified_type == "Concat" and {_adds_nothing(node, part) for part in node.inputs} == {True, False}:
        return _without_empty_parts
    return _with_nonzero_scale if node.qualified_type == "DynamicQuantizeLinear" else None


def _adds_nothing(concat: Node, part: Value | None) -> bool:
    shape, axis = (part and part.shape) or (), concat.attributes.get("axis", 0)
    return bool(-len(shape) <= axis < len(shape) and shape[axis] == 0)


def _without_empty_parts(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """OpenVINO's reader takes an empty constant for a scalar."""
    return node.copy([part for part in inputs if not _adds_nothing(node, part)]).outputs


def _with_nonzero_scale(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    """The scale of a tensor of zeros is 1, and OpenVINO's is 0."""
    codes, scale, zero_point = make_node(node.op_type, *inputs, outputs=3, opset=node.opset).outputs
    is_zero = make("Equal", scale, constant(0, np.float32), opset=node.opset)
    return codes, make("Where", is_zero, constant(1, np.float32), scale, opset=node.opset), zero_point


def _with_plain_loops(model: Model) -> Model:
    """The model with ONNX Loops in place of the loops that OpenVINO mishandles, if it can be had in ONNX."""
    if not any(map(is_mishandled_loop, model.all_nodes())) or needs_ir(model):
        return model

    def rewrite(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if not isinstance(node, MultiSubGraphOp):
            return None
        twin = node.copy(inputs)
        twin.functions = [_with_plain_loops(body) for body in twin.functions]
        return (is_mishandled_loop(twin) and twin.lower(inputs)) or twin.outputs

    return model.rewritten(rewrite)
