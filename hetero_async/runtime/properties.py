"""A compiled model's properties."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve

from ..config import Options
from ..errors import ConfigError
from ..planning.plan import Plan
from ..properties import look_up, option_properties
from .pipeline import Pipeline
from .station import Station


def get_property(key: str, plan: Plan, pipeline: Pipeline, loaded_from_cache: bool) -> Any:
    stations, priorities = pipeline.stations, ",".join(plan.devices)
    facts: dict[str, Callable[[], Any]] = {
        "NETWORK_NAME": lambda: plan.name,
        "OPTIMAL_NUMBER_OF_INFER_REQUESTS": lambda: pipeline.slots,
        "EXECUTION_DEVICES": lambda: plan.used_devices,
        "LOADED_FROM_CACHE": lambda: loaded_from_cache,
    }
    settings = option_properties(pipeline.options) | {
        "MULTI_DEVICE_PRIORITIES": priorities,
        "TARGET_FALLBACK": priorities,
        "DEVICE_PROPERTIES": {station.plan.device: _in_effect(station) for station in stations},
        "NUM_STREAMS": max((station.workers.streams for station in stations), default=1),
        "INFERENCE_NUM_THREADS": max((_threads(station) for station in stations), default=1),
    }
    return look_up(key, "a compiled model", facts, settings, writable=["PERF_COUNT"])


def _threads(station: Station) -> int:
    workers = station.workers
    return max(workers.streams * workers.threads, workers.lone_threads or 0)


def _in_effect(station: Station) -> dict[str, Any]:
    settings = station.settings
    shared = {"NUM_STREAMS": settings.streams, "INFERENCE_NUM_THREADS": _threads(station)}
    return {**settings.properties, **shared, "PERF_COUNT": settings.profiling}


def set_properties(properties: Mapping[str, Any], plan: Plan, pipeline: Pipeline) -> Options:
    """Returns the options now in effect. Runtimes settle profiling as they compile, so stages compile again."""
    pipeline.check_open()
    for key in properties.keys() - {"PERF_COUNT", "profiling"}:
        get_property(key, plan, pipeline, False)  # an unknown key is reported as that
        raise ConfigError(f"{key} is read-only on a compiled model")
    options = pipeline.options.updated(properties)
    for station in pipeline.stations:
        if station.settings.profiling != options.profiling:
            station.settings = evolve(station.settings, profiling=options.profiling)
            station.compile()
    pipeline.options = options
    return options
