"""Putting one node, `Attend`, in the place of each attention.

`Attend` takes each position's queries, new keys and new values, and its rotation if there is one. It counts as
position-wise, because the run tells it which stream each position belongs to.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...graph.build.nodes import constant, main_opset, make
from ...graph.model import Model
from ...graph.node import Node, Result, Value
from ...graph.sizes import site as sized
from ...graph.sizes.expressions import product
from ...graph.sizes.facts import Dims
from ...graph.types import TensorType
from ..batching.facts import Refusal
from ..batching.site import by_sizes
from ..packing.merging import Merger
from ..packing.positions import is_view
from .attention import GROUPED, Attention
from .causality import MaskTests, applied
from .rotary import rotation_of, source_of
from .tracing import Graph, Step

ATTEND = "hetero_async::Attend"
OPERANDS = 5
"""Queries, keys, values, cosines and sines. GroupQueryAttention's inputs from the eighth on follow."""
_HEADS_FIRST = (0, 2, 1, 3)

by_sizes(ATTEND, rows_at=range(OPERANDS))


@sized.rule(ATTEND)
def _attend(site: sized.Site) -> Dims:
    return *site.dims()[:-1], site.attribute("num_heads") * site.attribute("head_size")


def replaced(model: Model, graph: Graph, found: Sequence[Attention], outputs: int) -> tuple[Model, Model]:
    """The model with its first `outputs`, and one that says whether that gives what the original would, in a call.

    The model's last input has one element more than there are cached positions.
    """
    return _Replacer(model, graph).models({each.node: each for each in found}, outputs)


