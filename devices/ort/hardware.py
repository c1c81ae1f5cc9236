"""Which accelerator a provider runs on. The runtime does not say, so NVIDIA's libraries are asked."""

import ctypes
import os
import sys
from contextlib import suppress
from ctypes import byref, c_int

from .binding import ort

_ON_NVIDIA = ("CUDA", "Tensorrt", "NvTensorRTRTX")
_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_DNN = "cudnn64_9.dll" if sys.platform == "win32" else "libcudnn.so.9"
_BLAS = "cublas64_{}.dll" if sys.platform == "win32" else "libcublas.so.{}"


def loaded_libraries() -> list[str] | None:
    """Those of NVIDIA's that the process has, as after `import torch`. None where that cannot be asked."""
    if sys.platform != "linux":
        return None
    found, major = [], getattr(ort, "cuda_version", "").partition(".")[0]
    for name in (_DNN, _BLAS.format(major), f"libcudart.so.{major}"):
        with suppress(OSError):
            ctypes.CDLL(name, os.RTLD_NOLOAD)
            found.append(name)
    return found


def accelerator(provider: str, number: int) -> list[str]:
    """Its model, and the versions of the libraries that hold its kernels, as far as they can be found."""
    if provider.removesuffix("ExecutionProvider") not in _ON_NVIDIA:
        found = (each.device for each in ort.get_ep_devices() if each.ep_name == provider)
        return [f"{device.vendor} {device.device_id}" for device in found]
    facts = []
    with suppress(AttributeError, OSError):
        driver, handle, version, name = ctypes.CDLL(_DRIVER), c_int(), c_int(), ctypes.create_string_buffer(256)
        if not (driver.cuInit(0) or driver.cuDeviceGet(byref(handle), number)):  # neither makes a context
            driver.cuDeviceGetName(name, len(name), handle)
            driver.cuDriverGetVersion(byref(version))
            facts += [name.value.decode(errors="replace"), f"driver {version.value}"]
    with suppress(AttributeError, OSError):
        facts.append(f"cuDNN {ctypes.CDLL(_DNN).cudnnGetVersion()}")
    with suppress(AttributeError, OSError):
        blas, parts = ctypes.CDLL(_BLAS.format(ort.cuda_version.partition(".")[0])), (c_int(), c_int(), c_int())
        for which, part in enumerate(parts):
            blas.cublasGetProperty(which, byref(part))
        facts.append("cuBLAS " + ".".join(str(part.value) for part in parts))
    return facts
