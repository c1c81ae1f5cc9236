"""An optimised graph as bytes. Its sections are the graph, an index of weights, and each of those weights."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import onnx

from hetero_async.plugin import Array, ModelError, copied_to_room, dtype_from_code, size_of

from .family import Family
from .optimised import external_tensors
from .sessions import Graph, Recipe

_CACHE_LINE = 64
_MOST_WHOLE_BYTES = 256 << 20


def exported(graph: Graph, source: Callable[[], Graph], recipe: Recipe) -> bytes:
    """With every weight, a session can open before the model is decoded, and a blob still stores each only once.

    For a heavy model that gains little and costs a copy of them all, so its own weights are left out.
    """
    weights = graph.parsed()[1]
    if not (is_whole := size_of(weights.values()) <= _MOST_WHOLE_BYTES):
        own = {name: array.ctypes.data for name, array in source().parsed()[1].items()}
        weights = {name: array for name, array in weights.items() if array.ctypes.data != own.get(name)}
    index = {"weights": list(weights), "threads": recipe.threads if is_whole and not recipe.config else None}
    contents = (array.reshape(-1).view(np.uint8).data for array in weights.values())
    pieces: list[Any] = []
    for section in (graph.serialised, json.dumps(index).encode(), *contents):
        pieces += [len(section).to_bytes(_CACHE_LINE, "little"), section, bytes(-len(section) % _CACHE_LINE)]
    return b"".join(pieces)


def threads_of(form: bytes) -> int | None:
    """The exporter's, if a session with no other settings can be made from the form alone."""
    with suppress(LookupError, ValueError, TypeError, RecursionError):
        _, index = islice(_sections(np.frombuffer(form, np.uint8)), 2)
        if type(threads := _index(index)["threads"]) is int and threads > 0:
            return threads
    return None


def restored(form: bytes, source: Callable[[], Graph] | None, family: Family) -> Graph:
    """The inverse of `exported`. The form is data: whatever it says, the graph names no file but our own."""
    whole = np.frombuffer(form, np.uint8)
    serialised, index, *contents = _sections(copied_to_room(whole) if whole.ctypes.data % _CACHE_LINE else whole)
    proto = onnx.load_model_from_string(serialised.tobytes())
    at_hand = dict(zip(_index(index)["weights"], contents, strict=True))
    held = [tensor for tensor in proto.graph.initializer if tensor.external_data]
    if len(held) != len(external_tensors(proto)):
        raise ModelError("an optimised graph refers to a file")
    if source and any(tensor.name not in at_hand for tensor in held):
        at_hand = source().parsed()[1] | at_hand
    weights = {tensor.name: at_hand[tensor.name] for tensor in held}
    for tensor in held:
        if weights[tensor.name].nbytes != math.prod(tensor.dims) * dtype_from_code(tensor.data_type).itemsize:
            raise ModelError(f"the weight {tensor.name!r} of an optimised graph is of the wrong size")
    for data in contents:
        family.add(data)
    return Graph.holding(proto, weights, is_optimised=True)


def _index(section: Array) -> Any:
    index = json.loads(section.tobytes())
    return {"weights": index} if isinstance(index, list) else index  # older forms have only the names


def _sections(rest: Array) -> Iterator[Array]:
    while len(rest):
        length, rest = int.from_bytes(rest[:_CACHE_LINE].tobytes(), "little"), rest[_CACHE_LINE:]
        yield rest[:length]
        rest = rest[length + -length % _CACHE_LINE :]
