"""A lane on a GPU: a stream, pinned staging memory, CUDA graphs, and tensors that stay there between stages."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from attrs import frozen

from hetero_async.device import Cancel
from hetero_async.errors import OperandError
from hetero_async.graph.types import Array, DType

from ..kernels.namespace import Tensor
from ..kernels.steps import KernelError
from .lane import Fetch, Lane, Replay, own_array
from .process import CUDA_FLOATS
from .tape import Tape
from .tensors import NUMPY_DTYPES, TORCH_DTYPES, as_array

_HIGH_PRIORITY = -1
"""PyTorch hands out each priority's 32 streams in turn. Other code mostly takes those of the default priority."""

_stream_locks: dict[tuple[int, int], threading.RLock] = {}
"""Lanes may be handed the same stream, and a capture takes in all that any thread puts on it."""
_capture_lock = threading.Lock()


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
        self.ready.synchronize()
        return own_array(self.tensor.cpu())


@frozen
class _Captured:
    """A CUDA graph knows tensors only by address, so all those that it reads or writes are kept here."""

    graph: Any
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


class CudaLane(Lane):
    def __init__(self, device: Any, threads: int, precision: str) -> None:
        super().__init__(device, threads, precision)
        self._mode = "tf32" if precision == "tf32" else "ieee"
        self._stream = torch.cuda.Stream(device, _HIGH_PRIORITY)
        self._lock = _stream_locks.setdefault((device.index, self._stream.cuda_stream), threading.RLock())
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()

    @contextmanager
    def working(self) -> Iterator[None]:
        with (
            CUDA_FLOATS.held(self._mode),
            self._lock,
            torch.cuda.device(self.device),
            torch.cuda.stream(self._stream),
        ):
            yield

    def upload(self, value: Any) -> Tensor:
        if isinstance(value, Resident):
            self._stream.wait_event(value.ready)
            value.tensor.record_stream(self._stream)  # or its memory could be reused while we still read it
            return value.tensor.detach()
        if value.dtype not in TORCH_DTYPES:
            raise TypeError(f"PyTorch does not compute with {value.dtype}")
        staged = _pinned(value.shape, TORCH_DTYPES[value.dtype])
        np.copyto(as_array(staged), value)
        return staged.to(self.device, non_blocking=True, copy=True)

    def download(self, tensor: Tensor) -> Fetch:
        staged = _pinned(tensor.shape, tensor.dtype).copy_(tensor, non_blocking=True)
        return lambda: own_array(staged)

    def keep(self, tensor: Tensor) -> Fetch:
        """A copy, since the next replay overwrites a graph's outputs."""
        handle = Resident(tensor.clone(memory_format=torch.contiguous_format), self._stream.record_event())
        return lambda: handle

    def wait(self) -> None:
        with self._lock:
            done = self._stream.record_event()
        done.synchronize()

    def release_memory(self) -> None:
        with _capture_lock:  # freeing is not allowed during any capture
            torch.cuda.empty_cache()

    def replay(self, tape: Tape, inputs: Sequence[Any]) -> Replay:
        """As one CUDA graph, or call by call if one of the calls cannot be captured."""
        if not tape.schedule.steps:
            return super().replay(tape, inputs)
        fixed = [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]
        # cuBLAS and cuDNN set themselves up on first use, which they may not do during a capture.
        tape.schedule.run(fixed, Cancel())
        try:
            graph, outputs = self._captured(tape, fixed)
        except (RuntimeError, KernelError, OperandError):
            return super().replay(tape, inputs)
        held = tape.held_bytes + sum(x.nbytes for x in (*fixed, *outputs))
        return Replay(_Captured(graph, fixed, outputs, tape).run, held)

    def _captured(self, tape: Tape, inputs: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The lane's graphs share scratch memory: they run one at a time, and outputs are copied out at once."""
        graph, sibling = torch.cuda.CUDAGraph(), next(iter(self._graphs), None)
        with _capture_lock:
            graph.capture_begin(pool=sibling and sibling.pool(), capture_error_mode="thread_local")
            try:
                outputs = tape.schedule.run(inputs, Cancel())
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                raise
            graph.capture_end()
        self._graphs.add(graph)
        return graph, outputs
