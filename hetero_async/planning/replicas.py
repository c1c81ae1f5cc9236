"""Several accelerators as one device, each with a whole copy of every stage."""

from __future__ import annotations

import queue
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from ..device import Cancel, Device, KernelReport, Program, Runner, Settings, runner_of
from ..graph.model import Model
from ..graph.node import Node
from ..graph.sizes.expressions import Dim
from ..graph.sizes.site import Site

JOINER = "+"
"""Between the members' names, in the name of their replicas."""


def members_of(name: str) -> list[str]:
    """The devices that a stage's device stands for: those of its replicas, or itself."""
    return name.split(JOINER)


class Replicas(Device):
    def __init__(self, members: Sequence[tuple[Device, Mapping[str, Any]]]) -> None:
        """Each member comes with its properties."""
        self._members = members
        self._devices = devices = [device for device, _ in members]
        self.kind = devices[0].kind
        self.default_properties = devices[0].default_properties  # type: ignore[misc]
        self.streams = sum(device.streams or 1 for device in devices)
        self.isolates_outputs = all(device.isolates_outputs for device in devices)
        self.keeps_bytes = all(device.keeps_bytes for device in devices)
        self.needs_types = any(device.needs_types for device in devices)
        self.is_proxy = all(device.is_proxy for device in devices)
        self.checks_operands = all(device.checks_operands for device in devices)

    @property
    def needs_verifying(self) -> bool:
        return any(device.needs_verifying for device in self._devices)

    def takes_empty(self, node: Node) -> bool:
        return all(device.takes_empty(node) for device in self._devices)

    def takes_non_finite(self, node: Node) -> bool:
        return all(device.takes_non_finite(node) for device in self._devices)

    def limits(self, site: Site) -> Iterable[Dim]:
        return [holds for device in self._devices for holds in device.limits(site)]

    def reads_natively(self, node: Node) -> bool:
        return all(device.reads_natively(node) for device in self._devices)

    def decline(self, node: Node) -> str | None:
        return next(filter(None, (device.decline(node) for device in self._devices)), None)

    def survey(self, model: Model) -> Callable[[Node], str | None]:
        verdicts = [device.survey(model) for device in self._devices]
        return lambda node: next(filter(None, (verdict(node) for verdict in verdicts)), None)

    def fingerprint(self) -> str:
        return JOINER.join(device.fingerprint() for device in self._devices)

    def compile(self, model: Model, settings: Settings) -> Program:
        copies = []
        for device, properties in self._members:
            own = evolve(settings, streams=device.streams or 1, properties=properties, resident_outputs=frozenset())
            copies.append((device.compile(model, own), own.streams))
        return _Copies(copies)


class _Copies(Program):
    def __init__(self, copies: Sequence[tuple[Program | Runner, int]]) -> None:
        self._first = copies[0][0]
        # Calls take the runner that has been idle longest, so the members are used in turn.
        self._idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
        for stream in range(max(streams for _, streams in copies)):
            for program in (program for program, streams in copies if stream < streams):
                self._idle.put(runner_of(program))

    def runner(self) -> Runner:
        return self._run

    def _run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        runner = self._idle.get()
        try:
            return runner(inputs, cancel)
        finally:
            self._idle.put(runner)

    def kernels(self) -> Sequence[KernelReport] | None:
        return self._first.kernels() if isinstance(self._first, Program) else None
