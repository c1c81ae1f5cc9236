"""The CUDA lane on host memory, with stand-ins for streams and graphs that keep the rules a GPU would.

A graph repeats its kernels on the very tensors that they were captured with, and nothing may be read or
uploaded during a capture. This shows faults in our logic, and nothing about a real driver.
"""

from contextlib import nullcontext
from itertools import count

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hetero_devices.torch import TorchDevice, cuda

_WAITING = ("_local_scalar_dense", "is_nonzero", "item", "lift_fresh", "masked_select", "nonzero")


class Event:
    def __init__(self, stream):
        self.stream = stream

    def synchronize(self):
        self.stream.log.append(("synchronize", self))


class Stream:
    numbers = count()

    def __init__(self, log):
        self.cuda_stream, self.log = next(self.numbers), log

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.log.append(("wait", self, event))


class Graph(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.kernels = gpu, []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        keywords = keywords or {}
        if function.overloadpacket.__name__ in _WAITING or self.gpu.refuses_capture:
            self.gpu.failed_captures.append(str(function))
            raise RuntimeError("operation not permitted when stream is capturing")
        with self:  # so that what a composite operator does is seen too
            if (result := function.decompose(*arguments, **keywords)) is not NotImplemented:
                return result
        result = function(*arguments, **keywords)
        self.kernels.append((function, arguments, keywords, tree_leaves(result)))
        return result

    def capture_begin(self, pool, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def pool(self):
        return (0, 1)

    def replay(self):
        self.gpu.log.append(("replay", self))
        for function, arguments, keywords, outputs in self.kernels:
            for output, fresh in zip(outputs, tree_leaves(function(*arguments, **keywords)), strict=True):
                if isinstance(output, torch.Tensor) and output.data_ptr() != fresh.data_ptr():
                    output.copy_(fresh)


class PretendGpu(TorchDevice):
    def __init__(self, monkeypatch):
        super().__init__()
        self.kind, self.streams, self.memory, self.lane_type = "GPU", 2, "pretend", cuda.CudaLane
        self.log, self.failed_captures, self.refuses_capture = [], [], False
        monkeypatch.setattr(cuda, "_pinned", lambda shape, dtype: torch.empty(tuple(shape), dtype=dtype))
        monkeypatch.setattr(torch.cuda, "Stream", lambda device, priority: Stream(self.log))
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(self))
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.cuda, "stream", nullcontext)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda x, stream: self.log.append(("used on", stream)))

    def entries(self, kind):
        return [entry[1:] for entry in self.log if entry[0] == kind]
