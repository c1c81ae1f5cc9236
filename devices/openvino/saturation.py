"""Quantised models on processors whose 8-bit kernels overflow."""

from functools import cache

import numpy as np
import onnx.numpy_helper
import onnx.parser

from hetero_async.plugin import Constant, Model, Node, Value, constant_of, traits_of

from .binding import core

IN_FLOATS = {"LP_TRANSFORMS_MODE": "NO"}
"""The quantisers still round, and the products between them are computed in float32."""

_PRODUCTS = frozenset(["Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "GRU", "LSTM", "MatMul", "RNN"])

_PROBE = """<ir_version: 10, opset_import: ["": 13]>
probe (float[4,64] x) => (float[4,16] y) <float one = {1}, uint8 zero = {0}> {
    codes = QuantizeLinear (x, one, zero)
    a = DequantizeLinear (codes, one, zero)
    b = DequantizeLinear (weights, one)
    y = MatMul (a, b)
}"""


def may_saturate(model: Model) -> bool:
    has_codes = any(traits_of(node).quantises or node.op_type == "DequantizeLinear" for node in model.all_nodes())
    return has_codes and not _has_only_narrow_weights(model) and _saturates()


def _has_only_narrow_weights(model: Model) -> bool:
    """Whether each product of codes has unsigned data and weights of 7 bits. Two such terms fit in 16 bits."""
    coded = set[Value | None]()
    for node in model.get_ordered_ops():
        if node.bodies or node.domain or node.op_type.startswith("QLinear") or node.op_type.endswith("Integer"):
            return False
        types = [value.dtype for value in node.outputs]
        if np.int8 in types and not isinstance(node, Constant):
            return False
        if node.op_type in _PRODUCTS:
            if any(value in coded and not _is_narrow(value.node) for value in filter(None, node.inputs[1:2])):
                return False
        elif np.int8 in types or np.uint8 in types or (not coded.isdisjoint(node.inputs) and traits_of(node).data):
            coded.update(node.outputs)
    return True


def _is_narrow(node: Node) -> bool:
    if node.op_type != "DequantizeLinear":
        return False
    codes, _, *zeros = map(constant_of, filter(None, node.inputs))
    if codes is None or codes.dtype != np.int8 or any(zero is None or zero.any() for zero in zeros):
        return False
    return bool(-64 <= codes.min(initial=0) <= codes.max(initial=0) <= 64)


@cache
def _saturates() -> bool:
    """Whether products of unsigned and signed bytes overflow 16 bits here, as on x86 without VNNI."""
    proto = onnx.parser.parse_model(_PROBE)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((64, 16), 127, np.int8), "weights"))
    model = core().read_model(proto.SerializeToString())
    request = core().compile_model(model, "CPU", {"NUM_STREAMS": "0"}).create_infer_request()
    sums = request.infer([np.full((4, 64), 255, np.float32)])[0]
    return not np.allclose(sums, 255 * 127 * 64, rtol=0.01)
