"""PyTorch's settings for the process, which hold our values only while a call of ours is being made."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from hetero_async.plugin import delays_fork, yield_to_fork

from ..turns import Turns


def _older_setting() -> str | None:
    """PyTorch has two sets of switches for TF32. Reading the older raises once the newer disagree with it."""
    with suppress(RuntimeError):
        return str(torch.get_float32_matmul_precision())
    return None


class FloatMode(Turns):
    """Whether float32 products may use fewer bits. A mode is "ieee" or "tf32"."""

    def __init__(self, switches: Sequence[Any]) -> None:
        super().__init__()
        self._switches = switches
        self._saved: list[tuple[Any, str]] = []

    def begin(self, mode: object) -> None:
        current = [(switch, switch.fp32_precision) for switch in self._switches]
        self._saved = [(switch, old) for switch, old in current if old.replace("none", "ieee") != mode]
        for switch, _ in self._saved:
            self._set(switch, mode)

    def _set(self, switch: Any, mode: object) -> None:
        switch.fp32_precision = mode

    def end(self) -> None:
        for switch, old in self._saved:
            self._set(switch, old.replace("none", "ieee"))
            switch.fp32_precision = "none"  # it may only have inherited its value
            if switch.fp32_precision != old:
                switch.fp32_precision = old
        self._saved = []


class _CpuFloats(FloatMode):
    _older: str | None = None

    def begin(self, mode: object) -> None:
        super().begin(mode)
        self._older = _older_setting()  # now no switch of the CPU's disagrees with it

    def end(self) -> None:
        # `allow_tf32` can only put "high" back. This also sets the CPU's switch, so it must wait until now.
        if self._older == "medium" and _older_setting() == "high":
            own = torch.backends.mkldnn.matmul.fp32_precision
            torch.set_float32_matmul_precision("medium")
            torch.backends.mkldnn.matmul.fp32_precision = own
        super().end()


class _CudaFloats(FloatMode):
    """It is held inside CPU_FLOATS, whose switches would otherwise disagree with the older one."""

    def begin(self, mode: object) -> None:
        try:
            self._uses_older = torch.backends.cuda.matmul.allow_tf32 is not None
        except RuntimeError:  # the user has set only the newer
            self._uses_older = False
        super().begin(mode)

    def _set(self, switch: Any, mode: object) -> None:
        if self._uses_older:
            switch.allow_tf32 = mode == "tf32"  # which sets both
        else:
            switch.fp32_precision = mode


CPU_FLOATS = _CpuFloats([torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv])
CUDA_FLOATS = _CudaFloats([torch.backends.cuda.matmul])


@cache
@delays_fork  # listing the libraries may take the loader's lock
def _libraries() -> tuple[list[Any], Callable[[int], int]]:
    """OpenMP's, and MKL's function that sets one thread's own count and returns the old one."""
    yield_to_fork()
    openmp = list(ThreadpoolController().select(user_api="openmp").lib_controllers)
    for path in Path(torch.__file__).with_name("lib").glob("*torch_cpu.*"):
        with suppress(OSError, AttributeError):  # a build without MKL
            return openmp, ctypes.CDLL(str(path)).MKL_Set_Num_Threads_Local
    return openmp, int


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """For this thread alone. `torch.set_num_threads` would also change what every later thread starts with."""
    before = torch.get_num_threads()  # this makes PyTorch set the thread up, which would undo our limit later
    openmp, set_mkl = _libraries()
    openmp = openmp if before != count else []
    for library in openmp:
        library.set_num_threads(count)
    mkl_before = set_mkl(count)  # once it has a count of its own, it ignores OpenMP's
    try:
        yield
    finally:
        set_mkl(mkl_before)
        for library in openmp:
            library.set_num_threads(before)
