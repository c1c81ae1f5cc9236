"""A compiled model's properties."""

from collections.abc import Callable, Mapping
from typing import Any

from attrs import evolve

from ..compiling.stage import CompiledStage
from ..config import Options
from ..errors import ConfigError
from ..planning.plan import Plan
from ..properties import look_up, option_properties
from ..scheduling.dispatcher import Dispatcher


def get_property(key: str, plan: Plan, dispatcher: Dispatcher, loaded_from_cache: bool) -> Any:
    stages, priorities = dispatcher.stages, ",".join(plan.devices)
    facts: dict[str, Callable[[], Any]] = {
        "NETWORK_NAME": lambda: plan.name,
        "OPTIMAL_NUMBER_OF_INFER_REQUESTS": lambda: dispatcher.slots,
        "EXECUTION_DEVICES": lambda: plan.used_devices,
        "LOADED_FROM_CACHE": lambda: loaded_from_cache,
    }
    settings = option_properties(plan.options_from(dispatcher.options)) | {
        "MULTI_DEVICE_PRIORITIES": priorities,
        "TARGET_FALLBACK": priorities,
        "DEVICE_PROPERTIES": {stage.plan.device: _in_effect(stage) for stage in stages},
        "NUM_STREAMS": max((stage.workers.streams for stage in stages), default=1),
        "INFERENCE_NUM_THREADS": max((stage.most_threads for stage in stages), default=1),
    }
    return look_up(key, "a compiled model", facts, settings, writable=["PERF_COUNT"])


def _in_effect(stage: CompiledStage) -> dict[str, Any]:
    settings = stage.settings
    shared = {"NUM_STREAMS": settings.streams, "INFERENCE_NUM_THREADS": stage.most_threads}
    return {**settings.properties, **shared, "PERF_COUNT": settings.profiling}


def set_properties(properties: Mapping[str, Any], plan: Plan, dispatcher: Dispatcher) -> Options:
    """Returns the options now in effect. Runtimes settle profiling as they compile, so stages compile again."""
    dispatcher.check_open()
    for key in properties.keys() - {"PERF_COUNT", "profiling"}:
        get_property(key, plan, dispatcher, False)  # an unknown key is reported as that
        raise ConfigError(f"{key} is read-only on a compiled model")
    options = dispatcher.options.updated(properties)
    for stage in dispatcher.stages:
        if stage.settings.profiling != options.profiling:
            stage.settings = evolve(stage.settings, profiling=options.profiling)
            stage.compile()
    dispatcher.options = options
    return options
