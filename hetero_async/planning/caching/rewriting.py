"""From a decoder with its state as inputs and outputs to one that runs many streams on caches in place."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from attrs import evolve, frozen

from ...graph.build import constant, make
from ...graph.editing import inline
from ...graph.inference import infer_node
from ...graph.model import Model
from ...graph.node import Node, Parameter, Result, Value
from ...graph.opsets import main_opset
from ...graph.sizes.expressions import Dim, atom_of, equal, less
from ...graph.stateless import StateSlot
from ...graph.traits import is_random
from ...graph.types import Array, TensorType, ValueType
from ..batching.facts import Refusal
from ..batching.search import in_known_operators
from ..packing.dividing import Division, divide
from ..packing.rewriting import Packing, packed
from ..packing.sizes import follow_sizes
from ..plan import Plan
from .attention import GROUPED, find_attention
from .replacing import ATTEND, replaced
from .tracing import Graph

_HEAD_SIZE_STEP = 8  # GroupQueryAttention takes only multiples
_STANDS_IN = "stands in for a cache"


class CacheType(NamedTuple):
    """A variable is [1, heads, positions, width] or, with one head, perhaps [1, positions, width]."""

    heads: int
    width: int
    rank: int


@frozen(eq=False)
class CachedModel:
    one_stream: Model
    """For the gate. It reads a call's own inputs, and an array of as many elements as are cached, and one."""
    packing: Packing
    """Of that model. Its last output says whether a call's mask was causal. If not, its results are void.

    Its own model reads five more inputs, which `run_inputs` makes, and then the caches, which it also gives back.
    """
    caches: Sequence[CacheType]
    length: int | tuple[int, int]
    """How many positions a call adds: a number, or the size of an input along an axis."""


def has_caches(states: Sequence[StateSlot]) -> bool:
    """Whether some variable has the shape of keys or values."""
    shapes = (each.type.shape or () for each in states if not each.initial.size)
    return any(len(shape) in (3, 4) and not isinstance(shape[-2], int) for shape in shapes)


def cached_model(plan: Plan) -> CachedModel:
    """Raises Refusal if the model's state is anything but the keys and values of causal attention."""
    caches = list(map(_cache_type, plan.states))
    model, pasts = _for_one_stream(plan, caches)
    outputs = len(model.results) - len(caches)
    graph = Graph.of(model, follow_sizes(model)[0])
    found = find_attention(graph, pasts, [result.source for result in model.results[outputs:]])
    lengths = [graph.dims(query)[-2] for each in found if (query := each.operands[0])]
    division = divide(replaced(model, graph, found, outputs))
    _check_division(division, len(found))
    conditions = [equal(length, lengths[0]) for length in lengths]
    packing = packed(division)
    # The gate lets an empty cache pass, so no other empty value may reach a kernel.
    filled = (less(0, division.facts[value].count) for node in division.rounds for value in node.outputs[:1])
    conditions = [each for each in dict.fromkeys([*packing.conditions, *conditions, *filled]) if each != 1]
    length = _source_of(lengths[0], found[0].node)
    packing = evolve(packing, model=_on_caches(packing.model, caches, length == 1), conditions=conditions)
    return CachedModel(model, packing, caches, length)


def _cache_type(slot: StateSlot) -> CacheType:
    shape = slot.type.shape or ()
    starts_empty = slot.fresh_input_index is None and len(shape) in (3, 4) and not slot.initial.shape[-2]
    if not starts_empty or slot.type.dtype != np.float32:
        raise Refusal(f"variable {slot.variable_id!r} is not a float32 cache that starts empty")
    rows, heads, width = shape[0], shape[1] if len(shape) == 4 else 1, shape[-1]
    if not (isinstance(heads, int) and isinstance(width, int)) or (isinstance(rows, int) and rows != 1):
        raise Refusal(f"variable {slot.variable_id!r} is not laid out as rows, heads, positions and features")
    if width % _HEAD_SIZE_STEP:
        raise Refusal(f"the head size of variable {slot.variable_id!r} is no multiple of {_HEAD_SIZE_STEP}")
    return CacheType(heads, width, len(shape))


