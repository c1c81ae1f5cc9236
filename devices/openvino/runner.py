"""One stream's calls. A request is never shared, since OpenVINO mixes up those of two threads."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from attrs import define

from hetero_async.device import Cancel
from hetero_async.graph.model import Model
from hetero_async.graph.types import Array

from .binding import ov, writable
from .guards import Guard

_COPY_BYTES = 32 << 10
"""A smaller input is quicker to copy than to lend."""

_ALREADY_SET: dict[int, Any] = {}


class _Unbound:
    """Stands for an input's buffer while there is none. No array has its shape."""

    shape = None


@define(eq=False)
class Executable:
    compiled: Any
    borrowed: list[Any]
    """Memory that the compiled model reads in place."""
    switch: Array | None = None
    """While it is false, long loops end."""
    runs: int = 0


class OpenVinoRunner:
    def __init__(self, executable: Executable, model: Model, guards: list[tuple[int, Guard]]) -> None:
        self._executable = executable
        self._guards = guards
        self._element_types = [port.element_type for port in executable.compiled.inputs]
        # NumPy has no bfloat16, so OpenVINO labels those bits float16.
        self._relabelled = [
            (index, value.dtype)
            for index, (value, port) in enumerate(zip(model.outputs, executable.compiled.outputs, strict=True))
            if port.element_type == ov.Type.bf16
        ]
        self._renew_request()

    def _renew_request(self) -> None:
        self._request = self._executable.compiled.create_infer_request()
        self._infer, self._interrupt = self._request.infer, self._request.cancel
        self._buffers: list[Any] = [_Unbound] * len(self._element_types)

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        if self._guards:
            inputs = list(inputs)
            for index, guard in self._guards:
                inputs[index] = guard(inputs[index])
        lent = []  # must outlive the call
        for index, buffer in enumerate(self._buffers):
            array = inputs[index]
            if buffer.shape == array.shape:
                buffer[...] = array
            else:
                lent.append(self._bind(index, array))
        cancel.interrupt = self._interrupt
        try:
            if cancel.requested:
                raise InterruptedError
            outputs = list(self._infer(_ALREADY_SET, False, False).values())
        finally:
            cancel.interrupt = None
            if cancel.requested:
                self._renew_request()  # the old one may yet be cancelled
        for index, dtype in self._relabelled:
            outputs[index] = outputs[index].view(dtype)
        return outputs

    def _bind(self, index: int, array: Array) -> Any:
        if array.nbytes > _COPY_BYTES and array.dtype.isbuiltin == 1:
            tensor = ov.Tensor(writable(np.require(array, requirements=["C", "A"])), shared_memory=True)
            buffer: Any = _Unbound
        else:
            tensor = ov.Tensor(self._element_types[index], array.shape)
            buffer = tensor.data.view(array.dtype)
            buffer[...] = array
        self._request.set_input_tensor(index, tensor)
        self._buffers[index] = buffer
        return tensor


class LoopRunner(OpenVinoRunner):
    """Cancelling a request does not reach into a loop, so this turns the switch that the loops read."""

    def __init__(self, executable: Executable, model: Model, guards: list[tuple[int, Guard]]) -> None:
        super().__init__(executable, model, guards)
        assert executable.switch is not None
        self._switch, self._cancel, self._turning = executable.switch, Cancel(), threading.Lock()

    def _renew_request(self) -> None:
        super()._renew_request()
        self._interrupt = self._stop

    def _stop(self) -> None:
        # A late call must not stop the next caller's loops, so it counts only if the current one has left.
        with self._turning:
            if self._cancel.requested:
                self._switch.fill(0)

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        with self._turning:
            self._cancel = cancel
            self._switch.fill(1)
        outputs = super().run(inputs, cancel)
        if cancel.requested:
            raise InterruptedError
        return outputs