class _Replacer:
    def __init__(self, model: Model, graph: Graph) -> None:
        self._source, self._graph = model, graph
        self._op = partial(make, opset=main_opset(model))
        self._merger = Merger(graph.facts)
        self._copies = self._merger.copies
        self._tests = MaskTests(self._op, self._copies, model.inputs[-1])
        self._results: dict[Node, Value] = {}
        self._halved: dict[Value, Value] = {}

    def models(self, found: dict[Node, Attention], outputs: int) -> tuple[Model, Model]:
        for node in self._source.get_ordered_ops():
            self._merger.copy(node)
            if node in found:
                self._replace(found[node])
            if node in self._results:
                self._copies[node.outputs[0]] = self._results[node]
                if node.qualified_type == "Mul":
                    self._tests.expect_ones(node.input_value(1))
        results = [
            Result(self._copies[each.source], each.outputs[0].name) for each in self._source.results[:outputs]
        ]
        parameters = [self._copies[value] for value in self._source.inputs]
        return Model(results, parameters), Model(self._tests.all_hold(), parameters)

    def _replace(self, attention: Attention) -> None:
        node, graph, query = attention.node, self._graph, attention.operands[0]
        assert query is not None
        operands = [each and self._copies[each] for each in attention.operands]
        if node.qualified_type == GROUPED:
            attributes = {**node.attributes, "head_size": graph.dims(node.input_value(3))[-1]}
            operands += [None, None, *(each and self._copies[each] for each in node.inputs[7:])]
            self._tests.expect_lengths(node, query)
        else:
            attributes = self._attributes(attention)
            if not _is_flat(graph, attention):
                operands = self._flat_operands(attention, attributes)
            self._tests.expect_causal(attention, query)
        heads, width = attributes["num_heads"], attributes["head_size"]
        domain, _, op_type = ATTEND.partition("::")
        attend = Node(op_type, operands, attributes | {"caches": attention.caches}, domain=domain, name=node.name)
        attend.outputs[0].type = TensorType(np.float32, (1, None, heads * width))
        if node.qualified_type == GROUPED or _is_flat(graph, attention):
            self._results[node] = attend.outputs[0]
        else:
            self._unflatten(node, attend.outputs[0], heads, width)

    def _attributes(self, attention: Attention) -> dict[str, Any]:
        node, given = attention.node, attention.node.attributes
        query, key, value = (self._graph.dims(each) for each in attention.operands if each)
        if _is_flat(self._graph, attention):
            heads, groups, width = given["q_num_heads"], given["kv_num_heads"], query[-1] // given["q_num_heads"]
        else:
            heads, groups, width = product(query[:-2]), product(key[:-2]), query[-1]
        if (
            not all(isinstance(size, int) for size in (heads, groups, width))
            or key != value
            or key[-2] != query[-2]
        ):
            raise Refusal("has queries, keys and values of different sizes", node)
        scale = given.get("scale", width**-0.5) if node.op_type == "Attention" else 1.0
        sizes = {"num_heads": heads, "kv_num_heads": groups, "head_size": width}
        return sizes | {"scale": scale, "softcap": given.get("softcap", 0.0)}

    def _flat_operands(self, attention: Attention, attributes: dict[str, Any]) -> list[Value | None]:
        """Each as [1, positions, features]. All that scales a score is one factor of the queries."""
        graph, scalings, (query, key, value) = (
            self._graph,
            list(attention.scalings),
            filter(None, attention.operands),
        )
        while (query := source_of(graph, query)).node.inputs and graph.is_scaling(Step(query.node, 0)):
            scalings.append(Step(query.node, 0))
            query = query.node.input_value(0)
        tables: list[Value | None] = []
        first, second = (rotation_of(graph, each) if len(graph.dims(each)) == 4 else None for each in (query, key))
        if first and second and [*map(self._copies.get, first[1:])] == [*map(self._copies.get, second[1:])]:
            query, key = first.x, second.x
            tables = [self._half_of(self._copies[each], attributes["head_size"]) for each in first[1:]]
        queries, *others = map(self._flat, (query, key, value))
        if scalings:
            factor = reduce(partial(applied, self._op, self._copies), scalings, constant(1, np.float32))
            queries = self._op("Mul", queries, self._reshaped(factor))
        return [queries, *others, *tables]

    def _half_of(self, table: Value, width: int) -> Value:
        if table not in self._halved:
            ends = (constant([end]) for end in (0, width // 2, 2))
            self._halved[table] = self._op("Slice", self._reshaped(table, 1, -1, width), *ends)
        return self._halved[table]

    def _flat(self, value: Value) -> Value:
        """From heads first. Mostly the model has just put them so, and that is undone by going back."""
        graph, value = self._graph, source_of(self._graph, value)
        *leading, length, width = dims = graph.dims(value)
        heads = product(leading)
        if dims[:-2] == (1, heads) and _puts_heads_first(value.node):
            value = source_of(graph, value.node.input_value(0))
            if is_view(value.node) and graph.dims(flat := value.node.input_value(0)) == (1, length, heads * width):
                return self._copies[flat]
            return self._reshaped(self._copies[value], 1, -1, heads * width)
        by_head = self._reshaped(self._copies[value], 1, heads, -1, width)
        return self._reshaped(self._op("Transpose", by_head, perm=_HEADS_FIRST), 1, -1, heads * width)

    def _unflatten(self, node: Node, flat: Value, heads: int, width: int) -> None:
        """Mostly the model goes on to make the result flat again, and is then given it as it is."""
        graph, value = self._graph, node.outputs[0]
        *leading, length, _ = graph.dims(value)
        by_head = self._op("Transpose", self._reshaped(flat, 1, -1, heads, width), perm=_HEADS_FIRST)
        self._results[node] = self._reshaped(by_head, *leading, -1, width)
        match graph.readers.get(value):  # what hides the result of a query that may see nothing
            case [Step(Node(op_type="Mul") as mul, 0)] if mul.input_value(1).node.op_type == "ReduceMax":
                if graph.dims(mul.outputs[0]) == graph.dims(value):
                    self._results[mul], value = self._results[node], mul.outputs[0]
        match graph.readers.get(value):
            case [Step(transpose, 0)] if _puts_heads_first(transpose) and leading == [1, heads]:
                for view, position in graph.readers.get(transpose.outputs[0], ()):
                    if is_view(view) and not position and graph.dims(view.outputs[0]) == (1, length, heads * width):
                        self._results[view] = flat

    def _reshaped(self, value: Value, *sizes: Any) -> Value:
        return self._op("Reshape", value, constant(sizes, np.int64))


def _is_flat(graph: Graph, attention: Attention) -> bool:
    return attention.node.op_type == "Attention" and len(graph.dims(attention.node.input_value(0))) == 3


def _puts_heads_first(node: Node) -> bool:
    """Or back again."""
    return node.qualified_type == "Transpose" and tuple(node.attributes.get("perm", ())) == _HEADS_FIRST
