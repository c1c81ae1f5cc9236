"""An optimised graph as bytes. Its sections are the graph, the names of its weights, and each of those weights."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx

from hetero_async.errors import ModelError
from hetero_async.graph.protos import dtype_from_code
from hetero_async.graph.types import Array
from hetero_async.memory import copied_to_room

from .family import Family
from .optimised import external_tensors
from .sessions import Graph

_CACHE_LINE = 64


def exported(graph: Graph) -> bytes:
    """It has every weight, so restoring needs no model. A blob stores those that are the model's own only once."""
    weights = graph.parsed()[1]
    contents = (array.reshape(-1).view(np.uint8).data for array in weights.values())
    pieces: list[Any] = []
    for section in (graph.serialised, json.dumps(list(weights)).encode(), *contents):
        pieces += [len(section).to_bytes(_CACHE_LINE, "little"), section, bytes(-len(section) % _CACHE_LINE)]
    return b"".join(pieces)


def restored(form: bytes, source: Callable[[], Graph], family: Family) -> Graph:
    """The inverse of `exported`. The form is data: whatever it says, the graph names no file but our own."""
    serialised, names, *contents = _sections(form)
    proto = onnx.load_model_from_string(serialised.tobytes())
    at_hand = dict(zip(json.loads(names.tobytes()), contents, strict=True))
    held = [tensor for tensor in proto.graph.initializer if tensor.external_data]
    if len(held) != len(external_tensors(proto)):
        raise ModelError("an optimised graph refers to a file")
    if any(tensor.name not in at_hand for tensor in held):  # older forms leave out the model's own weights
        at_hand = source().parsed()[1] | at_hand
    weights = {tensor.name: at_hand[tensor.name] for tensor in held}
    for tensor in held:
        if weights[tensor.name].nbytes != math.prod(tensor.dims) * dtype_from_code(tensor.data_type).itemsize:
            raise ModelError(f"the weight {tensor.name!r} of an optimised graph is of the wrong size")
    for data in contents:
        family.add(data)
    return Graph.holding(proto, weights, is_optimised=True)


def _sections(form: bytes) -> Iterator[Array]:
    """Views of the form, if it lies aligned."""
    rest = np.frombuffer(form, np.uint8)
    if rest.ctypes.data % _CACHE_LINE:
        rest = copied_to_room(rest)
    while len(rest):
        length, rest = int.from_bytes(rest[:_CACHE_LINE].tobytes(), "little"), rest[_CACHE_LINE:]
        yield rest[:length]
        rest = rest[length + -length % _CACHE_LINE :]
