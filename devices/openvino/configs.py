"""The properties that a model is compiled with."""

from collections.abc import Mapping
from typing import Any

from hetero_async.plugin import DeviceError, Settings

from .binding import core

_PRECISION, _MODE = "INFERENCE_PRECISION_HINT", "EXECUTION_MODE_HINT"
_ON_AN_NPU = ("f16", "i8")


def config_for(target: str, settings: Settings, streams: int, threads: int) -> dict[str, str]:
    check_precision(target, settings.properties)
    config = {_PRECISION: "f32", _MODE: "ACCURACY", "PERF_COUNT": _spelt(settings.profiling)}
    if target == "CPU":
        config |= {"INFERENCE_NUM_THREADS": str(threads), "ENABLE_CPU_PINNING": "NO"}
    if not target.startswith("NPU"):
        config["NUM_STREAMS"] = str(streams)
    config |= _given(settings.properties)
    if config[_PRECISION] == "tf32":
        config[_PRECISION] = "f32"  # it permits less precision, and OpenVINO has no such type
    if target.startswith("NPU"):  # which of the hints it knows depends on its driver
        known = core().get_property(target, "SUPPORTED_PROPERTIES")
        return {key: value for key, value in config.items() if key in known or key not in (_PRECISION, _MODE)}
    return config


def check_precision(target: str, properties: Mapping[str, Any]) -> None:
    """An NPU would compute float32 in float16, which only the user may allow."""
    if target.startswith("NPU") and (precision := _given(properties).get(_PRECISION, "f32")) not in _ON_AN_NPU:
        raise DeviceError(
            f"an NPU computes only in f16 and i8, not in {precision}. To accept less precise answers, pass "
            f"precision='f16', or set {_PRECISION} to 'f16' in device_properties for this device alone"
        )


def _given(properties: Mapping[str, Any]) -> dict[str, str]:
    given = {**properties, **properties.get("config", {})}
    return {key: _spelt(value) for key, value in given.items() if key.isupper() and value is not None}


def _spelt(value: Any) -> str:
    if isinstance(value, bool):
        return "YES" if value else "NO"
    return str(value.get_type_name() if hasattr(value, "get_type_name") else getattr(value, "name", value))
