"""Caches in a provider's own memory, where they stay between steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import onnx.parser

from hetero_async.plugin import Array, Buffer

from .binding import ort
from .sessions import Graph, Provider, Recipe

MEMORIES = {"CUDAExecutionProvider": "cuda"}
"""The providers whose tensors are plain addresses, and the runtime's name for where those lie."""

_COPY = '<ir_version: 10, opset_import: ["": 13]> copy (float[n] x) => (float[n] y) { y = Identity (x) }'
_FLOAT_BYTES = 4


class View(NamedTuple):
    """Contiguous float32 numbers on the host or a device."""

    memory: str
    device_id: int
    shape: tuple[int, ...]
    address: int
    owner: object

    @classmethod
    def of(cls, tensor: Array | View) -> View:
        return tensor if isinstance(tensor, View) else cls("cpu", 0, tensor.shape, tensor.ctypes.data, tensor)

    @property
    def place(self) -> tuple[Any, ...]:
        """As a binding takes it."""
        return self.memory, self.device_id, np.float32, self.shape, self.address


class Memory:
    """One device's. The runtime copies only whole tensors, so parts are bound to a session that does nothing."""

    def __init__(self, provider: Provider) -> None:
        self._where = MEMORIES[provider.name], provider.device_id
        recipe = Recipe(provider.name, provider_options=dict(provider.options))
        self._session = recipe.open(Graph.holding(onnx.parser.parse_model(_COPY), {}), optimise=False)

    def allocate(self, shape: tuple[int, ...]) -> View:
        try:
            value = ort.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, *self._where)
        except Exception as error:  # which the self-check would hold against the model
            raise MemoryError(f"no room for caches of shape {shape}: {error}") from error
        return View(*self._where, shape, value.data_ptr(), value)

    def copy(self, sources: Iterable[View], targets: Iterable[View]) -> None:
        binding = self._session.io_binding()
        for source, target in zip(sources, targets, strict=True):
            if math.prod(source.shape):
                binding.bind_input("x", *source.place)
                binding.bind_output("y", *target.place)
                self._session.run_with_iobinding(binding)


class DeviceBuffer(Buffer):
    def __init__(self, memory: Memory, shape: tuple[int, int, int, int]) -> None:
        self._memory, self._whole = memory, memory.allocate(shape)

    def view(self, slots: range) -> View:
        rest = self._whole.shape[1:]
        return self._part(slots.start * math.prod(rest), (len(slots), *rest))

    def read(self, slot: int, length: int) -> Array:
        _, heads, _, width = self._whole.shape
        array = np.empty((heads, length, width), np.float32)
        self._memory.copy(self._heads(slot, length), [View.of(head.reshape(-1)) for head in array])
        return array

    def write(self, slot: int, array: Array) -> None:
        heads = [View.of(np.require(head, np.float32, ["C", "A"]).reshape(-1)) for head in array]
        self._memory.copy(heads, self._heads(slot, array.shape[1]))

    def copy_from(self, smaller: Self, slot: int, length: int) -> None:
        self._memory.copy(smaller._heads(slot, length), self._heads(slot, length))

    def _heads(self, slot: int, length: int) -> Iterator[View]:
        _, heads, capacity, width = self._whole.shape
        return (self._part((slot * heads + head) * capacity * width, (length * width,)) for head in range(heads))

    def _part(self, start: int, shape: tuple[int, ...]) -> View:
        return self._whole._replace(shape=shape, address=self._whole.address + start * _FLOAT_BYTES)
