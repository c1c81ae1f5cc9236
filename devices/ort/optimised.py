"""The graph after the runtime's optimiser, which any number of sessions can load at once and share.

A session that optimises for itself keeps its own copy of each weight that it folds or lays out anew.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import Message

from hetero_async.plugin import INLINE_BYTES, Array, Names, delays_fork, dtype_from_code, is_plain, yield_to_fork

from .binding import CPU, ort
from .family import Family
from .sessions import Graph, Recipe

_in_use: weakref.WeakValueDictionary[Hashable, Graph] = weakref.WeakValueDictionary()
_sources: weakref.WeakKeyDictionary[Graph, Graph] = weakref.WeakKeyDictionary()
"""Keeps the weights whose addresses are in a key of `_in_use` at those addresses."""


def optimised(source: Graph, recipe: Recipe, family: Family) -> Graph:
    """Programs of one graph get the same object, whatever their threads."""
    key = source.serialised, repr(recipe.config), *[array.ctypes.data for array in source.files.values()]
    if (graph := _in_use.get(key)) is None:
        graph = _optimise(source, recipe, family)
        _sources[graph] = source
    return _in_use.setdefault(key, graph)


@delays_fork  # it takes locks that belong to the whole process
def _optimise(source: Graph, recipe: Recipe, family: Family) -> Graph:
    yield_to_fork()
    originals = {(array.ctypes.data, array.nbytes): array for array in source.files.values()}
    taken: list[Array] = []

    def take(_: str, value: Any, __: Any) -> Any:
        """Weights that are unchanged are the originals. Its place in the list stands for a file's name."""
        if value.element_type() == onnx.TensorProto.STRING or value.tensor_size_in_bytes() <= INLINE_BYTES:
            return None
        address, size = value.data_ptr(), value.tensor_size_in_bytes()
        if (array := originals.get((address, size))) is None:
            array = family.holding(np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8))
        taken.append(array)
        return ort.OrtExternalInitializerInfo(str(len(taken) - 1), 0, size)

    config = {**recipe.config, "session.disable_prepacking": 1}
    if source.unsafe_optimisers:
        key = "optimization.disable_specified_optimizers"
        config[key] = ";".join(filter(None, [config.get(key), *sorted(source.unsafe_optimisers)]))
    options = Recipe(CPU, config=config).options(source)
    compiler = ort.ModelCompiler(
        options,
        source.serialised,
        graph_optimization_level=options.graph_optimization_level,
        get_initializer_location_func=take,
    )
    proto = onnx.load_model_from_string(compiler.compile_to_bytes())
    weights = _held_apart(proto, taken)
    _name_nodes(proto)
    return Graph.holding(proto, weights, is_optimised=True)


def _held_apart(proto: onnx.ModelProto, taken: list[Array]) -> dict[str, Array]:
    """Those that cannot be go back into the protobuf."""
    weights = {}
    outermost = list(proto.graph.initializer)
    identities = set(map(id, outermost))
    for tensor in external_tensors(proto):
        array = taken[int(next(entry.value for entry in tensor.external_data if entry.key == "location"))]
        if id(tensor) in identities and is_plain(dtype_from_code(tensor.data_type)):
            weights[tensor.name] = array
        else:
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            tensor.raw_data = array.tobytes()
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


def external_tensors(proto: onnx.ModelProto) -> list[onnx.TensorProto]:
    tensors = (part for part in _parts(proto) if isinstance(part, onnx.TensorProto))
    return [tensor for tensor in tensors if tensor.data_location or tensor.external_data]
