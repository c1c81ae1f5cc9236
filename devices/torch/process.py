"""PyTorch's settings for the process, which hold our values only while a call of ours is being made."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


class FloatMode:
    """Whether float32 products may use fewer bits. Calls that want one mode overlap, and others wait their turn."""

    def __init__(self, switches: Sequence[Any]) -> None:
        self._switches = switches
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._turn = threading.Lock()
        self._idle = threading.Condition()
        self._mode, self._calls = "", 0
        self._saved: list[tuple[Any, str]] = []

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
            self._mode, self._calls = mode, self._calls + 1
        try:
            yield
        finally:
            with self._idle:
                self._calls -= 1
                if not self._calls:
                    for switch, old in self._saved:
                        switch.fp32_precision = "none"  # it may only have inherited its value
                        if switch.fp32_precision != old:
                            switch.fp32_precision = old
                    self._idle.notify()


CPU_FLOATS = FloatMode([torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv])
CUDA_FLOATS = FloatMode([torch.backends.cuda.matmul])


@cache
def _openmp() -> list[Any]:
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
