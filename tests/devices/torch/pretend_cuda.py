"""The CUDA launcher on host memory, with stand-ins for streams and graphs that keep the rules a GPU would.

A graph repeats its kernels on the very tensors that they were captured with, and nothing may be read or
uploaded during a capture. Destroying a graph frees a workspace that its stream's others need. No other thread may
use the GPU during a capture. Streams come from a small pool, and their work is done only once it is waited for.
This shows faults in our logic, and nothing about a real driver.
"""

import threading
import weakref
from contextlib import contextmanager, nullcontext
from itertools import cycle

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hetero_devices import turns
from hetero_devices.torch import TorchDevice, cuda, streams

_WAITING = ("_local_scalar_dense", "is_nonzero", "item", "lift_fresh", "masked_select", "nonzero")


class Event:
    def __init__(self, stream):
        self.stream = stream
        stream.pending.append(self)

    def query(self):
        return self not in self.stream.pending

    def synchronize(self):
        self.stream.gpu.log.append(("synchronize", self))
        self.stream.gpu.check_no_capture("an event was waited for")
        pending = self.stream.pending
        self.stream.pending = pending[pending.index(self) + 1 :] if self in pending else pending


class Stream:
    def __init__(self, gpu, number):
        self.gpu, self.cuda_stream, self.pending, self.workspace = gpu, number, [], object()

    def record_event(self):
        return Event(self)

    def wait_event(self, event):
        self.gpu.log.append(("wait", self, event))

    def synchronize(self):
        self.record_event().synchronize()


class Graph(TorchDispatchMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu, self.kernels, self.stream = gpu, [], gpu.current[threading.get_ident()]
        self.workspace = self.stream.workspace
        gpu.log.append(("capture", self.stream))

    def __del__(self):
        self.stream.workspace = object()
        self.gpu.log.append(("destroy", self.stream))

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
        if self.gpu.current.keys() - {threading.get_ident()}:
            self.gpu.violations.append("a capture began while another stream was at work")
        self.gpu.capturing = threading.get_ident()
        self.gpu.on_capture()
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        self.gpu.capturing = None

    def pool(self):
        return (0, 1)

    def replay(self):
        self.gpu.log.append(("replay", id(self)))
        if self.workspace is not self.stream.workspace:
            self.gpu.violations.append("a graph ran on a workspace that had been freed")
        for function, arguments, keywords, outputs in self.kernels:
            for output, fresh in zip(outputs, tree_leaves(function(*arguments, **keywords)), strict=True):
                if isinstance(output, torch.Tensor) and output.data_ptr() != fresh.data_ptr():
                    output.copy_(fresh)


class PretendGpu(TorchDevice):
    captures = True

    def __init__(self, monkeypatch, pooled_streams=32):
        super().__init__()
        self.kind, self.streams, self.memory, self.launcher_type = "GPU", 2, "pretend", cuda.CudaLauncher
        self.log, self.failed_captures, self.refuses_capture, self.violations = [], [], False, []
        self.current, self.capturing, self.on_capture = {}, None, bool
        pool = cycle([Stream(self, number) for number in range(pooled_streams)])
        monkeypatch.setattr(streams, "_streams", {})
        monkeypatch.setattr(cuda, "_pinned", self.pinned)
        monkeypatch.setattr(torch.cuda, "Stream", lambda device, priority: next(pool))
        monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Graph(self))
        monkeypatch.setattr(torch.cuda, "device", nullcontext)
        monkeypatch.setattr(torch.cuda, "stream", self.using)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: self.violations.append("record_stream"))

    def pinned(self, shape, dtype):
        """Freeing it records an event on its stream, which a capture there would swallow."""
        weakref.finalize(tensor := torch.empty(tuple(shape), dtype=dtype), self._check_turn).atexit = False
        return tensor

    def _check_turn(self):
        if not turns.holds_any():
            self.violations.append("pinned memory was freed when a capture could have been under way")

    @contextmanager
    def using(self, stream):
        self.check_no_capture("a stream was used")
        self.current[threading.get_ident()] = stream
        try:
            yield
        finally:
            del self.current[threading.get_ident()]

    def check_no_capture(self, what):
        if self.capturing not in (None, threading.get_ident()):
            self.violations.append(f"{what} during another thread's capture")

    def entries(self, kind):
        return [entry[1:] for entry in self.log if entry[0] == kind]
