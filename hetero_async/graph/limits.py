"""How much a file may declare. All are far above real models, and keep a damaged one from taking the machine."""

import math
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from ..errors import ModelError

MAX_NODES = 2_000_000
"""In all bodies together, once local functions are inlined."""
MAX_NESTING = 16
"""Of bodies within bodies."""
MAX_RANK = 64
"""NumPy's own limit."""
MAX_ELEMENTS = 1 << 40
"""Of one tensor whose shape a file states."""
MAX_DENSIFIED_BYTES = 4 << 30
"""Of all sparse tensors together, once they are made dense."""
MAX_OVERLAP = 4
"""How many times over the tensors may cover a file of external data, exact repeats aside."""


def check_dims(dims: Sequence[int], name: str) -> None:
    if len(dims) > MAX_RANK:
        raise ModelError(f"tensor {name!r} has {len(dims)} dimensions, beyond the limit of {MAX_RANK}")
    if min(dims, default=0) < 0:
        raise ModelError(f"tensor {name!r} has a negative dimension: {list(dims)}")
    if math.prod(filter(None, dims)) > MAX_ELEMENTS:
        raise ModelError(
            f"tensor {name!r} is declared as {list(dims)}, beyond the limit of {MAX_ELEMENTS:,} elements"
        )


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise ModelError(f"the model has {count:,} nodes or more, beyond the limit of {MAX_NODES:,}")


def check_inlined_size(proto: onnx.ModelProto) -> None:
    """Functions that each call the next twice make a small file grow exponentially."""
    calls: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        (function.domain, function.name, function.overload): _operators(function.node)
        for function in proto.functions
    }
    sizes: dict[tuple[str, ...], int] = {}
    try:
        for key in TopologicalSorter(calls).static_order():
            sizes[key] = min(MAX_NODES + 1, 1 + sum(sizes[callee] for callee in calls.get(key, ())))
    except CycleError as error:
        raise ModelError(f"local function {error.args[1][0][1]!r} calls itself") from None
    check_node_count(sum(sizes.get(key, 1) for key in _operators(proto.graph.node)))


def _operators(nodes: Iterable[onnx.NodeProto]) -> list[tuple[str, ...]]:
    found = list(nodes)
    for node in found:
        found += (inner for attribute in node.attribute for inner in attribute.g.node)
    return [(node.domain, node.op_type, node.overload) for node in found]