def _for_one_stream(plan: Plan, caches: Sequence[CacheType]) -> tuple[Model, list[Value]]:
    """With one row, and its ports in the plan's order. Stand-ins take the place of the caches, and are returned."""
    (stage,) = plan.stages
    source = in_known_operators(stage.model)
    op, own = partial(make, opset=main_opset(source)), plan.inputs[: len(plan.inputs) - len(caches)]
    blobs = {port.name: Parameter(_one_row(port.type), port.name).outputs[0] for port in own}
    parameters = [*blobs.values(), Parameter(TensorType(np.bool_, (None,)), "cached, and one").outputs[0]]
    cached, pasts = op("Sub", op("Shape", parameters[-1]), constant([1])), []
    for slot, (heads, width, rank) in zip(plan.states, caches, strict=True):
        shape = op("Concat", constant([1, heads][: rank - 2]), cached, constant([width]), axis=0)
        pasts.append(op("ConstantOfShape", shape))
        pasts[-1].node.rt_info[_STANDS_IN] = True
        blobs[plan.inputs[slot.input_index].name] = pasts[-1]
    outputs, _ = inline(source, [blobs[blob] for blob in stage.reads])
    blobs |= zip(stage.writes, outputs, strict=True)
    model = Model([Result(blobs[str(blob)], str(blob)) for blob in plan.sources], parameters)
    for node in model.get_ordered_ops():
        infer_node(node, strict=False)
    return model, pasts


def _one_row(value_type: ValueType) -> ValueType:
    shape = value_type.shape
    return TensorType(value_type.dtype, (1, *shape[1:])) if shape and not isinstance(shape[0], int) else value_type


def _check_division(division: Division, layers: int) -> None:
    for node, number in division.rounds.items():
        if _STANDS_IN in node.rt_info:
            raise Refusal("the cache is read by more than attention")
        if node.qualified_type == ATTEND and not number % 2:
            raise Refusal("is not reached by nodes that treat each position alone", node)
        if is_random(node):
            raise Refusal("draws random numbers", node)
    if sum(node.qualified_type == ATTEND for node in division.rounds) != layers:
        raise Refusal("no output depends on one of its layers")


def _source_of(length: Dim, node: Node) -> int | tuple[int, int]:
    match length if isinstance(length, int) else (atom := atom_of(length)) and atom.source:
        case 1:
            return 1
        case ("size", int(position), int(axis)):
            return position, axis
    raise Refusal("adds a number of positions that is no size of an input", node)


def _on_caches(model: Model, caches: Sequence[CacheType], is_one_position: bool) -> Model:
    """GroupQueryAttention has a row for each slot of the caches, so positions are dealt out to those and back."""
    op = partial(make, opset=main_opset(model))
    types = [
        (np.int64, (None, None)),
        (np.int64, (None,)),
        (np.int32, (None,)),
        (np.int32, ()),
        (np.int32, (None,)),
    ]
    dealt, collected, last, most, new = run = [Parameter(TensorType(*each)).outputs[0] for each in types]
    pasts = [Parameter(TensorType(np.float32, (None, heads, None, width))).outputs[0] for heads, width, _ in caches]
    presents: dict[int, Value] = {}

    def attend(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if node.qualified_type != ATTEND:
            return None
        (line, *others), attributes = inputs, dict(node.attributes)
        (keys, values), width = attributes.pop("caches"), attributes.pop("head_size")
        heads, groups = attributes["num_heads"], attributes["kv_num_heads"]
        rows = op("Gather", op("Reshape", line, constant([-1, (heads + 2 * groups) * width])), dealt)
        operands = [rows, None, None, pasts[keys], pasts[values], last, most, *[*others, *[None] * 9][:9], new]
        domain, _, op_type = GROUPED.partition("::")
        attention = Node(op_type, operands, attributes, outputs=3, domain=domain, opset=1, name=node.name)
        infer_node(attention, strict=False)
        mixed, presents[keys], presents[values] = attention.outputs
        mixed = op("Gather", op("Reshape", mixed, constant([-1, heads * width])), collected)
        ahead = [-1, 1] if is_one_position else [1, -1]
        return [op("Reshape", mixed, constant([*ahead, heads * width]))]

    whole = model.rewritten(attend)
    whole.add_parameters([*run, *pasts])
    whole.add_results([Result(presents[number], f"cache {number}") for number in range(len(caches))])
    return whole


def run_inputs(slots: Sequence[int], cached: Sequence[int], new: Sequence[int]) -> list[Array]:
    """For calls that have these slots, counted from the first that the run is given, and so many positions.

    They are: which position of the run each place of each slot gets, the other way round, each slot's last
    position, the most that any slot has, and how many are new in each. A slot with none is left alone.
    """
    counts, totals = np.zeros((2, max(slots) + 1), np.int32)
    counts[list(slots)], totals[list(slots)] = new, np.add(cached, new)
    longest = max(new)
    collected = np.concatenate([slot * longest + np.arange(count) for slot, count in zip(slots, new, strict=True)])
    dealt = np.zeros((len(counts), longest), np.int64)
    dealt.flat[collected] = np.arange(len(collected))
    return [dealt, collected, np.maximum(totals - 1, 0), np.array(totals.max()), counts]
