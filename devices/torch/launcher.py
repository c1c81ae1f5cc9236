"""How one runner's tensors reach the device and come back, and how it repeats a tape there."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen

from hetero_async.plugin import Array, Cancel

from ..kernels.namespace import Tensor
from .process import CPU_FLOATS, limited_threads
from .tape import Tape
from .tensors import as_array, as_tensor

Fetch: TypeAlias = Callable[[], Any]
"""Gives an output, once `Launcher.finish` has returned."""


@frozen
class Replay:
    run: Callable[[Sequence[Any], Cancel], list[Any]]
    """Its outputs hold until the launcher's next replay."""
    held_bytes: int


class Launcher:
    """This one computes on the host, where every call has finished when it returns."""

    def __init__(self, device: Any, threads: int, precision: str) -> None:
        self.device = device
        self._threads = threads

    @contextmanager
    def working(self, *, captures: bool = False) -> Iterator[None]:
        """Around all that a call asks of the device. One that `captures` has the device to itself."""
        with limited_threads(self._threads), CPU_FLOATS.held("ieee"):
            yield

    def upload(self, value: Any) -> Tensor:
        return as_tensor(value)

    def captured(self, tape: Tape, inputs: Sequence[Any]) -> Replay | None:
        """The tape as one launch, if the device has such a thing and can make one of these calls."""
        return None

    def download(self, tensor: Tensor) -> Fetch:
        return lambda: own_array(tensor)

    def keep(self, tensor: Tensor) -> Fetch:
        """For an output that only this device reads."""
        return self.download(tensor)

    def wait(self) -> None:
        """Until all that was asked of the device is done."""

    def finish(self) -> None:
        """The same, outside `working`."""

    def release_memory(self) -> None:
        """After the device has run out."""


def own_array(tensor: Tensor) -> Array:
    """A copy of a tensor on the host, which may itself be a view of an input or a weight."""
    return np.array(as_array(tensor), order="C")
