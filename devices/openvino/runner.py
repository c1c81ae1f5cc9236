"""One stream's calls. A request is never shared, since OpenVINO mixes up those of two threads."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from attrs import define

from hetero_async.plugin import (
    Array,
    Cancel,
    Model,
    delays_fork_briefly,
    is_plain,
    never_free_in_children,
    pending_forks,
    yield_to_fork,
)

from .binding import native_infer, ov, writable
from .exactness import INT32

_COPY_BYTES = 32 << 10
"""A smaller input is quicker to copy than to lend."""

_IN_PLACE = ("Reshape", "Split")
"""Kernels whose output may be their input's memory."""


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
    _passes_through: bool | None = None

    def __attrs_post_init__(self) -> None:
        never_free_in_children(self)

    def passes_through(self) -> bool:
        """Whether an output is an input's memory, once OpenVINO has dropped the nodes that do nothing.

        A request then writes later outputs into each input tensor that it has had, even one that has been freed.
        """
        if self._passes_through is None:
            sources = [result.input_value(0).node for result in self.compiled.get_runtime_model().get_results()]
            for node in sources:  # grows as it is walked
                if "layerType" in (info := node.get_rt_info()) and info["layerType"].astype(str) in _IN_PLACE:
                    sources.append(node.input_value(0).node)
            self._passes_through = any(node.get_type_name() == "Parameter" for node in sources)
        return self._passes_through


class Copy:
    """One compilation of a model, and the means to make it again."""

    def __init__(self, make: Callable[[], Executable], made: Executable | None = None) -> None:
        self.make = make
        self.executable = made or make()
        self.in_use = threading.Lock()


class OpenVinoRunner:
    def __init__(self, copy: Copy, model: Model, bounds: list[int]) -> None:
        self._copy, self._bounds = copy, bounds
        compiled = copy.executable.compiled
        self._element_types = [port.element_type for port in compiled.inputs]
        # NumPy has no bfloat16, so OpenVINO labels those bits float16.
        self._relabelled = [
            (index, value.dtype)
            for index, (value, port) in enumerate(zip(model.outputs, compiled.outputs, strict=True))
            if port.element_type == ov.Type.bf16
        ]
        self._renew_request()

    def _renew_request(self) -> None:
        self._executable = self._copy.executable
        self._request = self._executable.compiled.create_infer_request()
        self._infer, self._interrupt = native_infer(self._request), self._request.cancel
        self._buffers: list[Any] = [_Unbound] * len(self._element_types)

    @delays_fork_briefly  # a child forked in mid-run may hang when it compiles
    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        if pending_forks:
            yield_to_fork()
        if self._bounds:
            inputs = list(inputs)
            for index in self._bounds:
                inputs[index] = np.asarray(inputs[index].clip(INT32.low, INT32.high))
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
            outputs = list(self._infer().values())
        finally:
            cancel.interrupt = None
            if cancel.requested:
                self._renew_request()  # the old one may yet be cancelled
        self._executable.runs += 1
        for index, dtype in self._relabelled:
            outputs[index] = outputs[index].view(dtype)
        return outputs

    def _bind(self, index: int, array: Array) -> Any:
        if array.nbytes > _COPY_BYTES and is_plain(array.dtype) and not self._executable.passes_through():
            tensor = ov.Tensor(writable(np.require(array, requirements=["C", "A"])), shared_memory=True)
            buffer: Any = _Unbound
        else:
            tensor = ov.Tensor(self._element_types[index], array.shape)
            buffer = tensor.data.view(array.dtype)
            buffer[...] = array
        self._request.set_input_tensor(index, tensor)
        self._buffers[index] = buffer
        return tensor


class DynamicRunner(OpenVinoRunner):
    """A call that stops half-way leaves some nodes with its shapes and others with the last call's. Later calls
    then fail, or run past their buffers. So calls are never interrupted, and a failure costs a new compilation."""

    def _renew_request(self) -> None:
        super()._renew_request()
        self._interrupt = None

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        copy = self._copy
        with copy.in_use:
            if copy.executable is not self._executable:
                self._renew_request()
            try:
                return OpenVinoRunner.run(self, inputs, cancel)
            except RuntimeError:
                copy.executable = copy.make()
                raise


class LoopRunner(DynamicRunner):
    """Cancelling a request does not reach into a loop, so this turns the switch that the loops read."""

    def __init__(self, copy: Copy, model: Model, bounds: list[int]) -> None:
        super().__init__(copy, model, bounds)
        self._cancel, self._turning = Cancel(), threading.Lock()

    def _renew_request(self) -> None:
        super()._renew_request()
        self._interrupt = self._turn

    def _turn(self) -> None:
        # A late call must not stop the next caller's loops, so it is the current caller's wish that counts.
        with self._turning:
            assert self._copy.executable.switch is not None
            self._copy.executable.switch.fill(not self._cancel.requested)

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        self._cancel = cancel
        self._turn()
        outputs = super().run(inputs, cancel)
        if cancel.requested:
            raise InterruptedError
        return outputs
