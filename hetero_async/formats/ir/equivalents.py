"""IR layers for the ONNX nodes that editing adds to a model read from IR."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...errors import ModelError
from ...graph.build.nodes import constant
from ...graph.control_flow import (
    BodyOutputDescription,
    ConcatOutputDescription,
    If,
    Loop,
    MultiSubGraphOp,
    SliceInputDescription,
    TensorIterator,
)
from ...graph.ir.node import IR_DOMAIN, IrNode
from ...graph.model import Model
from ...graph.node import Node, Value, constant_of, is_computing, next_serial
from ...graph.transform.lowering import credit
from ...graph.variables import Assign, ReadValue
from .spelling import spell_dtype

_Rule: TypeAlias = Callable[..., Value | None]
"""Takes the node and its inputs. None if this use of the operator has no equivalent."""

_OLDEST_OPSET = 13
"""Before it, several of these operators took attributes where they now take inputs."""


def in_ir_layers(model: Model) -> Model:
    """The model, or a copy with IR layers in place of its ONNX nodes. Bodies are left as they are."""
    if all(map(_is_layer, model.get_ordered_ops())):
        return model
    return model.rewritten(lambda node, inputs: None if _is_layer(node) else _replace(node, inputs))


def _is_layer(node: Node) -> bool:
    if isinstance(node, MultiSubGraphOp):
        if any(map(_is_beyond_port_maps, (*node.input_descriptions[0], *node.output_descriptions[0]))):
            return False
        if isinstance(node, Loop):
            return node.condition_parameter is None and node.negative_is_unlimited
        return isinstance(node, If | TensorIterator)
    return isinstance(node, IrNode | ReadValue | Assign) or not is_computing(node)


def _is_beyond_port_maps(description: object) -> bool:
    """IR neither adds nor drops an axis between iterations, and gives no iteration's value but the last."""
    match description:
        case SliceInputDescription(squeeze=True) | ConcatOutputDescription(stack=True):
            return True
    return isinstance(description, BodyOutputDescription) and description.iteration != -1


def _replace(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value]:
    inputs_end = next_serial()
    rule = _RULES.get(node.qualified_type) if node.is_onnx and node.opset >= _OLDEST_OPSET else None
    output = rule and rule(node, *inputs)
    if output is None:
        raise ModelError(f"node {node} has no equivalent in IR; save the model as .onnx")
    if output.node.serial > inputs_end:
        output.type, output.rt_info = node.outputs[0].type, node.outputs[0].rt_info.copy()
    credit(node, [output], inputs_end)
    return [output]


def _layer(op_type: str, opset: int, *inputs: Value, **attributes: object) -> Value:
    spelt = {name: str(v).lower() if isinstance(v, bool) else str(v) for name, v in attributes.items()}
    return IrNode(op_type, inputs, spelt, domain=IR_DOMAIN, opset=opset).outputs[0]


def _indices(data: Any) -> Value:
    return constant(data, np.int64)


def _renamed(op_type: str, opset: int = 1, **attributes: object) -> _Rule:
    return lambda node, *inputs: _layer(op_type, opset, *inputs, **attributes)


def _pairwise(op_type: str) -> _Rule:
    def rule(node: Node, total: Value, *others: Value) -> Value:
        for other in others:
            total = _layer(op_type, 1, total, other)
        return total

    return rule


def _reduction(op_type: str) -> _Rule:
    def rule(node: Node, data: Value, axes: Value | None = None) -> Value | None:
        listed = node.attributes.get("axes") if axes is None else constant_of(axes)
        if (axes is not None and listed is None) or data.shape is None:
            return None
        if listed is None or not len(listed):
            listed = [] if node.attributes.get("noop_with_empty_axes") else range(len(data.shape))
        return _layer(op_type, 1, data, _indices(listed), keep_dims=bool(node.attributes.get("keepdims", 1)))

    return rule


def _cast(node: Node, data: Value) -> Value:
    return _layer("Convert", 1, data, destination_type=spell_dtype(node.outputs[0].dtype))


