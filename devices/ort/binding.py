"""The runtime, loaded with its telemetry off unless the user has said otherwise."""

import os
from functools import cache

import numpy as np
import onnx.parser

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the runtime loads

import onnxruntime as ort

from ..machine import Switches

__all__ = ["CPU", "FATAL_ONLY", "MAX_OPSET", "SWITCHES", "ort", "saturates"]

SWITCHES = Switches("ORT_", "MLAS_", "CUBLAS", "CUDNN_", "NVIDIA_TF32_", "MIOPEN_", "ONEDNN_", "DNNL_")
CPU = "CPUExecutionProvider"
MAX_OPSET = 28
FATAL_ONLY = 4
"""Every failure reaches us as an exception, so the runtime need not print it too."""


@cache
def saturates() -> bool:
    """Whether products of unsigned and signed bytes overflow 16 bits here, as on x86 without VNNI."""
    proto = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        probe (uint8[4,64] a, int8[64,16] b) => (int32[4,16] y) { y = MatMulInteger (a, b) }""")
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(proto.SerializeToString(), options, providers=[CPU])
    [sums] = session.run(None, {"a": np.full((4, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)})
    return bool((sums != 255 * 127 * 64).any())
