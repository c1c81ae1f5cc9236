"""What runs in a replica's process."""

import asyncio
import threading
from collections.abc import Collection, Coroutine, Sequence
from typing import Any

import ray
from attrs import evolve, frozen

from hetero_async.compiling.programs import Build
from hetero_async.device import Cancel, Device, DeviceSource, KernelReport, Program, Settings
from hetero_async.graph.arrays import size_of

from .shipping import Shipment

GROUPS = {"control": 1, "building": 1}
"""Threads beside those that run calls, so that neither a question nor a second build waits for them."""


class NotLoaded(Exception):
    """Ray has restarted the actor since it compiled the program. The call did not run."""


@frozen(eq=False)
class Order:
    """All that it takes to compile one program."""

    model: Shipment
    settings: Settings
    form: bytes | None

    def build(self, device: Device) -> Build:
        settings = evolve(self.settings, resident_outputs=frozenset())  # what stays, stays in Ray's store
        return Build(device, self.model.unpacked(), settings, self.form)


class Stage:
    """Its constructor does nothing that can fail, since Ray gives up an actor whose constructor has."""

    def __init__(self, source: DeviceSource) -> None:
        self._source = source
        self._device: Device | None = None
        self._programs: dict[int, tuple[Build, list[int]]] = {}
        self._running: dict[int, Cancel] = {}
        self._loop: asyncio.AbstractEventLoop | None = None

    def __repr__(self) -> str:
        return f"hetero-async stage on {self._source.name}"

    @ray.method(concurrency_group="control")  # type: ignore[untyped-decorator]
    def loaded(self) -> list[int]:
        return list(self._programs)

    @ray.method(concurrency_group="building")  # type: ignore[untyped-decorator]
    def load(self, key: int, order: Order, in_use: Collection[int]) -> None:
        programs = {other: program for other, program in self._programs.items() if other in in_use}
        if key not in programs:
            self._device = self._device or self._source.open()
            build = order.build(self._device)
            build.stock(order.settings.streams)
            programs[key] = build, sorted(order.settings.resident_outputs)
            if build.is_async and self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._programs = programs

    def run(self, key: int, number: int, callers: int, *inputs: Any) -> Any:
        """The outputs, with its size in place of each resident one. Those follow, each as an object of its own."""
        build, resident = self._program(key)
        cancel = self._running[number] = Cancel(callers)
        try:
            outputs = build.run(inputs, cancel)
            outputs = list(self._awaited(outputs, cancel) if build.is_async else outputs)
        except SystemExit as error:  # Ray would take it for the actor's wish to end
            raise RuntimeError(f"the function raised {error!r}") from error
        finally:
            del self._running[number]
        apart = [outputs[index] for index in resident]
        for index in resident:
            outputs[index] = size_of([outputs[index]])
        return (outputs, *apart) if apart else outputs

    def _awaited(self, call: Coroutine[Any, Any, Any], cancel: Cancel) -> Any:
        assert self._loop
        task = asyncio.run_coroutine_threadsafe(call, self._loop)
        cancel.interrupt = task.cancel
        return task.result()

    @ray.method(concurrency_group="control")  # type: ignore[untyped-decorator]
    def interrupt(self, number: int) -> None:
        if cancel := self._running.get(number):
            cancel.request()

    @ray.method(concurrency_group="building")  # type: ignore[untyped-decorator]
    def export(self, key: int) -> bytes | None:
        program = self._program(key)[0].program
        return program.export() if isinstance(program, Program) else None

    @ray.method(concurrency_group="building")  # type: ignore[untyped-decorator]
    def kernels(self, key: int) -> Sequence[KernelReport] | None:
        program = self._program(key)[0].program
        return program.kernels() if isinstance(program, Program) else None

    def _program(self, key: int) -> tuple[Build, list[int]]:
        if key not in self._programs:
            raise NotLoaded
        return self._programs[key]
