"""Which options travel in a blob. A file must not be able to name other files, or start anything."""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

import attrs
import numpy as np

from ...config import Options

_LOCAL_EXECUTORS = ("auto", "immediate", "streams", "exclusive")
_LEFT_OUT = ("example_inputs", "device_priorities", "cache_dir", "cache_limit", "dump_dir")
_NAMES_A_FILE = re.compile(
    r"(?i)path|(^|[^a-z])(dir|directory|folder|file|filename|lib|library|prefix)s?($|[^a-z])"
)


def option_values(options: Options) -> dict[str, Any]:
    """As JSON data, with defaults left out. An object stands as its name, or else as that of its type."""
    defaults = attrs.asdict(Options(), recurse=False)
    given = {name: getattr(options, name) for name in defaults if name not in _LEFT_OUT}
    return {name: plain(value) for name, value in given.items() if value != defaults[name]}


def plain(value: Any) -> Any:
    match value:
        case Enum():
            return value.name
        case None | bool() | int() | float() | str():
            return value
        case Mapping():
            return {str(key): plain(item) for key, item in sorted(value.items(), key=lambda pair: str(pair[0]))}
        case list() | tuple():
            return list(map(plain, value))
        case set() | frozenset():
            return sorted(map(plain, value), key=str)
        case np.ndarray() | np.generic():
            return plain(value.tolist())
    if hasattr(value, "get_type_name"):  # OpenVINO's element types
        return value.get_type_name()
    return getattr(value, "name", type(value).__name__) if " at 0x" in str(value) else str(value)


def portable(values: Mapping[str, Any]) -> dict[str, Any]:
    """What may be written to a blob, and what is heeded in one."""
    kept = {name: value for name, value in values.items() if name not in _LEFT_OUT}
    executor = kept.pop("executor", None)
    if isinstance(executor, Mapping):
        local = {key: name for key, name in executor.items() if str(name).lower() in _LOCAL_EXECUTORS}
        kept["executor"] = {int(key) if str(key).isdigit() else key: name for key, name in local.items()}
    elif str(executor).lower() in _LOCAL_EXECUTORS:
        kept["executor"] = executor
    kept["device_properties"] = {name: without_files(p) for name, p in kept.get("device_properties", {}).items()}
    return kept


def without_files(properties: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: without_files(value) if isinstance(value, Mapping) else value
        for key, value in properties.items()
        if not _NAMES_A_FILE.search(key)
    }
