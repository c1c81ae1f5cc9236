"""A model in a form that Ray can carry: a flat list of nodes, since pickling the graph would recurse along it."""

import json
import threading
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
import ray
from attrs import frozen

from hetero_async.plugin import Array, Function, Model
from hetero_async.plugin.proxies import GraphDecoder, GraphEncoder

_LIGHT_BYTES = 100 << 10
"""Ray keeps no smaller result in its store either."""


class Weight:
    """An array that is one object in Ray's store, however many programs read it.

    An actor finds it at the same address for each of them, and by that the runtimes know what they can share.
    """

    def __init__(self, array: Array) -> None:
        self._source: Array | None = array  # so that no other array gets its address
        self._dtype, self._shape = array.dtype, array.shape
        # Only contiguous arrays of NumPy's own types are read in place. Each reader would get a copy of any other.
        self._bytes = ray.put(np.ascontiguousarray(array).reshape(-1).view(np.uint8))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_source": None}

    def read(self) -> Array:
        data: Array = ray.get(self._bytes)
        return data.view(self._dtype).reshape(self._shape)


class Weights:
    """Those that one device has in the store. Each stays for as long as a shipment has it."""

    def __init__(self) -> None:
        self._stored: weakref.WeakValueDictionary[Hashable, Weight] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def store(self, array: Array) -> Array | Weight:
        if array.nbytes < _LIGHT_BYTES or array.dtype.hasobject:
            return array
        key = array.ctypes.data, array.dtype, array.shape, array.strides
        with self._lock:
            return self._stored.get(key) or self._stored.setdefault(key, Weight(array))


@frozen(eq=False)
class Shipment:
    graph: str
    loose: list[Any]
    """Weights, light arrays and Python functions."""

    def unpacked(self) -> Model:
        loose = [each.read() if isinstance(each, Weight) else each for each in self.loose]
        return _Unpacker(loose).model(json.loads(self.graph))


def packed(model: Model, weights: Weights, *, with_functions: bool) -> Shipment:
    """Functions that stay with the driver need not be picklable."""
    packer = _Packer(with_functions)
    graph = json.dumps(packer.model(model))
    return Shipment(graph, [weights.store(each) if isinstance(each, np.ndarray) else each for each in packer.loose])


class _Packer(GraphEncoder):
    def __init__(self, with_functions: bool) -> None:
        super().__init__(lambda array: (), {})
        self.loose: list[Any] = []
        self._with_functions = with_functions

    def encode(self, value: Any) -> Any:
        return self._set_aside(value) if isinstance(value, np.ndarray) else super().encode(value)

    def _function(self, node: Any) -> dict[str, Any]:
        return self._set_aside(node.function if self._with_functions else Function(callable))

    def _set_aside(self, value: Any) -> dict[str, Any]:
        self.loose.append(value)
        return {"loose": len(self.loose) - 1}


class _Unpacker(GraphDecoder):
    def __init__(self, loose: list[Any]) -> None:
        super().__init__((), {})
        self._loose = loose

    def _tagged(self, kind: str, content: Any) -> Any:
        return self._loose[content] if kind == "loose" else super()._tagged(kind, content)
