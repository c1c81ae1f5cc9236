"""Quantised models on processors whose 8-bit kernels overflow."""

from functools import cache

import numpy as np
import onnx.numpy_helper
import onnx.parser

from hetero_async.graph.model import Model
from hetero_async.graph.traits import traits_of

from .binding import core

IN_FLOATS = {"LP_TRANSFORMS_MODE": "NO"}
"""The quantisers still round, and the products between them are computed in float32."""

_PROBE = """<ir_version: 10, opset_import: ["": 13]>
probe (float[4,64] x) => (float[4,16] y) <float one = {1}, uint8 zero = {0}> {
    codes = QuantizeLinear (x, one, zero)
    a = DequantizeLinear (codes, one, zero)
    b = DequantizeLinear (weights, one)
    y = MatMul (a, b)
}"""


def may_saturate(model: Model) -> bool:
    has_codes = any(traits_of(node).quantises or node.op_type == "DequantizeLinear" for node in model.all_nodes())
    return has_codes and _saturates()


@cache
def _saturates() -> bool:
    """Whether products of unsigned and signed bytes overflow 16 bits here, as on x86 without VNNI."""
    proto = onnx.parser.parse_model(_PROBE)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((64, 16), 127, np.int8), "weights"))
    model = core().read_model(proto.SerializeToString())
    request = core().compile_model(model, "CPU", {"NUM_STREAMS": "0"}).create_infer_request()
    request.get_input_tensor(0).data[...] = 255
    [sums] = request.infer({}, False, False).values()
    return not np.allclose(sums, 255 * 127 * 64, rtol=0.01)
