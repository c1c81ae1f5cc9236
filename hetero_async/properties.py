"""Options and facts under OpenVINO's property names: the core's, each device's and a compiled model's."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import attrs

from .config import OPENVINO_SPELLINGS, Options, for_device
from .device import Device
from .errors import ConfigError, suggest
from .planning.device_list import KINDS, effective_properties

HETERO = "HETERO"

DevicesNamed: TypeAlias = Callable[[str], Mapping[str, Device]]
"""The devices that a name or a kind stands for, started."""

_WHOLE_MODEL = ("INFERENCE_NUM_THREADS", "PERFORMANCE_HINT", "PERF_COUNT", "CACHE_DIR")
"""OpenVINO's users set these for "CPU". Here all devices share them."""

_SPELT: dict[str, Callable[[Any], Any]] = {
    "PERFORMANCE_HINT": lambda hint: hint and hint.upper(),
    "INFERENCE_PRECISION_HINT": lambda precision: precision or "f32",
    "CACHE_DIR": lambda folder: folder or "",
    "MULTI_DEVICE_PRIORITIES": ",".join,
    "TARGET_FALLBACK": ",".join,
    "EXCLUSIVE_ASYNC_REQUESTS": lambda executor: str(executor).lower() == "exclusive",
    "HETERO_DUMP_GRAPH_DOT": bool,
    "DEVICE_PROPERTIES": lambda by_device: {name: dict(each) for name, each in by_device.items()},
}
"""How an option reads under a property's name, where that is not as it is."""


def overridden(options: Options, config: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> Options:
    """`Options.updated`, after which what was given for a device but is an option of ours moves to its place."""
    options = options.updated(config, **keywords)
    remaining = {name: dict(properties) for name, properties in options.device_properties.items()}
    for name, properties in remaining.items():
        if name == "CPU":
            options = options.updated({key: properties.pop(key) for key in _WHOLE_MODEL if key in properties})
        if "NUM_STREAMS" in properties:
            count, others = Options().updated(NUM_STREAMS=properties.pop("NUM_STREAMS")).streams, options.streams
            by_device = others if isinstance(others, Mapping) else dict.fromkeys(KINDS, others)
            options = options.updated(
                streams={key: n for key, n in {**by_device, name: count}.items() if n} or None
            )
    return attrs.evolve(options, device_properties=remaining)


def option_properties(options: Options) -> dict[str, Any]:
    values = {key: getattr(options, name) for key, (name, _) in OPENVINO_SPELLINGS.items()}
    return {key: _SPELT[key](value) if key in _SPELT else value for key, value in values.items()}


def device_properties(name: str, device: Device, options: Options) -> dict[str, Any]:
    streams = options.streams
    if isinstance(streams, Mapping):
        streams = for_device(streams, name) or for_device(streams, device.kind)
    return {**effective_properties(name, device, options), "NUM_STREAMS": streams}


def with_properties(options: Options, name: str, properties: Any, devices: DevicesNamed) -> Options:
    """The core's options after `set_property`."""
    given = as_mapping(properties)
    if name.upper() == HETERO:
        return overridden(options, given, {})
    known = [key for each, device in devices(name).items() for key in device_properties(each, device, Options())]
    for key in given:
        if key not in known and not (name.upper() == "CPU" and key in _WHOLE_MODEL):
            is_ours = key in OPENVINO_SPELLINGS or key in attrs.fields_dict(Options)
            advice = "; all devices share it, so set it without one" if is_ours else suggest(key, known)
            raise ConfigError(f"{name} has no property {key!r}{advice}")
    return overridden(options, {"device_properties": {name: given}}, {})


def core_property(
    options: Options, name: str, key: str, devices: DevicesNamed, available: Callable[[], Any]
) -> Any:
    """A kind of device, such as "CPU", answers as the first device of that kind."""
    if name.upper() == HETERO:
        if key in attrs.fields_dict(Options):
            return getattr(options, key)
        facts = {"FULL_DEVICE_NAME": lambda: HETERO, "AVAILABLE_DEVICES": available}
        return look_up(key, HETERO, facts, option_properties(options))
    spelt, device = next(iter(devices(name).items()))
    settings = device_properties(spelt, device, options)
    if name.upper() == "CPU":
        settings |= {each: value for each, value in option_properties(options).items() if each in _WHOLE_MODEL}
    facts = {
        "FULL_DEVICE_NAME": lambda: f"{spelt} {device.fingerprint()}".strip(),
        "DEVICE_KIND": lambda: device.kind,
    }
    return look_up(key, name, facts, settings)


def look_up(
    key: str,
    owner: str,
    facts: Mapping[str, Callable[[], Any]],
    settings: Mapping[str, Any],
    writable: Collection[str] | None = None,
) -> Any:
    """`facts` are read-only. All of `settings` are writable, unless `writable` lists some."""
    metrics = ["SUPPORTED_PROPERTIES", "SUPPORTED_METRICS", "SUPPORTED_CONFIG_KEYS", *facts]
    if key in facts:
        return facts[key]()
    if key in settings:
        return settings[key]
    if key == "SUPPORTED_METRICS":
        return metrics
    if key == "SUPPORTED_CONFIG_KEYS":
        return list(settings)
    if key == "SUPPORTED_PROPERTIES":
        changeable = settings if writable is None else writable
        return {name: "RW" if name in changeable else "RO" for name in (*metrics, *settings)}
    raise ConfigError(f"{owner} has no property {key!r}{suggest(key, [*metrics, *settings])}")


def as_mapping(properties: Any) -> Mapping[str, Any]:
    """OpenVINO also takes one pair."""
    if isinstance(properties, tuple) and len(properties) == 2 and isinstance(properties[0], str):
        return dict([properties])
    if not isinstance(properties, Mapping):
        raise ConfigError(f"properties must be a dict or one (name, value) pair, not {properties!r}")
    return properties
