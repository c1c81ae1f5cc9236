"""Finding the attention that reads each pair of caches: spelt out, ONNX's operator, or GroupQueryAttention."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from ...graph.node import Node, Value
from ..batching.facts import Refusal
from .tracing import FEATURE, TIME, Graph, Step, Traced, check_order, repeated, trace

GROUPED = "com.microsoft::GroupQueryAttention"


@frozen
class Attention:
    node: Node
    """Its first output is the result."""
    caches: tuple[int, int]
    """The numbers of the variables that hold its keys and values."""
    operands: Sequence[Value | None]
    """The queries, and the new keys and values."""
    scalings: Sequence[Step] = ()
    on_scores: Sequence[Step] = ()
    """What is done to the scores before the softmax."""


def find_attention(graph: Graph, pasts: Sequence[Value], presents: Sequence[Value]) -> list[Attention]:
    """Raises Refusal unless each variable is read as keys or as values, and in no other way."""
    first_readers = [graph.reader(past) for past in pasts]
    by_node: dict[Node, dict[int, int]] = {}
    grown: dict[int, tuple[Value, Traced]] = {}
    for number, ((node, position), present) in enumerate(zip(first_readers, presents, strict=True)):
        if present.node is not node:
            raise Refusal("reads the state, and is not the node that extends it", node)
        if node.qualified_type == "Concat":
            _check_appends(graph, node, position)
            grown[number] = node.input_value(1), trace(graph, present)
        else:
            by_node.setdefault(node, {})[position] = number
            if present.index != position - _first_past(node) + 1:
                raise Refusal("has its keys and values exchanged", node)
    found = [*(_with_own_cache(graph, *each) for each in by_node.items()), *_over_concats(graph, grown)]
    if unread := set(range(len(pasts))).difference(*(each.caches for each in found)):
        raise Refusal("extends a variable that attention does not read", presents[min(unread)].node)
    return found


def _check_appends(graph: Graph, node: Node, position: int) -> None:
    rank = len(graph.dims(node.outputs[0]))
    if position or len(node.inputs) != 2 or node.attributes["axis"] % rank != rank - 2:
        raise Refusal("does not append to the last axis but one", node)


def _first_past(node: Node) -> int:
    if node.qualified_type not in (GROUPED, "Attention"):
        raise Refusal("extends the state in a way that is not known", node)
    return 3 if node.qualified_type == GROUPED else 4


def _with_own_cache(graph: Graph, node: Node, numbers: Mapping[int, int]) -> Attention:
    first, given = _first_past(node), {position for position, value in enumerate(node.inputs) if value}
    if numbers.keys() != {first, first + 1} or any(graph.readers.get(value) for value in node.outputs[1:]):
        raise Refusal("shares its cache with other nodes", node)
    if node.qualified_type == GROUPED:
        varies = any(value in graph.varying for value in node.inputs[7:])
        if varies or given & {9, 10, 12, 13, 16} or len(node.outputs) > 3 or not node.attributes.get("causal", 1):
            raise Refusal("has inputs or outputs that a shared run cannot give it", node)
        if node.attributes.get("sliding_window_cache"):
            raise Refusal("drops the oldest of its cache", node)
    else:
        _check_plain(node)
    return Attention(node, (numbers[first], numbers[first + 1]), node.inputs[:3])


def _check_plain(node: Node) -> None:
    if len(node.outputs) > 3 or any(node.inputs[6:]) or node.attributes.keys() - _PLAIN_ATTRIBUTES - {"softcap"}:
        raise Refusal("has inputs or attributes that a shared run cannot give it", node)


_PLAIN_ATTRIBUTES = {
    "is_causal",
    "kv_num_heads",
    "q_num_heads",
    "qk_matmul_output_mode",
    "scale",
    "softmax_precision",
}


def _over_concats(graph: Graph, grown: Mapping[int, tuple[Value, Traced]]) -> Iterator[Attention]:
    by_reader = {traced.reader: number for number, (_, traced) in grown.items()}
    for number, (new_keys, keys) in grown.items():
        node, position = keys.reader
        if position != 1:
            continue
        if node.qualified_type == "Attention":
            _check_plain(node)
            if node.attributes.get("is_causal") or any(node.inputs[4:]):
                raise Refusal("places its causal mask as if there were no cache", node)
            if len(graph.dims(node.input_value(1))) == 3 and node.attributes["kv_num_heads"] != 1:
                raise Refusal("keeps several heads in the last axis of its cache", node)
            last, on_scores, order = Step(node, 2), list[Step](), (TIME, FEATURE)
        elif node.qualified_type == "MatMul" and [name for name, _ in keys.axes[-1]] == [TIME]:
            on_scores, mixing = _through_softmax(graph, node.outputs[0])
            last, order = Step(mixing, 1), (FEATURE, TIME)
        else:
            continue
        if last not in by_reader:
            raise Refusal("does not mix cached values", last.node)
        new_values, values = grown[by_reader[last]]
        query = node.input_value(0)
        for traced, wanted in ((keys, order), (values, (TIME, FEATURE))):
            axes = traced.axes
            if node.qualified_type == "MatMul":
                axes = [*repeated(axes[:-2], graph.dims(query)[:-2], node), *axes[-2:]]
            check_order(axes, wanted, traced.reader.node)
        if values.scalings or graph.dims(last.node.outputs[0]) != graph.dims(query):
            raise Refusal("gives a result that has not the shape of its queries", last.node)
        scalings = [*keys.scalings, *filter(graph.is_scaling, on_scores)]
        yield Attention(last.node, (number, by_reader[last]), (query, new_keys, new_values), scalings, on_scores)


def _through_softmax(graph: Graph, scores: Value) -> tuple[list[Step], Node]:
    """What is done to the scores, and the product that mixes the values by their softmax."""
    steps, dims = [], graph.dims(scores)
    while (step := graph.reader(scores)).node.qualified_type != "Softmax":
        is_masking = step.node.qualified_type == "Add" or (step.node.qualified_type == "Where" and step.position)
        # The last size may be given as the mask's width. Each call is checked for a mask that fits.
        keeps_shape = graph.dims(scores := step.node.outputs[0])[:-1] == dims[:-1]
        if not (keeps_shape and (is_masking or graph.is_scaling(step))):
            raise Refusal("does more to the scores than to scale and mask them", step.node)
        steps.append(step)
    softmax, rank = step.node, len(dims)
    if softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1) % rank != rank - 1:
        raise Refusal("does not run along the cached positions", softmax)
    node, position = graph.reader(_past_nan_guard(graph, softmax.outputs[0]))
    if node.qualified_type != "MatMul" or position:
        raise Refusal("does more with the weights than to mix the values", node)
    return steps, node


def _past_nan_guard(graph: Graph, weights: Value) -> Value:
    """PyTorch gives zeros to a query that may see nothing. Under a causal mask, each sees itself."""
    match graph.readers.get(weights, ()):
        case [Step(test, 0), Step(choice, 2)] if (test.op_type, choice.op_type) == ("IsNaN", "Where"):
            if choice.inputs[0] is test.outputs[0] and len(graph.readers[test.outputs[0]]) == 1:
                return choice.outputs[0]
    return weights
