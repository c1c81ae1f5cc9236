"""Type inference, node by node."""

from collections.abc import Sequence

from attrs import evolve

from ..errors import ModelError
from .control_flow import (
    BodyOutputDescription,
    ConcatOutputDescription,
    GraphOp,
    If,
    MergedInputDescription,
    MultiSubGraphOp,
    SliceInputDescription,
)
from .lowering import expansion
from .model import Model
from .node import Constant, Node, Parameter
from .protos import schema_of
from .schema_inference import infer_from_schema
from .sizes import known_contents
from .types import UNKNOWN, TensorType, ValueType, either, without_shape


def infer_types(model: Model, *, strict: bool = True) -> None:
    for node in model.get_ordered_ops():
        infer_node(node, strict=strict)


def infer_node(node: Node, *, strict: bool = True) -> None:
    """Set the node's output types from its inputs'. Where nothing can be inferred, element types are kept.

    Unless `strict`, shapes that do not fit are left to the runtime: real files have them in unused branches.
    """
    if isinstance(node, Parameter | Constant) or not node.outputs:
        return
    for value in node.outputs:
        value.known = None
    types = node.own_types()
    if types is None and isinstance(node, MultiSubGraphOp):
        types = _through_bodies(node)
    elif types is None and not node.is_onnx and (meaning := expansion(node)):
        types = [result.source.type for result in meaning.results]
        for value, result in zip(node.outputs, meaning.results, strict=False):
            value.known = result.source.known
    elif types is None and schema_of(node) and all(v is None or v.type != UNKNOWN for v in node.inputs):
        types = _from_schema(node, strict)
    for index, value in enumerate(node.outputs):
        inferred = types[index] if types and index < len(types) else UNKNOWN
        value.type = without_shape(value.type) if inferred == UNKNOWN else inferred
    if node.is_onnx:
        node.outputs[0].known = known_contents(node)


def _from_schema(node: Node, strict: bool) -> Sequence[ValueType]:
    try:
        return infer_from_schema(node)
    except ModelError:
        if strict:
            raise
        return infer_from_schema(node, shapes=False)


def _through_bodies(node: MultiSubGraphOp) -> Sequence[ValueType]:
    per_body = [_through_body(node, index) for index in range(len(node.bodies))]
    if isinstance(node, GraphOp):
        return []
    return list(map(either, *per_body)) if isinstance(node, If) else per_body[0]


def _through_body(node: MultiSubGraphOp, index: int) -> list[ValueType]:
    body, descriptions = node.bodies[index], node.input_descriptions[index]
    inputs = body.inputs
    for description in descriptions:
        outer, inner = node.inputs[description.input_index], inputs[description.body_parameter_index]
        if outer is not None and outer.type != UNKNOWN:
            inner.type = outer.type
            if isinstance(description, SliceInputDescription):
                inner.type = _part_type(outer.type, description)
    back_edges = {d.body_value_index: d for d in descriptions if isinstance(d, MergedInputDescription)}
    widened = True
    while widened:  # a carried value may change shape, so widen its type until it covers every iteration
        infer_types(body, strict=False)
        widened = False
        for result_index, edge in back_edges.items():
            carried = inputs[edge.body_parameter_index]
            wider = either(carried.type, body.results[result_index].source.type)
            widened |= wider != carried.type
            carried.type = wider
    types: list[ValueType] = [UNKNOWN] * len(node.outputs)
    for output in node.output_descriptions[index]:
        value_type = body.results[output.body_value_index].source.type
        if not isinstance(output, BodyOutputDescription):
            value_type = _joined_type(value_type, output)
        elif output.body_value_index in back_edges:
            value_type = either(value_type, inputs[back_edges[output.body_value_index].body_parameter_index].type)
        types[output.output_index] = value_type
    return types


def _part_type(whole: ValueType, description: SliceInputDescription) -> ValueType:
    if not isinstance(whole, TensorType) or not whole.shape:
        return whole
    dims = list(whole.shape)
    axis = description.axis % len(dims)
    dims[axis : axis + 1] = [] if description.squeeze else [description.part_size]
    return evolve(whole, shape=dims)


def _joined_type(part: ValueType, description: ConcatOutputDescription) -> ValueType:
    if not isinstance(part, TensorType) or part.shape is None:
        return part
    dims = list(part.shape)
    axis = description.axis % (len(dims) + description.stack)
    dims[axis : axis + (not description.stack)] = [None]
    return evolve(part, shape=dims)
