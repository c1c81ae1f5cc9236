"""Running `Attend` as GroupQueryAttention, which has a row for each slot of the caches.

So a run's positions are dealt out to their slots before it, and collected after it.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...graph.build.nodes import constant, main_opset, make
from ...graph.infer.nodes import infer_node
from ...graph.model import Model
from ...graph.node import Node, Parameter, Result, Value
from ...graph.sizes.rules.vendor import MICROSOFT
from ...graph.types import Array, TensorType
from .replacing import ATTEND, OPERANDS

_NEW_LENGTHS = 16  # the position of `query_seqlens`


class CacheType(NamedTuple):
    """A variable is [1, heads, positions, width] or, with one head, perhaps [1, positions, width]."""

    heads: int
    width: int
    rank: int


def run_inputs(slots: Sequence[int], cached: Sequence[int], new: Sequence[int]) -> list[Array]:
    """For calls that have these slots, counted from the first that the run is given, and so many positions.

    They are: which position of the run each place of each slot gets, the other way round, each slot's last
    position, the most that any slot has, and how many are new in each. A slot with none is left alone.
    """
    dealt, collected, counts = _places(tuple(slots), tuple(new))
    last = [0] * len(counts)
    for slot, before, count in zip(slots, cached, new, strict=True):
        last[slot] = before + count - 1
    return [dealt, collected, np.array(last, np.int32), np.array(max(last) + 1, np.int32), counts]


@lru_cache(maxsize=4)  # from one step to the next, these mostly stay the same
def _places(slots: tuple[int, ...], new: tuple[int, ...]) -> tuple[Array, Array, Array]:
    counts = np.zeros(max(slots) + 1, np.int32)
    counts[list(slots)] = new
    collected = np.array([(slot, place) for slot, count in zip(slots, new, strict=True) for place in range(count)])
    dealt = np.zeros((len(counts), max(new), 2), np.int64)
    dealt[*collected.T, 1] = np.arange(len(collected))
    return dealt, collected[None], counts


def on_slots(model: Model, caches: Sequence[CacheType], is_one_position: bool) -> Model:
    """A model that takes one position in each call has its positions along axis 0 when packed, not axis 1."""
    op = partial(make, opset=main_opset(model))
    shapes = (None, None, 2), (1, None, 2), (None,), (), (None,)
    run = [Parameter(TensorType(np.int64 if len(each) == 3 else np.int32, each)).outputs[0] for each in shapes]
    dealt, collected, last, most, new = run
    pasts = [Parameter(TensorType(np.float32, (None, heads, None, width))).outputs[0] for heads, width, _ in caches]
    presents: dict[int, Value] = {}

    def turned(value: Value) -> Value:
        return op("Transpose", value, perm=(1, 0, 2)) if is_one_position else value

    def side_by_side(*values: Value) -> Value:
        return op("Concat", *values, axis=2) if len(values) > 1 else values[0]

    def attend(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if node.qualified_type != ATTEND:
            return None
        attributes, parts = dict(node.attributes), [turned(each) for each in inputs[:OPERANDS] if each]
        (keys, values), width = attributes.pop("caches"), attributes.pop("head_size")
        if len(parts) == OPERANDS:  # each position of the run has its own row of the tables
            tables = [op("Reshape", each, constant([-1, width // 2])) for each in parts[3:]]
            heads = {"num_heads": attributes["num_heads"] + attributes["kv_num_heads"]}
            rotation = _vendor("RotaryEmbedding", [side_by_side(*parts[:2]), constant([0]), *tables], heads)
            parts = [rotation.outputs[0], parts[2]]
        rows = op("GatherND", side_by_side(*parts), dealt)
        operands = [rows, None, None, pasts[keys], pasts[values], last, most, *inputs[OPERANDS:]]
        operands = [*operands, *[None] * _NEW_LENGTHS][:_NEW_LENGTHS]
        mixed, presents[keys], presents[values] = _vendor(
            "GroupQueryAttention", [*operands, new], attributes, 3
        ).outputs
        return [turned(op("GatherND", mixed, collected))]

    whole = model.rewritten(attend)
    whole.add_parameters([*run, *pasts])
    whole.add_results([Result(presents[number], f"cache {number}") for number in range(len(caches))])
    return whole


def _vendor(op_type: str, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int = 1) -> Node:
    node = Node(op_type, inputs, attributes, outputs=outputs, domain=MICROSOFT, opset=1)
    infer_node(node, strict=False)
    return node
