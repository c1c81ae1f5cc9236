"""Other ways to say the nodes that OpenVINO mishandles."""

from collections.abc import Sequence
from functools import partial

import ml_dtypes
import numpy as np

from hetero_async.plugin import (
    IR_DOMAIN,
    IrNode,
    Model,
    MultiSubGraphOp,
    Node,
    Substitute,
    Value,
    constant,
    expansion,
    is_lowered,
    make,
    make_node,
    substituted,
)
from hetero_async.plugin.ir import spell_dtype
from hetero_async.plugin.rewriting import array_at

from ..runtimes.common import COMMON_REWRITES
from ..runtimes.resizing import resize_substitute
from ..runtimes.rules import Inputs, Rules, always, when
from .faults import is_mishandled_loop
from .ties import tie_substitute


def rewritten(model: Model) -> Model:
    """The model itself if no node needs it."""
    model = _with_plain_loops(model)
    for substitute_for in (_lowering_for, tie_substitute, REWRITES):  # each may leave work for the next
        model = substituted(model, substitute_for)
    return model if is_lowered(model) else substituted(model, Rules({"Range": always(_range_layer)}))


def needs_ir(model: Model) -> bool:
    return any(isinstance(node, IrNode) and expansion(node) is None for node in model.all_nodes())


def _lowering_for(node: Node) -> Substitute | None:
    """An Interpolate layer has the faults of the Resize that it means, so it gets the same rewrite."""
    meaning = expansion(node) if node.qualified_type == "openvino::Interpolate" else None
    if meaning is None or not any(
        resize_substitute(each) or tie_substitute(each) for each in meaning.get_ordered_ops()
    ):
        return None
    return lambda node, inputs: node.lower(inputs) or ()


def _range_layer(node: Node, inputs: Inputs) -> Sequence[Value]:
    """Keeps a model from IR in IR, which the ranges of a rewritten Resize would otherwise prevent."""
    layer = IrNode("Range", inputs, {"output_type": spell_dtype(node.outputs[0].dtype)}, domain=IR_DOMAIN, opset=4)
    layer.outputs[0].type = node.outputs[0].type
    return layer.outputs


def _with_adaptive_sampling(node: Node, inputs: Inputs) -> Sequence[Value]:
    """The default is 0, and OpenVINO's is 1."""
    twin = node.copy(inputs)
    twin.attributes["sampling_ratio"] = 0
    return twin.outputs


def _without_epsilon(node: Node, inputs: Inputs) -> Sequence[Value]:
    """OpenVINO adds 1e-7 to the sum, which swamps a short vector."""
    x, axes = next(filter(None, inputs)), [node.attributes.get("axis", -1)]
    op, reduction = partial(make, opset=max(node.opset, 11)), f"ReduceL{node.attributes.get('p', 2)}"
    norm = op(reduction, x, axes=axes) if node.opset < 18 else op(reduction, x, constant(axes, np.int64))
    return [op("Div", x, op("Where", op("Equal", norm, constant(0, x.dtype)), constant(1, x.dtype), norm))]


def _rounds_a_term(node: Node) -> bool:
    readers = (each for decoder in node.outputs[0].readers for value in decoder.outputs for each in value.readers)
    return node.input_value(0).node.op_type == "Conv" and any(each.op_type == "Add" for each in readers)


def _with_rounding_kept(node: Node, inputs: Inputs) -> Sequence[Value]:
    """Fusing a convolution with a sum, OpenVINO does not round between them if that would be the first step."""
    unchanged = make("LeakyRelu", inputs[0], alpha=1.0, opset=node.opset)
    return node.copy([unchanged, *inputs[1:]]).outputs


def _misses_ties(node: Node) -> bool:
    """OpenVINO adds the zero point before it rounds to even. Only a scale of few digits makes exact ties."""
    scale, zero_point = array_at(node, 1), array_at(node, 2)
    if scale is None or zero_point is None or zero_point.dtype.kind not in "iu" or scale.ndim > 1:
        return False
    has_axis = scale.size == 1 or node.input_value(0).shape is not None
    return has_axis and bool(np.any((zero_point % 2 == 1) & (scale.astype(ml_dtypes.bfloat16) == scale)))


def _rounded_first(node: Node, inputs: Inputs) -> Sequence[Value]:
    x, op = next(filter(None, inputs)), partial(make, opset=max(node.opset, 11))
    scale, rank = np.asarray(array_at(node, 1)), len(node.input_value(0).shape or ())
    later_axes = (rank - 1 - node.attributes.get("axis", 1) % rank) if scale.size > 1 else 0
    step = constant(scale.reshape(-1, *[1] * later_axes) if scale.size > 1 else scale.reshape(()), x.dtype)
    return node.copy([op("Mul", op("Round", op("Div", x, step)), step), *inputs[1:]]).outputs


def _adds_nothing(concat: Node, part: Value | None) -> bool:
    shape, axis = (part and part.shape) or (), concat.attributes.get("axis", 0)
    return bool(-len(shape) <= axis < len(shape) and shape[axis] == 0)


def _has_some_empty_parts(concat: Node) -> bool:
    return {_adds_nothing(concat, part) for part in concat.inputs} == {True, False}


def _without_empty_parts(node: Node, inputs: Inputs) -> Sequence[Value]:
    """OpenVINO's reader takes an empty constant for a scalar."""
    return node.copy([part for part in inputs if not _adds_nothing(node, part)]).outputs


def _with_nonzero_scale(node: Node, inputs: Inputs) -> Sequence[Value]:
    """The scale of a tensor of zeros is 1, and OpenVINO's is 0."""
    codes, scale, zero_point = make_node(node.op_type, *inputs, outputs=3, opset=node.opset).outputs
    is_zero = make("Equal", scale, constant(0, np.float32), opset=node.opset)
    return codes, make("Where", is_zero, constant(1, np.float32), scale, opset=node.opset), zero_point


def _with_plain_loops(model: Model) -> Model:
    """The model with ONNX Loops in place of the loops that OpenVINO mishandles, if it can be had in ONNX."""
    if not any(map(is_mishandled_loop, model.all_nodes())) or needs_ir(model):
        return model

    def rewrite(node: Node, inputs: Inputs) -> Sequence[Value] | None:
        if not isinstance(node, MultiSubGraphOp):
            return None
        twin = node.copy(inputs)
        twin.functions = [_with_plain_loops(body) for body in twin.functions]
        return (is_mishandled_loop(twin) and twin.lower(inputs)) or twin.outputs

    return model.rewritten(rewrite)


REWRITES = Rules[Substitute](
    {"QuantizeLinear": when(_misses_ties, _rounded_first)},
    {
        "Concat": when(_has_some_empty_parts, _without_empty_parts),
        "DynamicQuantizeLinear": always(_with_nonzero_scale),
        "LpNormalization": always(_without_epsilon),
        "QuantizeLinear": when(_rounds_a_term, _with_rounding_kept),
        "RoiAlign": when(lambda node: "sampling_ratio" not in node.attributes, _with_adaptive_sampling),
    },
    COMMON_REWRITES,
)
