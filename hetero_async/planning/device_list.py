"""The devices that one model may use, in order of priority."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..config import Options, for_device
from ..device import Device
from ..errors import ConfigError, DeviceError, suggest

PYTHON = "PYTHON"
PRECISION = "INFERENCE_PRECISION_HINT"
KINDS = ("CPU", "GPU", "NPU")
COMMON_PROPERTIES: Mapping[str, Any] = {"exclude_ops": (), "memory_limit": None}


class DeviceList:
    """A device starts when it is first asked for, so a runtime that gets no node is never imported."""

    def __init__(self, names: Sequence[str], start: Callable[[str], Device], options: Options) -> None:
        self.names = tuple(names)
        self.failures: dict[str, str] = {}
        self._start = start
        self._options = options
        self._started: dict[str, Device] = {}

    def __getitem__(self, name: str) -> Device:
        if name not in self._started:
            self._started[name] = self._start(name)
        return self._started[name]

    def get(self, name: str) -> Device | None:
        """None if the device cannot start. The reason is then in `failures`."""
        try:
            return None if name in self.failures else self[name]
        except DeviceError as error:
            self.failures[name] = str(error)
            return None

    def matching(self, pin: str) -> list[str]:
        """The listed devices that an affinity stands for: one by name, or those of a family or a kind."""
        wanted = pin.strip().upper()
        exact = [name for name in (*self.names, PYTHON) if wanted in (name.upper(), f"{name.upper()}.CPU")]
        family = [name for name in self.names if name.upper().partition(".")[0] == wanted]
        if exact or family or wanted not in KINDS:
            return exact[:1] or family
        return [name for name in self.names if (device := self.get(name)) and device.kind == wanted]

    def properties(self, name: str) -> dict[str, Any]:
        return effective_properties(name, self[name], self._options)

    def __str__(self) -> str:
        return "HETERO:" + ",".join(self.names)


def effective_properties(name: str, device: Device, options: Options) -> dict[str, Any]:
    """The device's defaults, overridden by what the user set for its kind and then for the device itself."""
    properties = {**COMMON_PROPERTIES, **device.default_properties}
    if options.precision and PRECISION in properties:
        properties[PRECISION] = options.precision
    for_kind = for_device(options.device_properties, device.kind) or {}
    given = for_device(options.device_properties, name) or {}
    for key in given.keys() - properties.keys():
        raise ConfigError(f"{name} has no property {key!r}{suggest(key, properties)}")
    properties |= {key: value for key, value in for_kind.items() if key in properties} | dict(given)
    if not isinstance(excluded := properties["exclude_ops"] or (), Iterable):
        raise ConfigError(f"exclude_ops must be a list of operators, not {excluded!r}")
    properties["exclude_ops"] = tuple(excluded.replace(",", " ").split() if isinstance(excluded, str) else excluded)
    return properties
