"""ORT.CUDA on the CPU provider, with the rules by which the real one starts."""

import ctypes
import math

import numpy as np
import onnx
import onnxruntime

from hetero_async.registry import open_installed
from hetero_devices.ort import support

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def forget_devices():
    open_installed.cache_clear()
    support.probe_of.cache_clear()


class PretendCuda:
    def __init__(self, monkeypatch):
        self.gpus = {0, 1}
        """Those that work. With None, CUDA's libraries are missing."""
        self.mistakes = {}
        """Operators, and those that it runs in their place."""
        self.sessions, self.allocations, self.copies, self.logged_failures = [], [], 0, 0
        pretend, make, allocate = (
            self,
            onnxruntime.OrtDevice.make,
            onnxruntime.OrtValue.ortvalue_from_shape_and_type,
        )

        class Session(onnxruntime.InferenceSession):
            def __init__(self, model, options=None, providers=(CPU,), **rest):
                self.is_cuda = providers[0][0] == CUDA and pretend.start(model, providers[0][1])
                super().__init__(
                    pretend.mistaken(model) if self.is_cuda else model, options, providers=[CPU], **rest
                )

            def get_providers(self):
                return [CUDA, CPU] if getattr(self, "is_cuda", False) else [CPU]

            def run_with_iobinding(self, binding, options=None):
                pretend.copies += self.get_modelmeta().graph_name == "copy"
                super().run_with_iobinding(binding, options)

        def allocate_dirty(shape, dtype, memory, number):
            value = allocate(shape, dtype)
            ctypes.memset(value.data_ptr(), 0xFF, math.prod(shape) * np.dtype(dtype).itemsize)  # NaN
            self.allocations.append((memory, number))
            return value

        monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
        monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
        monkeypatch.setattr(onnxruntime.OrtDevice, "make", lambda *_: make("cpu", 0))
        monkeypatch.setattr(onnxruntime.OrtValue, "ortvalue_from_shape_and_type", allocate_dirty)
        monkeypatch.setattr("shutil.which", lambda name: name)  # nvidia-smi
        monkeypatch.setattr("hetero_devices.ort.loaded_libraries", lambda: [] if self.gpus is None else ["cudnn"])

    def start(self, model, options):
        if self.gpus is None:
            self.logged_failures += 1
            return False  # the runtime only logs that, and uses the CPU
        number = int(options.get("device_id", 0))
        if number not in self.gpus:
            raise RuntimeError(f"CUDA failure 101: invalid device ordinal ; GPU={number}")
        self.sessions.append((number, {node.op_type for node in onnx.load_from_string(model).graph.node}))
        return True

    def mistaken(self, model):
        proto = onnx.load_from_string(model)
        for node in proto.graph.node:
            node.op_type = self.mistakes.get(node.op_type, node.op_type)
        return proto.SerializeToString()
