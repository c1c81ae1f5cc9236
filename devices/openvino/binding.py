"""OpenVINO itself, imported with its telemetry off."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from hetero_async.plugin import Array, before_fork

from ..machine import Switches

# The import alone sends an event, and older telemetry packages ignore the variable. If the package seems to be
# missing, OpenVINO binds a stub of its own for good, so it need be hidden only this long.
_hides = os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1") == "1" and "openvino_telemetry" not in sys.modules
if _hides:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
try:
    import openvino as ov
finally:
    if _hides:
        del sys.modules["openvino_telemetry"]

__all__ = ["SWITCHES", "bytes_tensor", "core", "end_idle_threads", "last_line", "native_infer", "ov", "writable"]

SWITCHES = Switches("OV_", "ONEDNN_", "DNNL_", "IE_NPU_")


def core() -> Any:
    return _core(os.getpid())  # one that a forked child inherits has lost its threads


@cache
def _core(process: int) -> Any:
    return ov.Core()


def native_infer(request: Any) -> Callable[[], Any]:
    """Runs a request on the inputs that it has, and gives copies of its outputs by port.

    This is all that we use beyond the public API, whose wrapper adds over a tenth to a small model's call.
    """
    return partial(ov._pyopenvino.InferRequest.infer, request, {}, False, False)


def end_idle_threads() -> None:
    """OpenVINO keeps a freed model's threads for the next model, which in a forked child would wait for them for
    ever. It lets them go whenever an instance of its CPU plug-in ends."""
    if _core.cache_info().currsize:
        ov.Core().get_versions("CPU")


before_fork(end_idle_threads)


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
