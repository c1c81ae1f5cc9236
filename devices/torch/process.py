"""PyTorch's settings for the process, which hold our values only while a call of ours is being made."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from hetero_async.forking import delays_fork, yield_to_fork
from hetero_async.threads import after_fork


class FloatMode:
    """Whether float32 products may use fewer bits. Calls that want one mode overlap, and others wait their turn."""

    def __init__(self, switches: Sequence[Any]) -> None:
        self._switches = switches
        self._turn, self._idle = threading.Lock(), threading.Condition()
        self._mode = ""
        self._calls: list[int] = []
        """The thread of each."""
        self._saved: list[tuple[Any, str]] = []
        after_fork(self._forget_other_threads)

    def _forget_other_threads(self) -> None:
        self._turn, self._idle = threading.Lock(), threading.Condition()
        self._calls = [thread for thread in self._calls if thread == threading.get_ident()]
        if not self._calls:
            self._restore()

    def _restore(self) -> None:
        for switch, old in self._saved:
            switch.fp32_precision = "none"  # it may only have inherited its value
            if switch.fp32_precision != old:
                switch.fp32_precision = old
        self._saved = []

    @contextmanager
    def held(self, mode: str) -> Iterator[None]:
        """`mode` is "ieee" or "tf32"."""
        with self._turn, self._idle:
            self._idle.wait_for(lambda: not self._calls or self._mode == mode)
            if not self._calls:
                current = [(switch, switch.fp32_precision) for switch in self._switches]
                self._saved = [(switch, old) for switch, old in current if old.replace("none", "ieee") != mode]
                for switch, _ in self._saved:
                    switch.fp32_precision = mode
            self._mode = mode
            self._calls.append(threading.get_ident())
        try:
            yield
        finally:
            with self._idle:
                self._calls.remove(threading.get_ident())
                if not self._calls:
                    self._restore()
                    self._idle.notify()


CPU_FLOATS = FloatMode([torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv])
CUDA_FLOATS = FloatMode([torch.backends.cuda.matmul])


@cache
@delays_fork  # listing the libraries may take the loader's lock
def _openmp() -> list[Any]:
    yield_to_fork()
    return list(ThreadpoolController().select(user_api="openmp").lib_controllers)


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """For this thread alone. `torch.set_num_threads` would also change what every later thread starts with."""
    before = torch.get_num_threads()  # this makes PyTorch set the thread up, which would undo our limit later
    libraries = _openmp() if before != count else []
    for library in libraries:
        library.set_num_threads(count)
    try:
        yield
    finally:
        for library in libraries:
            library.set_num_threads(before)
