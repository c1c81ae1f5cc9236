"""The BLAS libraries that NumPy may call."""

import os
import threading
from functools import cache
from typing import Any

_SPIN_VARIABLE, _SPIN_CYCLES_LOG2 = "OPENBLAS_THREAD_TIMEOUT", "22"
_WITH_UNPACKED_KERNELS = ("SkylakeX", "Cooperlake", "SapphireRapids")


@cache
def libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def has_unpacked_kernels() -> bool:
    """Whether BLAS multiplies small matrices where they lie. Otherwise it first repacks both."""
    return any(getattr(each, "architecture", None) in _WITH_UNPACKED_KERNELS for each in libraries())


def shorten_spinning() -> None:
    """OpenBLAS's workers spin for about 0.1 s after a call, on cores that the next stage needs. Make that 2 ms.

    They learn the time only as they start, and stopping them is safe only while no other thread can be using them.
    """
    if threading.active_count() == 1 and _SPIN_VARIABLE not in os.environ:
        _restart_workers()


@cache
def _restart_workers() -> None:
    os.environ[_SPIN_VARIABLE] = _SPIN_CYCLES_LOG2
    for library in [each.dynlib for each in libraries()]:
        if hasattr(library, "openblas_read_env") and hasattr(library, "blas_thread_shutdown_"):
            library.openblas_read_env()
            library.blas_thread_shutdown_()  # as it does itself before a fork; the next call starts them again
    del os.environ[_SPIN_VARIABLE]
