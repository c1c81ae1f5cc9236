"""The graph after the runtime's optimiser, which any number of sessions can load at once and share.

A session that optimises for itself keeps its own copy of each weight that it folds or lays out anew.
"""

from __future__ import annotations

import json
import math
import tempfile
import weakref
from collections.abc import Hashable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from attrs import evolve
from google.protobuf.message import Message

from hetero_async.errors import ModelError
from hetero_async.graph.model import Model
from hetero_async.graph.names import Names
from hetero_async.graph.protos import dtype_from_code
from hetero_async.graph.types import Array

from .sessions import Graph, Recipe

_WORTH_SHARING_BYTES = 4 << 20
_SMALLEST_FILE = 4096
_CACHE_LINE = 64

_in_use: weakref.WeakValueDictionary[Hashable, Graph] = weakref.WeakValueDictionary()
_sources: weakref.WeakKeyDictionary[Graph, Graph] = weakref.WeakKeyDictionary()
"""Keeps the weights whose addresses are in a key of `_in_use` at those addresses."""


def is_worth_sharing(model: Model) -> bool:
    """Whether float convolutions, whose weights the optimiser lays out anew, hold a good part of the weights.

    Those of matrix products are packed by each session, whatever it loads.
    """
    filters = [node.inputs[1] for node in model.get_ordered_ops() if node.op_type == "Conv"]
    laid_out = sum(
        math.prod(value.get_shape()) * 4
        for value in filter(None, filters)
        if value.dtype == np.float32 and value.type.is_static and value.node.op_type != "DequantizeLinear"
    )
    return laid_out >= _WORTH_SHARING_BYTES and 4 * laid_out >= model.get_graph_size()


def optimised(source: Graph, recipe: Recipe) -> Graph:
    """Programs of one graph get the same object, whatever their threads."""
    return _in_use.get(_key(source, recipe)) or _remember(_optimise(source, recipe), source, recipe)


def _key(source: Graph, recipe: Recipe) -> Hashable:
    return source.serialised, repr(recipe.config), *[array.ctypes.data for array in source.files.values()]


def _remember(graph: Graph, source: Graph, recipe: Recipe) -> Graph:
    _sources[graph] = source
    return _in_use.setdefault(_key(source, recipe), graph)


def _optimise(source: Graph, recipe: Recipe) -> Graph:
    config = {
        **recipe.config,
        "session.disable_prepacking": 1,
        "session.optimized_model_external_initializers_file_name": "weights",
        "session.optimized_model_external_initializers_min_size_in_bytes": _SMALLEST_FILE,
    }
    with tempfile.TemporaryDirectory(prefix="hetero-async-") as folder:
        graph_path, weights_path = Path(folder, "graph.onnx"), Path(folder, "weights")
        evolve(recipe, threads=1, config=config).open(source, optimized_model_filepath=str(graph_path))
        proto = onnx.load_model_from_string(graph_path.read_bytes())
        weights_path.touch()
        with weights_path.open("rb") as file:
            weights = _take_weights(proto, file, source.parsed()[1])
    _name_nodes(proto)
    return evolve(Graph.holding(proto, weights, is_optimised=True), has_loops=source.has_loops)


def _take_weights(proto: onnx.ModelProto, file: BufferedReader, originals: dict[str, Array]) -> dict[str, Array]:
    """Those that are unchanged are the originals. Those that cannot be held apart go back into the protobuf."""
    weights = {}
    outermost = list(proto.graph.initializer)
    identities = set(map(id, outermost))
    for tensor in _external_tensors(proto):
        where = {entry.key: entry.value for entry in tensor.external_data}
        file.seek(int(where.get("offset", 0)))
        data = _aligned(int(where["length"]))
        if file.readinto(data.data) != len(data):
            raise OSError("the weights of the optimised graph were not written whole")
        dtype = dtype_from_code(tensor.data_type)
        if id(tensor) in identities and dtype.isbuiltin == 1:
            original = originals.get(tensor.name, data[:0])
            weights[tensor.name] = original if np.array_equal(original.reshape(-1).view(np.uint8), data) else data
        else:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = data.tobytes()
    return weights


def _name_nodes(proto: onnx.ModelProto) -> None:
    """A profile knows nodes by name alone, those in bodies too."""
    names = Names()
    nested = (part for node in proto.graph.node for part in _parts(node) if isinstance(part, onnx.NodeProto))
    for node in (*proto.graph.node, *nested):
        node.name = names.claim(node.name or node.op_type)


def _parts(message: Message) -> Iterator[Message]:
    for field, content in message.ListFields():
        if field.message_type:
            for part in [content] if isinstance(content, Message) else content:
                yield part
                if not isinstance(part, onnx.TensorProto | onnx.ValueInfoProto):
                    yield from _parts(part)


def _external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = (part for part in _parts(proto) if isinstance(part, onnx.TensorProto))
    return [tensor for tensor in tensors if tensor.data_location or tensor.external_data]


def _aligned(length: int) -> Array:
    """Kernels read a weight fastest from the start of a cache line."""
    room = np.empty(length + _CACHE_LINE, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE :][:length]


def exported(graph: Graph) -> bytes:
    """Sections: the graph, the names of the weights that the optimiser changed, and each of those weights."""
    originals = {array.ctypes.data for array in _sources[graph].files.values()}
    changed = {name: array for name, array in graph.parsed()[1].items() if array.ctypes.data not in originals}
    pieces: list[Any] = []
    for section in (
        graph.serialised,
        json.dumps(list(changed)).encode(),
        *(each.data for each in changed.values()),
    ):
        pieces += [len(section).to_bytes(_CACHE_LINE, "little"), section, bytes(-len(section) % _CACHE_LINE)]
    return b"".join(pieces)


def _sections(form: bytes) -> Iterator[Array]:
    """Views of the form, if it lies aligned."""
    rest = np.frombuffer(form, np.uint8)
    if rest.ctypes.data % _CACHE_LINE:
        rest, given = _aligned(len(rest)), rest
        rest[:] = given
    while len(rest):
        length, rest = int.from_bytes(rest[:_CACHE_LINE].tobytes(), "little"), rest[_CACHE_LINE:]
        yield rest[:length]
        rest = rest[length + -length % _CACHE_LINE :]


def restored(form: bytes, source: Graph, recipe: Recipe) -> Graph:
    """The inverse of `exported`. The form is data: whatever it says, the graph names no file but our own."""
    if graph := _in_use.get(_key(source, recipe)):
        return graph
    serialised, names, *changed = _sections(form)
    proto = onnx.load_model_from_string(serialised.tobytes())
    at_hand = source.parsed()[1] | dict(zip(json.loads(names.tobytes()), changed, strict=True))
    held = [tensor for tensor in proto.graph.initializer if tensor.external_data]
    if len(held) != len(_external_tensors(proto)):
        raise ModelError("an optimised graph refers to a file")
    weights = {tensor.name: at_hand[tensor.name] for tensor in held}
    for tensor in held:
        if weights[tensor.name].nbytes != math.prod(tensor.dims) * dtype_from_code(tensor.data_type).itemsize:
            raise ModelError(f"the weight {tensor.name!r} of an optimised graph is of the wrong size")
    return _remember(Graph.holding(proto, weights, is_optimised=True), source, recipe)
