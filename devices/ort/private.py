"""All that we use of ONNX Runtime beyond its public Python API. The extra's upper version bound is for this.

Only the C API has sessions that share their packed weights. The wheel holds it as a library of its own, whose
functions are a table that only ever grows at its end.
"""

import ctypes
from collections.abc import Callable
from ctypes import CFUNCTYPE, PYFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from .binding import FATAL_ONLY, ort

_VERSION = 18
_KINDS = {"p": c_void_p, "s": c_char_p, "i": c_int, "n": c_size_t}

# Each one's place in `OrtApi`, and its arguments: pointers, strings, ints and sizes. They return a status.
_FUNCTIONS = {
    "CreateEnv": (3, "isp"),
    "Run": (9, "ppppnpnp"),
    "CreateSessionOptions": (10, "p"),
    "DisableMemPattern": (17, "p"),
    "SetSessionLogSeverityLevel": (22, "pi"),
    "SetSessionGraphOptimizationLevel": (23, "pi"),
    "SetIntraOpNumThreads": (24, "pi"),
    "CreateRunOptions": (39, "p"),
    "RunOptionsSetRunLogSeverityLevel": (41, "pi"),
    "RunOptionsSetTerminate": (46, "p"),
    "CreateTensorWithDataAsOrtValue": (49, "ppnpnip"),
    "GetTensorMutableData": (51, "pp"),
    "GetTensorElementType": (60, "pp"),
    "GetDimensionsCount": (61, "pp"),
    "GetDimensions": (62, "ppn"),
    "GetTensorTypeAndShape": (65, "pp"),
    "CreateCpuMemoryInfo": (69, "iip"),
    "AddSessionConfigEntry": (130, "pss"),
    "AddInitializer": (150, "psp"),
    "AddRunConfigEntry": (165, "pss"),
    "CreatePrepackedWeightsContainer": (166, "p"),
    "CreateSessionFromArrayWithPrepackedWeightsContainer": (169, "psnppp"),
    "AddExternalInitializersFromFilesInMemory": (279, "ppppn"),
}
_RELEASES = {
    "Status": 93,
    "Session": 95,
    "Value": 96,
    "RunOptions": 97,
    "TensorTypeAndShapeInfo": 99,
    "SessionOptions": 100,
    "PrepackedWeightsContainer": 167,
}
_GET_ERROR_MESSAGE = 2
_SLOW = ("CreateEnv", "Run", "CreateSessionFromArrayWithPrepackedWeightsContainer")
"""Only these let go of the GIL, which can take milliseconds to get back."""


def native(session: Any) -> Any:
    """What an InferenceSession wraps. Its `run` leaves out checks that we have made already."""
    return session._sess


class Handle(c_void_p):
    """One of the runtime's objects, which ends when this does."""

    release: Callable[[Any], None] | None = None

    def __del__(self) -> None:
        if self.release:
            self.release(self)


class Api:
    """Has each function under its own name. One that fails raises RuntimeError."""

    def __init__(self, table: Any) -> None:
        self.releases = {kind: PYFUNCTYPE(None, c_void_p)(table[place]) for kind, place in _RELEASES.items()}
        self._message = PYFUNCTYPE(c_char_p, c_void_p)(table[_GET_ERROR_MESSAGE])
        for name, (place, kinds) in _FUNCTIONS.items():
            prototype = (CFUNCTYPE if name in _SLOW else PYFUNCTYPE)(c_void_p, *map(_KINDS.__getitem__, kinds))
            setattr(self, name, self._raising(prototype(table[place])))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def _raising(self, function: Callable[..., int | None]) -> Callable[..., None]:
        def call(*arguments: Any) -> None:
            if status := function(*arguments):
                message = self._message(status).decode(errors="replace")
                self.releases["Status"](status)
                raise RuntimeError(message)

        return call

    def new(self, kind: str, create: Callable[..., None], *arguments: Any) -> Handle:
        create(*arguments, byref(handle := Handle()))
        handle.release = self.releases.get(kind)
        return handle


@cache
def loaded() -> tuple[Api, Handle, Handle] | None:
    """With its environment and its name for the CPU's memory. None if this build has no such library."""
    for path in Path(ort.__file__).with_name("capi").glob("libonnxruntime.*"):
        try:
            get_base = ctypes.CDLL(str(path)).OrtGetApiBase
        except (AttributeError, OSError):
            continue
        get_base.restype = ctypes.POINTER(c_void_p)
        get_table, get_version = get_base()[:2]
        if PYFUNCTYPE(c_char_p)(get_version)().decode() == ort.__version__:
            api = Api(PYFUNCTYPE(ctypes.POINTER(c_void_p), c_uint32)(get_table)(_VERSION))
            environment = api.new("Env", api.CreateEnv, FATAL_ONLY, b"hetero-async")
            return api, environment, api.new("MemoryInfo", api.CreateCpuMemoryInfo, 0, 0)
    return None
