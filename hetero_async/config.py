"""The options of planning and compiling, under our names and OpenVINO's."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, Literal, TypeAlias

import attrs
from attrs import field, frozen

from .errors import ConfigError, suggest
from .executor import Executor

ExecutorChoice: TypeAlias = str | Executor
_Validator: TypeAlias = Callable[[Any, "attrs.Attribute[Any]", Any], None]


def _must_be(description: str, test: Callable[[Any], bool]) -> _Validator:
    def validate(options: Any, option: attrs.Attribute[Any], value: Any) -> None:
        if not ((value is None and option.default is None) or test(value)):
            raise ConfigError(f"{option.name} must be {description}, not {value!r}")

    return validate


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _each(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Mapping) and all(map(test, value.values()))


def _one_or_each(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: test(value) or _each(test)(value)


def _one_of(*words: str) -> _Validator:
    return _must_be(" or ".join(map(repr, words)), lambda value: value in words)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value or None


def _names(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return (value,) if value else ()
    return tuple(value) if isinstance(value, list | set | frozenset) else value


_COUNT = _must_be("a positive integer", _is_count)
_BYTES = _must_be("a positive number of bytes", _is_count)
_SECONDS = _must_be("a positive number", lambda value: isinstance(value, Real) and float(value) > 0)
_FLAG = _must_be("True or False", lambda value: isinstance(value, bool))
_PATH = _must_be("a path", lambda value: isinstance(value, str))
_NAMES = _must_be("a list of names", lambda v: isinstance(v, tuple) and all(isinstance(n, str) for n in v))


@frozen(kw_only=True, eq=False)
class Options:
    """None means that the library chooses."""

    executor: ExecutorChoice | Mapping[str | int, ExecutorChoice] = field(
        default="auto",
        validator=_must_be(
            "a name, an Executor, or a dict of these by device or stage index",
            _one_or_each(lambda value: isinstance(value, str | Executor)),
        ),
    )
    streams: int | Mapping[str, int] | None = field(
        default=None, validator=_must_be("a positive integer, or a dict of them by device", _one_or_each(_is_count))
    )
    threads: int | None = field(default=None, validator=_COUNT)
    pin_threads: bool = field(default=False, validator=_FLAG)
    performance_hint: Literal["latency", "throughput"] | None = field(
        default=None, converter=_lower, validator=_one_of("latency", "throughput")
    )
    precision: str | None = field(default=None, converter=_lower, validator=_one_of("f32", "tf32", "f16", "bf16"))
    placement: Literal["priority", "manual", "measured"] | None = field(
        default=None, converter=_lower, validator=_one_of("priority", "manual", "measured")
    )
    example_inputs: Any = None
    measure_seconds: float | None = field(default=None, validator=_SECONDS)
    tolerance: float | None = field(
        default=None,
        validator=_must_be("a relative error, such as 0.01", lambda v: isinstance(v, Real) and 0 <= float(v) < 1),
    )
    verify: bool = field(default=True, validator=_FLAG)
    verify_seconds: float = field(default=30.0, validator=_SECONDS)
    device_priorities: tuple[str, ...] = field(default=(), converter=_names, validator=_NAMES)
    cuts: tuple[str, ...] = field(default=(), converter=_names, validator=_NAMES)
    max_batch_size: int | None = field(default=None, validator=_COUNT)
    max_batch_delay: float = field(
        default=0.0,
        validator=_must_be("a number of seconds", lambda v: isinstance(v, Real) and 0 <= float(v) < math.inf),
    )
    pad: Mapping[str, object] | None = field(
        default=None, validator=_must_be("a dict of fill values by input name", lambda v: isinstance(v, Mapping))
    )
    max_in_flight: int | None = field(default=None, validator=_COUNT)
    max_queued: int | None = field(default=None, validator=_must_be("0 or more", lambda v: _is_count(v, 0)))
    cache_memory: int | None = field(default=None, validator=_BYTES)
    device_properties: Mapping[str, Mapping[str, Any]] = field(
        factory=dict, validator=_must_be("a dict of dicts by device", _each(lambda v: isinstance(v, Mapping)))
    )
    cache_dir: str | None = field(default=None, converter=_path, validator=_PATH)
    cache_limit: int | None = field(default=None, validator=_BYTES)
    profiling: bool = field(default=False, validator=_FLAG)
    dump_dir: str | None = field(default=None, converter=_path, validator=_PATH)

    def batches_like(self, other: Options) -> bool:
        """Whether a plan's legs, proven under the other options, hold under these."""
        return (self.max_batch_size == 1, self.pad) == (other.max_batch_size == 1, other.pad)

    def updated(self, config: Mapping[str, Any] | None = None, /, **keywords: Any) -> Options:
        """These options, overridden by a dict in either spelling and then by keywords."""
        if not isinstance(config, Mapping | None):
            raise ConfigError(f"config must be a dict of options, not {config!r}")
        changes: dict[str, Any] = {}
        properties = self.device_properties
        for key, value in (*(config or {}).items(), *keywords.items()):
            name, changes[name] = _translated(key, value)
            if name == "device_properties":
                given = Options(device_properties=changes[name]).device_properties
                properties = changes[name] = _merged(properties, given)
        return attrs.evolve(self, **changes)


