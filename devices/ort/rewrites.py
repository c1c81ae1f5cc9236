"""Other ways to say a node, where the runtime lacks its version or computes it inexactly."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from hetero_async.graph.build import constant, make
from hetero_async.graph.control_flow import MultiSubGraphOp
from hetero_async.graph.lowering import credit
from hetero_async.graph.model import Model
from hetero_async.graph.node import Constant, Node, Value, next_serial

from .binding import CPU, MAX_OPSET, saturates

_Inputs: TypeAlias = Sequence[Value | None]
_Rewrite: TypeAlias = Callable[[Node, _Inputs], Value]


def rewritten(model: Model, provider: str) -> Model:
    """The model itself if no node needs it."""
    if not any(rewrite_for(node, provider) for node in model.all_nodes()):
        return model

    def replace(node: Node, inputs: _Inputs) -> Sequence[Value] | None:
        if isinstance(node, MultiSubGraphOp):
            owner = node.copy(inputs)
            owner.functions = [rewritten(body, provider) for body in node.bodies]
            return owner.outputs
        if (rewrite := rewrite_for(node, provider)) is None:
            return None
        inputs_end = next_serial()
        outputs = [rewrite(node, inputs)]
        credit(node, outputs, inputs_end)
        return outputs

    return model.rewritten(replace)


def rewrite_for(node: Node, provider: str) -> _Rewrite | None:
    if node.domain:
        return None
    if node.opset == MAX_OPSET + 1 and _uses_nothing_new(node):
        return _in_earlier_opset
    if provider == CPU and node.op_type in ("DFT", "STFT") and node.outputs[0].dtype == np.float32:
        return _in_float64
    if provider == CPU and node.op_type in ("ReduceSum", "ReduceL1") and _may_exceed_float64(node.inputs[0]):
        return _in_halves
    if node.op_type == "DequantizeLinear" and _lacks_zero_points(node) and saturates():
        return _with_zero_points
    return None


def _uses_nothing_new(node: Node) -> bool:
    """For the common operators that the next opset widens."""
    match node.op_type, node.inputs:
        case "Gemm", [Value(shape=[_, _]), *_]:
            return True
        case "GatherND", [_, Value() as indices]:
            return bool(indices.dtype == np.int64)
        case "ScatterND" | "ScatterElements", [_, Value() as indices, _]:
            takes_indices = node.op_type == "ScatterElements" or indices.dtype == np.int64
            return takes_indices and node.attributes.get("reduction") != "mean"
    return False


def _in_earlier_opset(node: Node, inputs: _Inputs) -> Value:
    twin = node.copy(inputs)
    twin.opset = MAX_OPSET
    return twin.outputs[0]


def _like(node: Node, *inputs: Value | None) -> Value:
    return make(node.op_type, *inputs, opset=node.opset, **node.attributes)


def _in_float64(node: Node, inputs: _Inputs) -> Value:
    """In float32, a transform of 1,000 points keeps only three digits."""
    cast = partial(make, "Cast", opset=node.opset)
    widened = (cast(v, to=TensorProto.DOUBLE) if v and v.dtype == np.float32 else v for v in inputs)
    return cast(_like(node, *widened), to=TensorProto.FLOAT)


def _may_exceed_float64(value: Value | None) -> bool:
    if value is None or value.dtype != np.int64 or value.known is not None:
        return False
    narrow = value.node.inputs[0] if value.node.op_type == "Cast" else None
    return not (narrow and narrow.dtype is not None and narrow.dtype.itemsize < 4)


def _in_halves(node: Node, inputs: _Inputs) -> Value:
    """The runtime adds 64-bit integers as float64, which is exact for the upper and lower 32 bits apart."""
    whole, *axes = inputs
    opset, unit = node.opset, constant(1 << 32, np.int64)
    upper = make("Div", whole, unit, opset=opset)
    lower = make("Sub", whole, make("Mul", upper, unit, opset=opset), opset=opset)
    return make(
        "Add", make("Mul", _like(node, upper, *axes), unit, opset=opset), _like(node, lower, *axes), opset=opset
    )


def _lacks_zero_points(node: Node) -> bool:
    match [value for value in node.inputs if value]:
        case [Value(node=Constant()) as codes, scales]:
            return bool(codes.dtype == np.int8) and scales.type.is_static and scales.shape != ()
    return False


def _with_zero_points(node: Node, inputs: _Inputs) -> Value:
    """Making weights unsigned, to keep products exact, the runtime gives a whole tensor one zero point."""
    codes, scales = filter(None, inputs)
    return _like(node, codes, scales, constant(np.zeros(scales.get_shape(), np.int8)))
