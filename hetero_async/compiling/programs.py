"""One subgraph compiled one way, and the runners that call it."""

import inspect
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, TypeVar

from ..device import Cancel, Device, Program, Runner, Settings, runner_of
from ..errors import ClosedError
from ..executor import Pool
from ..forking import never_free_in_children
from ..graph.arrays import owned, read_only
from ..graph.model import Model
from ..graph.transform.lowering import lowered
from ..graph.types import ValueType, is_unknown, type_of, without_shape

_Compiled = TypeVar("_Compiled")


class Build:
    """A worker that initialised a runner keeps it. Any other thread borrows one for the length of a run."""

    def __init__(self, device: Device, model: Model, settings: Settings, form: bytes | None = None) -> None:
        never_free_in_children(self)
        self.program = compile_on(device, model, settings, form)
        self._isolated = device.isolates_outputs
        self._own: dict[int, Runner] = {}
        self._spare: list[Runner] = []

    def initialise_worker(self) -> None:
        self._own[threading.get_ident()] = self._new_runner()

    def stock(self, runners: int) -> None:
        self._spare += [self._new_runner() for _ in range(runners)]

    def _new_runner(self) -> Runner:
        runner = runner_of(self.program)
        return runner if self._isolated else _guarded(runner)

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        # A runner is taken out while it runs, since a function inside it may call this model on the same thread.
        if self._own and (runner := self._own.pop(thread := threading.get_ident(), None)):
            try:
                return runner(inputs, cancel)
            finally:
                self._own[thread] = runner
        try:
            runner = self._spare.pop()
        except IndexError:
            runner = self._new_runner()
        try:
            return runner(inputs, cancel)
        finally:
            self._spare.append(runner)

    def prime(self, inputs: Sequence[Any], pool: Pool) -> None:
        if self._own:
            pool.initialise(lambda: self._rehearse(self._own.get(threading.get_ident()), inputs))
        borrowed = []
        with suppress(IndexError):
            while True:
                borrowed.append(self._spare.pop())
        try:
            for runner in borrowed:
                self._rehearse(runner, inputs)
        finally:
            self._spare += borrowed

    def _rehearse(self, runner: Runner | None, inputs: Sequence[Any]) -> None:
        if runner and isinstance(self.program, Program):
            self.program.rehearse(runner, inputs)
        elif runner:
            runner(inputs, Cancel())

    def close(self) -> None:
        """Free the runtime's memory now, whoever still holds this."""
        program, self.program, self._own, self._spare = self.program, _closed, {}, []
        if isinstance(program, Program):
            program.close()

    @property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.program)


def _closed(inputs: Sequence[Any], cancel: Cancel) -> Any:
    raise ClosedError("the compiled model is closed")


def waits_for_types(device: Device, model: Model) -> bool:
    return device.needs_types and any(is_unknown(value.type) for value in model.inputs)


def compile_on(device: Device, model: Model, settings: Settings, form: bytes | None = None) -> Program | Runner:
    if waits_for_types(device, model):
        builds = PerTypes(model, lambda typed: Build(device, typed, settings))
        return lambda inputs, cancel: builds.get(inputs).run(inputs, cancel)
    model = lowered(model, device.reads_natively)
    return device.compile(model, settings) if form is None else device.restore(form, model, settings)


def _guarded(runner: Runner) -> Runner:
    def run(inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        return [owned(output) for output in runner([read_only(value) for value in inputs], cancel)]

    return run


class PerTypes(Generic[_Compiled]):
    """For a stage after a function whose output types nobody declared: it is compiled for each call's types."""

    def __init__(self, model: Model, compile_typed: Callable[[Model], _Compiled]) -> None:
        self._model, self._compile = model, compile_typed
        self.compiled: dict[tuple[ValueType, ...], _Compiled] = {}
        self._lock = threading.Lock()

    def at_hand(self, inputs: Sequence[Any]) -> _Compiled | None:
        return self.compiled.get(_types_of(inputs))

    def get(self, inputs: Sequence[Any]) -> _Compiled:
        types = _types_of(inputs)
        with self._lock:
            if types not in self.compiled:
                self.compiled = {**self.compiled, types: self._compile(self._typed(types))}
        return self.compiled[types]

    def _typed(self, types: Sequence[ValueType]) -> Model:
        model = self._model.clone()
        for value, seen in zip(model.inputs, types, strict=True):
            if is_unknown(value.type):
                if is_unknown(seen):
                    raise TypeError(f"{value.name!r} is not an array")
                value.type = seen
        model.refresh_types()
        return model


def _types_of(inputs: Sequence[Any]) -> tuple[ValueType, ...]:
    return tuple([without_shape(type_of(value)) for value in inputs])
