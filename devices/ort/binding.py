"""The runtime, loaded with its telemetry off unless the user has said otherwise."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read once, when the runtime loads

import onnxruntime as ort

__all__ = ["CPU", "FATAL_ONLY", "MAX_OPSET", "ort"]

CPU = "CPUExecutionProvider"
MAX_OPSET = 28
FATAL_ONLY = 4
"""Every failure reaches us as an exception, so the runtime need not print it too."""