def _clip(node: Node, data: Value, low: Value | None = None, high: Value | None = None) -> Value:
    data = _layer("Maximum", 1, data, low) if low else data
    return _layer("Minimum", 1, data, high) if high else data


def _shape(node: Node, data: Value) -> Value:
    shape = _layer("ShapeOf", 3, data, output_type="i64")
    bounds = (node.attributes.get("start", 0), node.attributes.get("end", 2**31 - 1), 1)
    return _layer("Slice", 8, shape, *(_indices([bound]) for bound in bounds)) if node.attributes else shape


def _slice(
    node: Node, data: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Value | None:
    if steps is None and starts.type.is_static:
        steps = _indices(np.ones(starts.shape))
    return steps and _layer("Slice", 8, data, starts, ends, steps, *filter(None, [axes]))


def _resize(
    node: Node, data: Value, roi: Value | None = None, scales: Value | None = None, sizes: Value | None = None
) -> Value | None:
    given = node.attributes.get
    coordinates, mode = given("coordinate_transformation_mode", "half_pixel"), given("mode", "nearest")
    is_special = given("antialias") or given("exclude_outside")
    if is_special or given("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    if coordinates in ("tf_crop_and_resize", "half_pixel_symmetric") or not (target := sizes or scales):
        return None
    axes = [axis % len(data.shape) if data.shape else axis for axis in given("axes", ())]
    return _layer(
        "Interpolate",
        11,
        *(data, target, *([_indices(axes)] if axes else [])),
        mode="linear_onnx" if mode == "linear" else mode,
        shape_calculation_mode="sizes" if sizes else "scales",
        coordinate_transformation_mode=coordinates,
        nearest_mode=given("nearest_mode", "round_prefer_floor"),
        cube_coeff=given("cubic_coeff_a", -0.75),
        antialias=False,
        pads_begin=0,
        pads_end=0,
    )


_SAME_NAME = (
    "Abs Add Cos Equal Erf Exp Floor Greater Less Log MatMul Relu Sigmoid Sign Sin Sqrt Squeeze Tanh Unsqueeze"
)
_RULES: dict[str, _Rule] = {
    **{name: _renamed(name) for name in _SAME_NAME.split()},
    **{name: _renamed(f"Logical{name}") for name in ("And", "Not", "Or", "Xor")},
    **{name: _reduction(name) for name in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")},
    "Cast": _cast,
    "Ceil": _renamed("Ceiling"),
    "Clip": _clip,
    "Concat": lambda node, *parts: _layer("Concat", 1, *parts, axis=node.attributes["axis"]),
    "Div": _renamed("Divide", m_pythondiv=False),
    "Expand": _renamed("Broadcast", 3, mode="bidirectional"),
    "Gather": lambda node, *inputs: _layer("Gather", 8, *inputs, _indices(node.attributes.get("axis", 0))),
    "GreaterOrEqual": _renamed("GreaterEqual"),
    "Identity": _cast,
    "LessOrEqual": _renamed("LessEqual"),
    "Max": _pairwise("Maximum"),
    "Min": _pairwise("Minimum"),
    "Mul": _renamed("Multiply"),
    "Neg": _renamed("Negative"),
    "Pow": lambda node, base, power: _layer("Power", 1, base, power) if base.dtype == power.dtype else None,
    "Reshape": lambda node, *inputs: _layer(
        "Reshape", 1, *inputs, special_zero=not node.attributes.get("allowzero")
    ),
    "Resize": _resize,
    "Round": _renamed("Round", 5, mode="half_to_even"),
    "Shape": _shape,
    "Slice": _slice,
    "Softmax": lambda node, data: _layer("Softmax", 8, data, axis=node.attributes.get("axis", -1)),
    "Sub": _renamed("Subtract"),
    "Transpose": lambda node, data: _layer("Transpose", 1, data, _indices(node.attributes.get("perm", ()))),
    "Where": _renamed("Select"),
}
