"""A device that need exist only on the cluster's workers."""

from __future__ import annotations

import copy
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import ray
from attrs import frozen

from hetero_async.plugin import (
    Device,
    DeviceSource,
    Model,
    Node,
    Program,
    Runner,
    Settings,
    cached_property,
    is_computing,
    isolated,
    owned,
)
from hetero_async.plugin.proxies import PYTHON, Verdict, verdict_of

from .actor import Order
from .cluster import Needs, Session
from .program import RemoteProgram, Stored
from .replicas import ReplicaSet
from .shipping import Shipment, Weights, packed


class RemoteDevice(Device):
    """It takes every node as it is. The worker lowers them, waits for unknown types, and checks the calls."""

    isolates_outputs = True
    keeps_bytes = True  # the device behind it is asked
    needs_types = False
    memory = "ray"
    is_proxy = True
    restores_in_place = True

    def __init__(self, source: DeviceSource, needs: Needs) -> None:
        self._source, self._needs, self._session = source, needs, Session()
        self._weights = Weights()
        self._replicas: ReplicaSet | None = None
        self._spare: Callable[[], ReplicaSet | None] = lambda: None
        self._sparing = threading.Lock()
        facts = _facts(source) if source.name == PYTHON else self._consult(_facts)
        self.kind, self.streams, self._fingerprint = facts.kind, facts.streams, facts.fingerprint
        self.default_properties = facts.default_properties  # type: ignore[misc]
        self._needs_verifying: bool = facts.needs_verifying

    @property
    def needs_verifying(self) -> bool:
        """Batches are formed on the driver, so the first shared run is checked from there."""
        return self._needs_verifying

    def _consult(self, question: Callable[..., Any], *arguments: Any) -> Any:
        self._session.check()
        return self._needs.consult(self._source.name, question, self._source, *arguments)

    def start_replicas(self, count: int, concurrency: int) -> ReplicaSet:
        return ReplicaSet(self._source, self._needs, self._session, count, concurrency)

    def on(self, replicas: ReplicaSet) -> RemoteDevice:
        """This device for one stage, all of whose builds share its actors."""
        bound = copy.copy(self)
        bound._replicas = replicas
        return bound

    def reads_natively(self, node: Node) -> bool:
        return True

    def decline(self, node: Node) -> str | None:
        alone = isolated(node)
        return self.survey(alone)(alone.results[0].source.node)

    def survey(self, model: Model) -> Verdict:
        return self.judge(model, ())

    def judge(self, model: Model, excluded: Collection[str]) -> Verdict:
        if self._source.name == PYTHON:
            return verdict_of(self._source.open(), model, excluded)
        self._session.check()
        refusals = self._consult(_refusals, packed(model, self._weights, with_functions=False), excluded)
        return dict(zip(model.all_nodes(), refusals, strict=True)).__getitem__

    def compile(self, model: Model, settings: Settings) -> Program:
        if self._replicas is not None:
            return self.load(self._replicas, model, settings)
        self._session.check()
        self._consult(_try_compiling, Order.of(model, self._weights, settings, None))
        return _Unstaged(self, model, settings)

    def restore(self, compiled_form: bytes, model: Model, settings: Settings) -> Program:
        if self._replicas is None:
            return self.compile(model, settings)
        return self.load(self._replicas, model, settings, compiled_form)

    def load(
        self, replicas: ReplicaSet, model: Model, settings: Settings, form: bytes | None = None
    ) -> RemoteProgram:
        replicas.check()
        return RemoteProgram(replicas, self._weights, model, settings, form)

    def spare_replica(self) -> ReplicaSet:
        """One actor for all programs that belong to no stage. Ray ends it when the last of them is dropped."""
        with self._sparing:
            replicas = self._spare() or self.start_replicas(1, self.streams or 1)
            self._spare = weakref.ref(replicas)
        return replicas

    def to_host(self, handle: Any) -> Any:
        if not isinstance(handle, Stored):
            return handle
        self._session.check()
        return owned(ray.get(handle.reference))

    def fingerprint(self) -> str:
        return str(self._fingerprint)


class _Unstaged(Program):
    """Compiled to see whether it can be, or to be measured. It takes an actor only if it is to run."""

    def __init__(self, device: RemoteDevice, model: Model, settings: Settings) -> None:
        self._device, self._model, self._settings = device, model, settings

    @cached_property
    def _program(self) -> RemoteProgram:
        return self._device.load(self._device.spare_replica(), self._model, self._settings)

    def runner(self) -> Runner:
        return self._program.runner()


@frozen
class _Facts:
    kind: Literal["CPU", "GPU", "NPU"]
    streams: int | None
    default_properties: Mapping[str, Any]
    fingerprint: str
    needs_verifying: bool


def _facts(source: DeviceSource) -> _Facts:
    device = source.open()
    fingerprint = f"{type(device).__name__} {device.fingerprint()}"
    return _Facts(device.kind, device.streams, dict(device.default_properties), fingerprint, device.needs_verifying)


def _refusals(source: DeviceSource, shipment: Shipment, excluded: Collection[str]) -> list[str | None]:
    model = shipment.unpacked()
    verdict = verdict_of(source.open(), model, excluded)
    return [verdict(node) if is_computing(node) else None for node in model.all_nodes()]


def _try_compiling(source: DeviceSource, order: Order) -> None:
    order.build(source.name, source.open())
