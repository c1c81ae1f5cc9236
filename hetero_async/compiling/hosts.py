"""The devices that a stage may use: its own, those that may take over nodes, and the reference."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from attrs import define, evolve, frozen

from ..device import Device, Runner, Settings
from ..graph.model import Model
from ..graph.node import Node, is_computing
from ..graph.traits import traits_of
from ..lazy import cached_property
from ..planning.support import verdict_of
from .closeness import DEEP, EXACT, REDUCED, Tolerance, reduced_over
from .programs import Build

REFERENCE = "NUMPY"

_DEEP_NODES = 400
_LOWERS_PRECISION = re.compile(r"(?i)precision|quanti[sz]|accuracy|execution_mode|tf32|fp?16|fastmath")


@frozen(eq=False)
class Host:
    name: str
    device: Device
    properties: Mapping[str, Any]

    def settings_like(self, settings: Settings) -> Settings:
        return evolve(settings, properties=self.properties, resident_outputs=frozenset())

    def fingerprint(self) -> str:
        """What was compiled under other properties may, for one, compute at another precision."""
        from ..formats.blob.options import plain, without_files  # most programs never store a model
        from ..formats.cache import library_versions

        properties = json.dumps(without_files(plain(self.properties)))
        return f"{type(self.device).__name__} {self.device.fingerprint()} {properties} {library_versions()}"

    def compile(self, model: Model) -> Runner:
        """With no gate, and on one thread, since the others may be busy."""
        return Build(self.device, model, Settings(properties=self.properties)).run

    def taker(self, model: Model) -> Callable[[Node], bool]:
        verdict = verdict_of(self.device, model, self.properties.get("exclude_ops", ()))
        return lambda node: verdict(node) is None

    def takes(self, model: Model) -> bool:
        return all(map(self.taker(model), filter(is_computing, model.get_ordered_ops())))

    def tolerance(self, nodes: Sequence[Node]) -> Tolerance:
        """Wider only where the user, or the model, asks for less than float32, and a little for depth."""
        defaults = self.device.default_properties
        changed = {key: value for key, value in self.properties.items() if value != defaults.get(key, value)}
        halves = (n for n in nodes for v in n.outputs if v.dtype is not None and v.dtype.name.endswith("float16"))
        computes_in_halves = any(not traits_of(n).moves and n.op_type not in ("Cast", "Convert") for n in halves)
        if _LOWERS_PRECISION.search(str(changed)):
            return reduced_over(sum(map(is_computing, nodes)))
        if computes_in_halves:
            return REDUCED
        return DEEP if sum(map(is_computing, nodes)) > _DEEP_NODES else EXACT


@define(slots=False)
class Hosts:
    own: Host
    later: Sequence[str]
    """The names that follow its own in the device list."""
    open: Callable[[str], Host | None]
    """Starts a device in this process. None if it cannot start."""

    @cached_property
    def reference(self) -> Host:
        """It runs node by node, so it shares no fault of a fusion, and keeps no packed copy of the weights."""
        host = self.open(REFERENCE)
        assert host is not None
        return evolve(host, properties={**host.device.default_properties, "optimise": False})

    def named(self, name: str) -> Host:
        host = self.own if name == self.own.name else self.open(name)
        if host is None:
            raise LookupError(f"{name} cannot start")
        return host

    def after(self, host: Host) -> Iterator[Host]:
        """The reference comes last, whether or not it is in the list: a slow answer is better than none."""
        names = list(dict.fromkeys([self.own.name, *self.later, REFERENCE]))
        for name in names[names.index(host.name) + 1 :]:
            if other := self.open(name):
                yield other
