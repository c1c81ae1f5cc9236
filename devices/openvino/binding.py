"""OpenVINO itself, imported with its telemetry off."""

import os
import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from hetero_async.graph.types import Array

if "OPENVINO_TELEMETRY_OPTOUT" not in os.environ:
    # The import alone sends an event, and older telemetry packages ignore the variable.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov

__all__ = ["bytes_tensor", "core", "last_line", "ov", "writable"]


def core() -> Any:
    return _core(os.getpid())  # one that a forked child inherits has lost its threads


@cache
def _core(process: int) -> Any:
    return ov._pyopenvino.Core()  # the public wrappers add as much to each call as a small model takes


def writable(array: Array) -> Array:
    """A view to lend to OpenVINO, which reads inputs and weights in place only if it could write them."""
    if array.flags.writeable:
        return array
    interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def bytes_tensor(data: bytes) -> Any:
    return ov.Tensor(writable(np.frombuffer(data, np.uint8)), shared_memory=True)


def last_line(error: Exception) -> str:
    """OpenVINO's messages start with a trail of its source files, and end with the cause."""
    lines = str(error).partition("Summary:")[0].strip().splitlines()
    return lines[-1] if lines else type(error).__name__
