"""Sessions that hold one packed copy of each matrix among them, whatever their graphs and threads."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hetero_async.plugin import (
    Array,
    delays_fork,
    dtype_code,
    dtype_from_code,
    never_free_in_children,
    yield_to_fork,
)

from .binding import FATAL_ONLY
from .private import Api, Handle, loaded
from .sessions import SHRINK_ARENA, Graph, Recipe

_code_of, _dtype_of = lru_cache(dtype_code), lru_cache(dtype_from_code)
_ANY_BYTES = ctypes.c_char * (sys.maxsize >> 1)
"""One type for all sizes, since ctypes takes long to make each."""


class PackedWeights:
    """The runtime finds them by their contents. Each stays for as long as this does."""

    @delays_fork
    def __init__(self) -> None:
        yield_to_fork()
        if (library := loaded()) is None:
            raise OSError("this build of ONNX Runtime has no C library")
        self.api, self.environment, self.memory = library
        self.container = self.api.new("PrepackedWeightsContainer", self.api.CreatePrepackedWeightsContainer)


class SharingSession:
    """For an optimised graph whose inputs and outputs are tensors of numbers.

    With `in_place`, so many of the last outputs are written over as many of the last inputs, and are not returned.
    Then it is for one thread at a time.
    """

    @delays_fork  # making a session takes locks that belong to the whole process
    def __init__(self, graph: Graph, recipe: Recipe, packed: PackedWeights, in_place: int = 0) -> None:
        yield_to_fork()
        never_free_in_children(self)
        api = self._api = packed.api
        self._graph, self._packed = graph, packed
        self._input_names, self._output_names = _texts(graph.inputs), _texts(graph.outputs)
        self._own_inputs = graph.inputs[: len(graph.inputs) - in_place]
        self._returned = len(graph.outputs) - in_place
        self._bound: dict[str, tuple[Array | None, Any]] = dict.fromkeys(
            graph.inputs[len(self._own_inputs) :], (None, None)
        )
        options = _options(api, graph, recipe)
        # Only weights that are given by name are shared. Nothing is optimised here, so no name changes its meaning.
        self._weights = {
            name: self._value(graph.files[matrix.file].reshape(-1).view(matrix.dtype).reshape(matrix.shape))
            for name, matrix in graph.matrices.items()
        }
        for name, value in self._weights.items():
            api.AddInitializer(options, name.encode(), value)
        create, model = api.CreateSessionFromArrayWithPrepackedWeightsContainer, graph.serialised
        self._session = api.new("Session", create, packed.environment, model, len(model), options, packed.container)

    def new_options(self) -> tuple[Handle, Callable[[], None]]:
        """For runs, and what ends those."""
        options = self._api.new("RunOptions", self._api.CreateRunOptions)
        self._api.RunOptionsSetRunLogSeverityLevel(options, FATAL_ONLY)
        return options, partial(self._api.RunOptionsSetTerminate, options)

    def trim(self) -> None:
        options, terminate = self.new_options()
        self._api.AddRunConfigEntry(options, *[text.encode() for text in SHRINK_ARENA])
        terminate()
        with suppress(RuntimeError):
            self._run(options, (c_void_p * 0)(), (c_void_p * len(self._output_names))())

    def _run(self, options: Handle, inputs: Any, outputs: Any) -> None:
        given, wanted = (self._input_names, inputs, len(inputs)), (self._output_names, len(outputs), outputs)
        self._api.Run(self._session, options, *given, *wanted)

    def run(self, _: Sequence[str], feed: Mapping[str, Array], options: Handle) -> list[Array]:
        """Like a Python session's, but the outputs are copies."""
        arrays = [_plain(feed[name]) for name in self._own_inputs]
        own, bound = list(map(self._value, arrays)), self._bind(feed)
        inputs = (c_void_p * len(self._input_names))(*[value.value for value in own], *bound)
        outputs = (c_void_p * len(self._output_names))(*[None] * self._returned, *bound)
        try:
            self._run(options, inputs, outputs)
            return list(map(self._array, outputs[: self._returned]))
        finally:
            for output in outputs[: self._returned]:
                self._api.releases["Value"](output)

    def _bind(self, feed: Mapping[str, Array]) -> list[int]:
        for name, (array, _) in self._bound.items():
            if array is not feed[name]:
                self._bound[name] = feed[name], self._value(feed[name])
        return [value.value for _, value in self._bound.values()]

    def _value(self, array: Array) -> Handle:
        """It reads the array in place, and does not keep it alive."""
        shape, create = (c_int64 * array.ndim)(*array.shape), self._api.CreateTensorWithDataAsOrtValue
        data = array.ctypes.data, array.nbytes
        return self._api.new("Value", create, self._packed.memory, *data, shape, array.ndim, _code_of(array.dtype))

    def _array(self, value: int | None) -> Array:
        api, code, rank, data = self._api, c_int(), c_size_t(), c_void_p()
        info = api.new("TensorTypeAndShapeInfo", api.GetTensorTypeAndShape, value)
        api.GetTensorElementType(info, byref(code))
        api.GetDimensionsCount(info, byref(rank))
        api.GetDimensions(info, shape := (c_int64 * rank.value)(), rank)
        api.GetTensorMutableData(value, byref(data))
        dtype, sizes = _dtype_of(code.value), shape[:]
        if data.value is None or 0 in sizes:
            return np.empty(sizes, dtype)
        contents: Any = _ANY_BYTES.from_address(data.value)
        return np.ndarray(sizes, dtype, contents).copy()


def _options(api: Api, graph: Graph, recipe: Recipe) -> Handle:
    options = api.new("SessionOptions", api.CreateSessionOptions)
    api.SetIntraOpNumThreads(options, recipe.threads)
    api.SetSessionLogSeverityLevel(options, FATAL_ONLY)
    api.SetSessionGraphOptimizationLevel(options, 0)
    api.DisableMemPattern(options)
    for key, value in recipe.entries().items():
        api.AddSessionConfigEntry(options, key.encode(), value.encode())
    arrays, count = graph.files.values(), len(graph.files)
    places = (c_void_p * count)(*[array.ctypes.data for array in arrays])
    sizes = (c_size_t * count)(*[array.nbytes for array in arrays])
    api.AddExternalInitializersFromFilesInMemory(options, _texts(graph.files), places, sizes, count)
    return options


def _texts(texts: Iterable[str]) -> Any:
    encoded = [text.encode() for text in texts]
    return (c_char_p * len(encoded))(*encoded)


def _plain(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else np.array(array, order="C")
