"""The memory in which streams' caches grow in place. Each stream has one slot, the same in every variable."""

from __future__ import annotations

import heapq
import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..device import Buffer, Device
from ..graph.types import Array
from ..planning.caching import CacheType
from ..threads import memory_budget

# Slots and capacities. To grow is to copy, which stalls every stream, so the first is taken if it could be filled.
_AMPLE, _SPARING = (64, 4096), (16, 2048)  # a position is a multiple of 32 bytes, so a slot is whole pages
_ON_A_DEVICE = 2, 256  # its buffers take all their memory at once


class Slot:
    """It is free again once nothing holds it: neither its stream, nor a run that may still write to it."""

    __slots__ = ("__weakref__", "number", "slots")

    def __init__(self, slots: Slots, number: int) -> None:
        self.slots, self.number = slots, number


class Cached(NamedTuple):
    """A stream's state. A step only writes past `length`, so the state before it stays valid if it fails."""

    slot: Slot | None = None
    length: int = 0


class _HostBuffer(Buffer):
    """Far larger than what is in use. The system gives a page memory only once it is written."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        try:
            self._memory = mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY)
        except OSError as error:  # which the self-check would hold against the model
            raise MemoryError(f"no room for caches of shape {shape}: {error}") from error
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            with suppress(OSError):  # a kernel that has no huge pages
                self._memory.madvise(mmap.MADV_NOHUGEPAGE)
        self._array = np.frombuffer(self._memory, np.float32).reshape(shape)

    def view(self, slots: range) -> Array:
        return self._array[slots.start : slots.stop]

    def read(self, slot: int, length: int) -> Array:
        return self._array[slot, :, :length].copy()

    def write(self, slot: int, array: Array) -> None:
        self._array[slot, :, : array.shape[-2]] = array

    def release(self, slot: int) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):
            self._memory.madvise(mmap.MADV_DONTNEED, slot * self._array[0].nbytes, self._array[0].nbytes)


class Slots:
    """One thread at a time may take, write or grow slots. Any may read or drop one."""

    def __init__(self, types: Sequence[CacheType], device: Device) -> None:
        self._types, self._device = types, device
        self._count = self._capacity = 0
        self._buffers: list[Buffer] = []
        self._free: list[int] = []
        self._dropped: deque[int] = deque()
        """Finalisers run anywhere, so they do not touch the heap."""
        self._written: dict[int, int] = {}
        self._views: tuple[range, list[Any]] = range(0), []

    def take(self) -> Slot:
        """The lowest that is free, so that a run's slots lie close together."""
        while self._dropped:
            heapq.heappush(self._free, self._dropped.popleft())
        if not self._free:
            before = self._count
            self._resize(*((2 * before, self._capacity) if before else self._first_size()))
            self._free = list(range(before, self._count))
        slot = Slot(self, heapq.heappop(self._free))
        weakref.finalize(slot, self._drop, slot.number).atexit = False
        for buffer in self._buffers:
            buffer.clear(slot.number, 0)
        return slot

    def discard_beyond(self, number: int, length: int) -> None:
        for buffer in self._buffers if self._written.get(number, 0) > length else ():
            buffer.clear(number, length)

    def _first_size(self) -> tuple[int, int]:
        if self._device.new_buffer((1, 1, 1, 1)):
            return _ON_A_DEVICE
        position_bytes = sum(4 * heads * width for heads, width, _ in self._types)
        return _AMPLE if math.prod(_AMPLE) * position_bytes <= memory_budget() else _SPARING

    def _drop(self, number: int) -> None:
        self._written.pop(number, None)
        for buffer in self._buffers:
            buffer.release(number)
        self._dropped.append(number)

    def make_room(self, ends: dict[int, int], capacity: int) -> None:
        """`ends` says how far each of some slots is about to be written."""
        if capacity > self._capacity:
            self._resize(self._count, 1 << capacity.bit_length())
        self._written |= ends

    def _resize(self, count: int, capacity: int) -> None:
        """All are made before any is replaced, since that may fail. Each old one goes once it is copied."""
        shapes = [(count, heads, capacity, width) for heads, width, _ in self._types]
        buffers = [self._device.new_buffer(shape) or _HostBuffer(shape) for shape in shapes]
        self._views = range(0), []
        for index, buffer in enumerate(buffers):
            for number, end in self._written.copy().items():
                buffer.copy_from(self._buffers[index], number, end)
            self._buffers[index : index + 1] = [buffer]
        self._count, self._capacity = count, capacity

    def views(self, numbers: range) -> list[Any]:
        """The same objects as last time for the same slots, so that a runtime need not bind them again."""
        if numbers != self._views[0]:
            self._views = numbers, [each.view(numbers) for each in self._buffers]
        return self._views[1]

    def read(self, cached: Cached, index: int) -> Array:
        """A copy of one variable."""
        heads, width, rank = self._types[index]
        shape = (1, heads, cached.length, width) if rank == 4 else (1, cached.length, width)
        if cached.slot is None:
            return np.empty(shape, np.float32)
        return self._buffers[index].read(cached.slot.number, cached.length).reshape(shape)

    def holding(self, arrays: Sequence[Array]) -> Cached:
        slot, length = self.take(), arrays[0].shape[-2]
        self.make_room({slot.number: length}, length)
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer.write(slot.number, array.reshape(-1, *array.shape[-2:]))
        return Cached(slot, length)
