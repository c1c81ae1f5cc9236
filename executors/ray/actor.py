"""What runs in a replica's process."""

import asyncio
import threading
from collections.abc import Callable, Collection, Coroutine, Sequence
from typing import Any, NamedTuple

import numpy as np
import ray
from attrs import evolve, frozen

from hetero_async.plugin import Cancel, Checks, Device, DeviceSource, KernelReport, Model, Settings, size_of
from hetero_async.plugin.proxies import (
    REFERENCE,
    SOON,
    Build,
    FarEnd,
    Host,
    Trimmer,
    Variant,
    compile_packed,
    compile_variant,
    open_installed,
)

from .shipping import Shipment, Weight, Weights, packed

GROUPS = {"control": 1, "building": 1}
"""Threads beside those that run calls, so that neither a question nor a second build waits for them."""


class NotLoaded(Exception):
    """Ray has restarted the actor since it compiled the program. The call did not run."""


class Loaded(NamedTuple):
    variant: Variant
    far_end: FarEnd
    resident: list[int]


@frozen(eq=False)
class Order:
    """All that it takes to compile one program."""

    model: Shipment
    settings: Settings
    checks: Checks
    form: Weight | None
    """The compiled form, which may hold the weights too."""

    @classmethod
    def of(cls, model: Model, weights: Weights, settings: Settings, form: bytes | None) -> "Order":
        checks = settings.checks or Checks(model.name, [repr(value.name) for value in model.inputs])
        return cls(
            packed(model, weights, with_functions=True),
            evolve(settings, checks=None),
            evolve(checks, report=None),
            None if form is None else Weight(np.frombuffer(form, np.uint8)),
        )

    def build(self, name: str, device: Device, trim: Callable[[float], object] = bool) -> Loaded:
        settings = evolve(self.settings, resident_outputs=frozenset())  # what stays, stays in Ray's store
        far_end = FarEnd(self.checks, Host(name, device, settings.properties), _reference)
        context = evolve(far_end.context, trim=trim)
        if self.checks.packing is not None:
            variant = compile_packed(context, self.model.unpacked(), settings, self.checks.packing)
        else:
            form: Any = self.form and self.form.read().data
            if form is not None and not device.restores_in_place:
                form = bytes(form)
            variant = compile_variant(context, "own", self.model.unpacked(), settings, form)
        return Loaded(variant, far_end, sorted(self.settings.resident_outputs))


def _reference() -> Host:
    device = open_installed(REFERENCE)
    return Host(REFERENCE, device, device.default_properties)


class Stage:
    """Its constructor does nothing that can fail, since Ray gives up an actor whose constructor has."""

    def __init__(self, source: DeviceSource) -> None:
        self._source = source
        self._device: Device | None = None
        self._programs: dict[int, Loaded] = {}
        self._running: dict[int, Cancel] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._trimmer = Trimmer(self, self._builds)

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
            programs[key] = order.build(self._source.name, self._device, self._trimmer.order)
            for build in programs[key].variant.builds:
                build.stock(order.settings.streams)
            if programs[key].variant.is_async and self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._programs = programs
        self._trimmer.order(SOON)

    def _builds(self) -> list[Build]:
        return [build for program in self._programs.values() for build in program.variant.builds]

    def run(self, key: int, number: int, callers: int, *inputs: Any) -> Any:
        """The outputs and any new findings. A resident output's size stands in for it, and it follows by itself."""
        variant, far_end, resident = self._program(key)
        cancel = self._running[number] = Cancel(callers)
        try:
            outputs = variant.call(inputs, cancel)
            outputs = list(self._awaited(outputs, cancel) if self._loop and variant.is_async else outputs)
        except SystemExit as error:  # Ray would take it for the actor's wish to end
            raise RuntimeError(f"the function raised {error!r}") from error
        finally:
            del self._running[number]
        apart = [outputs[index] for index in resident]
        for index in resident:
            outputs[index] = size_of([outputs[index]])
        reply = outputs, far_end.news()
        return (reply, *apart) if apart else reply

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
        return self._program(key).variant.export()

    @ray.method(concurrency_group="building")  # type: ignore[untyped-decorator]
    def kernels(self, key: int) -> Sequence[KernelReport] | None:
        return self._program(key).variant.kernels()

    def _program(self, key: int) -> Loaded:
        if key not in self._programs:
            raise NotLoaded
        return self._programs[key]