def for_device(by_device: Mapping[Any, Any], device: str) -> Any:
    """The entry for a device, or else for its family, in any letter case. None if there is neither."""
    folded = {str(key).casefold(): value for key, value in by_device.items()}
    return folded.get(device.casefold(), folded.get(device.casefold().partition(".")[0]))


def _merged(*layers: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    merged: dict[str, dict[str, Any]] = {}
    for layer in layers:
        for device, properties in layer.items():
            merged.setdefault(str(device).upper(), {}).update(properties)
    return merged


def _flag(value: Any) -> bool:
    return attrs.converters.to_bool(_lower(value))


def _count(value: Any) -> int | None:
    return None if str(value).upper() in ("AUTO", "0", "-1", "NONE") else int(value)


def _hint(value: Any) -> str | None:
    return str(value).rpartition(".")[2].lower().removeprefix("cumulative_") if value else None


def _precision(value: Any) -> Any:
    return value.get_type_name() if hasattr(value, "get_type_name") else value


OPENVINO_SPELLINGS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "NUM_STREAMS": ("streams", _count),
    "INFERENCE_NUM_THREADS": ("threads", _count),
    "ENABLE_CPU_PINNING": ("pin_threads", _flag),
    "PERFORMANCE_HINT": ("performance_hint", _hint),
    "INFERENCE_PRECISION_HINT": ("precision", _precision),
    "PERF_COUNT": ("profiling", _flag),
    "CACHE_DIR": ("cache_dir", _path),
    "DEVICE_PROPERTIES": ("device_properties", dict),
    "MULTI_DEVICE_PRIORITIES": ("device_priorities", _names),
    "TARGET_FALLBACK": ("device_priorities", _names),
    "EXCLUSIVE_ASYNC_REQUESTS": ("executor", lambda value: "exclusive" if _flag(value) else "auto"),
    "HETERO_DUMP_GRAPH_DOT": ("dump_dir", lambda value: "." if _flag(value) else None),
}
"""For each of OpenVINO's property names, our option and how to read its value."""


def _translated(key: str, value: Any) -> tuple[str, Any]:
    ours = attrs.fields_dict(Options)
    if key in ours:
        return key, value
    if key not in OPENVINO_SPELLINGS:
        nearest = suggest(key, [*OPENVINO_SPELLINGS, *ours] if str(key).islower() else [*ours, *OPENVINO_SPELLINGS])
        raise ConfigError(f"unknown option {key!r}{nearest}")
    name, read = OPENVINO_SPELLINGS[key]
    try:
        return name, read(value)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{key} cannot be {value!r}") from error
