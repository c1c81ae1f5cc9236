"""A launcher on a GPU: a stream, pinned staging memory, CUDA graphs, and tensors that stay there between stages."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from attrs import frozen

from hetero_async.plugin import Array, Cancel, DType, OperandError

from ..kernels.namespace import Tensor
from ..kernels.steps import KernelError
from ..turns import GPU_SETUP
from .launcher import Fetch, Launcher, Replay, own_array
from .process import CPU_FLOATS, CUDA_FLOATS
from .streams import ACTIVITY, SERVING, drop_unused_graphs, take_stream
from .tape import Tape
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, as_array


@frozen(eq=False)
class Resident:
    """A tensor on a GPU, whose contents are there once `ready` has happened."""

    tensor: Tensor
    ready: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> DType:
        return NUMPY_DTYPES[self.tensor.dtype]

    @property
    def nbytes(self) -> int:
        return int(self.tensor.nbytes)

    def to_host(self) -> Array:
        with ACTIVITY.held(SERVING):
            self.ready.synchronize()
            return own_array(self.tensor.cpu())


@frozen
class _Captured:
    """A CUDA graph knows tensors only by address, so all those that it reads or writes are kept here."""

    graph: Any
    """Its stream alone keeps it alive."""
    inputs: list[Any]
    outputs: list[Any]
    tape: Tape

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        for fixed, given in zip(self.inputs, inputs, strict=True):
            if type(fixed) is not np.ndarray:
                fixed.copy_(given)
        self.graph.replay()
        return self.outputs


def _pinned(shape: Sequence[int], dtype: Any) -> Tensor:
    """PyTorch caches pinned memory, and reuses a block only once the copies that read it are done."""
    return torch.empty(tuple(shape), dtype=dtype, pin_memory=True)


class CudaLauncher(Launcher):
    def __init__(self, device: Any, threads: int, precision: str) -> None:
        super().__init__(device, threads, precision)
        self._mode = "tf32" if precision == "tf32" else "ieee"
        with ACTIVITY.held(SERVING):
            self._shared = take_stream(device)
        self._stream, self._pool = self._shared.stream, None
        self._arriving: list[tuple[Tensor, list[Array]]] = []
        """Pinned memory that outputs are being copied to, each with the place for its array."""
        self._borrowed: list[Tensor] = []
        self._being_read: deque[tuple[Any, list[Tensor]]] = deque()
        """Other streams' tensors, each kept until an event of ours, or their memory could be reused too soon."""
        drop_unused_graphs()
        weakref.finalize(self, self._shared.orphans.append, self._being_read).atexit = False

    @contextmanager
    def working(self, *, captures: bool = False) -> Iterator[None]:
        with (
            GPU_SETUP.held(self) if captures else nullcontext(),
            ACTIVITY.held(self if captures else SERVING),
            CPU_FLOATS.held("ieee"),
            CUDA_FLOATS.held(self._mode),
            self._shared.lock,
            torch.cuda.device(self.device),
            torch.cuda.stream(self._stream),
        ):
            try:
                yield
            finally:
                if self._borrowed:
                    self._being_read.append((self._stream.record_event(), self._borrowed))
                    self._borrowed = []
                while self._being_read and self._being_read[0][0].query():
                    self._being_read.popleft()

    def upload(self, value: Any) -> Tensor:
        if isinstance(value, Resident):
            self._stream.wait_event(value.ready)
            self._borrowed.append(value.tensor)
            return value.tensor.detach()
        if value.dtype not in TORCH_DTYPES:
            raise TypeError(f"PyTorch does not compute with {value.dtype}")
        staged = _pinned(value.shape, TORCH_DTYPES[value.dtype])
        np.copyto(as_array(staged), value)
        return staged.to(self.device, non_blocking=True, copy=True)

    def download(self, tensor: Tensor) -> Fetch:
        place: list[Array] = []
        self._arriving.append((_pinned(tensor.shape, tensor.dtype).copy_(tensor, non_blocking=True), place))
        return place.pop

    def keep(self, tensor: Tensor) -> Fetch:
        """A copy, since the next replay overwrites a graph's outputs."""
        handle = Resident(tensor.clone(memory_format=torch.contiguous_format), self._stream.record_event())
        return lambda: handle

    def wait(self) -> None:
        with self._shared.lock:
            done = self._stream.record_event()
        done.synchronize()
        self._being_read.clear()

    def finish(self) -> None:
        """Freeing pinned memory records an event on the stream, where another launcher must not be capturing."""
        with ACTIVITY.held(SERVING):
            try:
                self.wait()
                for index in range(len(self._arriving)):  # a variable would keep the last beyond the turn
                    self._arriving[index][1].append(own_array(self._arriving[index][0]))
            finally:
                self._arriving.clear()

    def release_memory(self) -> None:
        with ACTIVITY.held(SERVING):
            torch.cuda.empty_cache()

    def captured(self, tape: Tape, inputs: Sequence[Any]) -> Replay | None:
        """Its graphs share scratch memory: they run one at a time, and outputs are copied out at once."""
        if not tape.schedule.steps:
            return None
        fixed = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
        # cuBLAS and cuDNN set themselves up on first use, which they may not do during a capture.
        tape.schedule.run(fixed, Cancel())
        graph = self._shared.new_graph(self)
        graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
        try:
            try:
                outputs = tape.schedule.run(fixed, Cancel())
            finally:
                graph.capture_end()
        except (RuntimeError, KernelError, OperandError):
            return None
        self._pool = self._pool or graph.pool()
        held = tape.held_bytes + sum(x.nbytes for x in (*fixed, *outputs))
        return Replay(_Captured(weakref.proxy(graph), fixed, outputs, tape).run, held)
