"""One user's handle on a compiled model. It owns the model's state."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from ..errors import InputError, RequestError
from ..graph.arrays import converted, owned
from ..graph.types import TensorType, filler
from ..scheduling.call import Call
from ..scheduling.wakers import running_waker
from .awaiting import blocking_outcome, on_private_loop, outcome
from .background import BackgroundCall
from .outputs import Outputs
from .overrides import Given
from .state import VariableState
from .stream import Stream

if TYPE_CHECKING:
    from ..report.profiling import ProfilingInfo
    from .compiled import CompiledModel


class HeteroAsyncInferRequest:
    """Many tasks may await it at once. Without state their calls overlap; with state they run in call order."""

    def __init__(self, compiled: CompiledModel, reserve: int = 0) -> None:
        self.compiled_model = compiled
        self.results: Outputs | None = None
        """The outputs of the call that returned last."""
        self.userdata: Any = None
        self._dispatcher, self._reader = compiled.parts.dispatcher, compiled.parts.reader
        self._outputs, caching = compiled.parts.outputs, compiled.parts.caching
        self._stream = caching and Stream(self._dispatcher, compiled.parts.plan.states, caching, reserve)
        self._submit = (self._stream or self._dispatcher).submit
        self._tensors: dict[int, Any] = {}
        self._overrides = compiled.parts.overrides
        self._overridden: Given = {}
        self._callback: Callable[[HeteroAsyncInferRequest, Any], object] | None = None
        self._background: BackgroundCall | None = None

    async def infer(self, inputs: Any = None, *, priority: float = 0) -> Outputs:
        """Inputs that are left out are those given to `set_tensor`."""
        values, given = self._read(inputs)
        if given and self._overrides and not self._stream:  # with state, waiting would lose the order of calls
            await self._overrides.prepare(given)
        call = self._new_call(values, given, priority)
        try:
            return self._keep(call, await outcome(self._dispatcher, call, self._submit, values))
        except GeneratorExit:
            self._dispatcher.safely(partial(self._give_up, call))
            raise
        except BaseException:
            self._give_up(call)
            raise

    def infer_sync(self, inputs: Any = None, *, priority: float = 0) -> Outputs:
        if self._dispatcher.route.has_async:
            return on_private_loop(partial(self.infer, inputs, priority=priority))
        if self._stream and self._stream.is_busy and running_waker():
            raise RequestError("infer_sync would block the event loop, on which an earlier call holds the state")
        values, given = self._read(inputs)
        call = self._new_call(values, given, priority)
        try:
            return self._keep(call, blocking_outcome(self._dispatcher, call, self._submit, values))
        except BaseException:
            self._give_up(call)
            raise

    async def map(self, frames: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[Outputs]:
        """One step after another. Each frame is taken only when the step before has returned."""
        if isinstance(frames, AsyncIterable):
            async for frame in frames:
                yield await self.infer(self._copied_frame(frame))
        else:
            for frame in frames:
                yield await self.infer(self._copied_frame(frame))

    def _read(self, inputs: Any) -> tuple[list[Any], Given]:
        """The values of the model's own inputs, and those that replace defaults."""
        given = self._overridden
        if self._overrides:
            inputs, own = self._overrides.split(inputs)
            given = self._overrides.split(given)[1] | own if given else own
        if self._tensors:
            inputs = self._tensors | self._reader.by_position(inputs)
        return self._reader.take(inputs), given

    def _copy(self, inputs: Any) -> tuple[list[Any], Given]:
        values, given = self._read(inputs)
        return owned(values), {name: owned(value) for name, value in given.items()}

    def _copied_frame(self, frame: Any) -> dict[Any, Any]:
        values, given = self._copy(frame)
        return dict(enumerate(map(converted, values))) | given

    def _new_call(self, values: list[Any], given: Given, priority: float) -> Call:
        route = self._overrides.route(given, values) if given and self._overrides else self._dispatcher.route
        return self._dispatcher.new_call(route, priority)

    def _keep(self, call: Call, outputs: list[Any]) -> Outputs:
        if self._stream:
            self._stream.leave(call, outputs)
            outputs = outputs[: len(self._outputs.ports)]
        results = self.results = Outputs(self._outputs, outputs)
        return results

    def _give_up(self, call: Call) -> None:
        if self._stream:
            self._stream.leave(call, None)

    # State

    def query_state(self) -> list[VariableState]:
        return self._stream.variables.copy() if self._stream else []

    def reset_state(self) -> None:
        for variable in self.query_state():
            variable.reset()

    # OpenVINO's way of calling

    def start_async(self, inputs: Any = None, userdata: Any = None, *, priority: float = 0) -> None:
        """Start a call on a copy of the inputs. A request has one such call at a time."""
        if self._background and not self._background.is_settled:
            raise RequestError("the request is busy: await its wait(), or use infer for calls that overlap")
        if self._dispatcher.route.has_async and not running_waker():
            raise RequestError("the model has an async stage, so start_async needs a running event loop")
        values, given = self._copy(inputs)
        call = self._new_call(values, given, priority)
        if userdata is not None:
            self.userdata = userdata
        callback = self._callback and partial(self._callback, self, self.userdata)
        keep, fail = partial(self._keep, call), partial(self._give_up, call)
        earlier, self.results = (self._background, self.results), None
        self._background = background = BackgroundCall(self._dispatcher, call, keep, fail, callback)
        try:
            background.start(self._submit, values)
        except BaseException:
            self._background, self.results = earlier
            self._give_up(call)
            raise

    async def wait(self) -> Outputs:
        """The outputs of the call that `start_async` began, or its error."""
        if self._background is None:
            raise RequestError("there is nothing to wait for: call start_async first")
        outputs: Outputs = await self._background.wait()
        return outputs

    def cancel(self) -> None:
        """Give up the call that `start_async` began, if it has not ended. `wait` then raises RequestError."""
        if self._background:
            self._background.cancel()

    def set_callback(
        self, callback: Callable[[HeteroAsyncInferRequest, Any], object], userdata: Any = None
    ) -> None:
        """Called on the loop that called `start_async`, however the call ends. On failure `results` is None."""
        if inspect.iscoroutinefunction(callback):
            raise RequestError("a callback must be a plain function: to await something, use `await request.infer`")
        self._callback, self.userdata = callback, userdata

    def set_tensor(self, key: Any, value: Any) -> None:
        """The array is not copied: each call reads what it holds then."""
        if self._overrides and (name := self._overrides.name_of(key)):
            self._overrides.split({name: value})
            self._overridden[name] = value
            return
        position = self._reader.position(key)
        self._reader.conform(position, value)
        self._tensors[position] = value

    def set_tensors(self, tensors: Mapping[Any, Any]) -> None:
        for key, value in tensors.items():
            self.set_tensor(key, value)

    def get_tensor(self, key: Any) -> Any:
        """An input's array, to be filled in place, or an output of the last call."""
        if self._overrides and (name := self._overrides.name_of(key)):
            if name not in self._overridden:
                self._overridden[name] = self._overrides.arrays[name].copy()
            return self._overridden[name]
        position = self._reader.index.find(key)
        if position is None:
            if self._outputs.find(key) is None:
                raise InputError(f"the model has no input or output {key!r}")
            if self.results is None:
                raise RequestError(f"there is no output {key!r} until a call has returned")
            return self.results[key]
        if position not in self._tensors:
            port = self._reader.index.ports[position]
            if not (isinstance(port.type, TensorType) and port.type.is_static):
                raise RequestError(f"input {port} has no fixed shape, so give it an array with set_tensor")
            self._tensors[position] = filler(port.type)
        return self._tensors[position]

    def get_profiling_info(self) -> list[ProfilingInfo]:
        """Mean times by node, over the calls of all this model's requests. It needs `profiling=True`."""
        from .inspecting import profiling_info_of

        return profiling_info_of(self.compiled_model)

    profiling_info = property(get_profiling_info)

    def __repr__(self) -> str:
        return f"<HeteroAsyncInferRequest of {self.compiled_model.plan.name!r}>"
