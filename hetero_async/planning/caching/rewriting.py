"""From a decoder with its state as inputs and outputs to one that runs many streams on caches in place."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from attrs import evolve, frozen

from ...graph.build.nodes import constant, main_opset, make
from ...graph.infer.nodes import infer_node
from ...graph.model import Model
from ...graph.node import Node, Parameter, Result, Value
from ...graph.sizes.expressions import Dim, atom_of, equal, less
from ...graph.traits import is_random
from ...graph.transform.editing import inline
from ...graph.transform.stateless import StateSlot
from ...graph.types import TensorType, ValueType
from ..batching.facts import Refusal
from ..batching.search import in_known_operators
from ..packing.dividing import Division, divide
from ..packing.rewriting import Packing, packed
from ..packing.sizes import follow_sizes
from ..plan import Plan
from .attention import find_attention
from .replacing import ATTEND, replaced
from .slotting import CacheType, on_slots
from .tracing import Graph

_HEAD_SIZE_STEP = 8  # GroupQueryAttention takes only multiples
_STANDS_IN = "stands in for a cache"


@frozen(eq=False)
class CachedModel:
    one_stream: Model
    """For the gate. It reads a call's own inputs, and an array of as many elements as are cached, and one."""
    packing: Packing
    """Of that model. It also reads what `run_inputs` makes and then the caches, which are its last outputs too."""
    mask_test: Packing
    """Says whether a call's mask is the causal one. If not, the call cannot run in place."""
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
    whole, test = map(divide, replaced(model, graph, found, outputs))
    _check_divisions(whole, test, len(found))
    length, packing = _source_of(lengths[0], found[0].node), _packed(whole)
    conditions = [*packing.conditions, *{equal(each, lengths[0]) for each in lengths}]
    packing = evolve(packing, model=on_slots(packing.model, caches, length == 1), conditions=conditions)
    return CachedModel(model, packing, _packed(test), caches, length)


def _packed(division: Division) -> Packing:
    """The gate lets an empty cache pass, so a further condition is that no kernel meets an empty value."""
    packing = packed(division)
    filled = (less(0, division.facts[node.outputs[0]].count) for node in division.rounds)
    return evolve(packing, conditions=list(dict.fromkeys([*packing.conditions, *filled])))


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


def _check_divisions(whole: Division, test: Division, layers: int) -> None:
    for node in (*whole.rounds, *test.rounds):
        if _STANDS_IN in node.rt_info:
            raise Refusal("the cache is read by more than attention")
        if node.qualified_type == ATTEND and node in test.rounds:
            raise Refusal("decides a later layer's mask", node)
        if node.qualified_type == ATTEND and not whole.rounds[node] % 2:
            raise Refusal("is not reached by nodes that treat each position alone", node)
        if is_random(node):
            raise Refusal("draws random numbers", node)
    if sum(node.qualified_type == ATTEND for node in whole.rounds) != layers:
        raise Refusal("no output depends on one of its layers")


def _source_of(length: Dim, node: Node) -> int | tuple[int, int]:
    match length if isinstance(length, int) else (atom := atom_of(length)) and atom.source:
        case 1:
            return 1
        case ("size", int(position), int(axis)):
            return position, axis
    raise Refusal("adds a number of positions that is no size of an input", node)
