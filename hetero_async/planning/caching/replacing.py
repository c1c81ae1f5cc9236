"""Putting one node, `Attend`, in the place of each attention, with a test that its mask is the causal one.

`Attend` takes the queries and the new keys and values of each position, side by side. It counts as position-wise,
because the run tells it which stream each position belongs to.
"""

from collections.abc import Hashable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ...graph.build import constant, make
from ...graph.model import Model
from ...graph.node import Node, Result, Value
from ...graph.opsets import main_opset
from ...graph.protos import dtype_code
from ...graph.sizes import site as sized
from ...graph.sizes.expressions import product
from ...graph.sizes.facts import Dims
from ...graph.types import TensorType
from ..batching.facts import Refusal
from ..batching.site import by_sizes
from ..packing.merging import Merger
from .attention import GROUPED, Attention
from .tracing import Graph, Step

ATTEND = "hetero_async::Attend"
_MASKED = -1e4  # what the oldest exports add to a hidden score

by_sizes(ATTEND)


@sized.rule(ATTEND)
def _attend(site: sized.Site) -> Dims:
    return *site.dims()[:-1], site.attribute("num_heads") * site.attribute("head_size")


def replaced(model: Model, graph: Graph, found: Sequence[Attention], outputs: int) -> Model:
    """It keeps the first `outputs`, and has one more: whether `Attend` gives what the model would, in this call.

    The model's last input has one element more than there are cached positions.
    """
    return _Replacer(model, graph, found).model(outputs)


class _Replacer:
    def __init__(self, model: Model, graph: Graph, found: Sequence[Attention]) -> None:
        self._source, self._graph, self._found = model, graph, {each.node: each for each in found}
        self._op = partial(make, opset=main_opset(model))
        self._merger = Merger(graph.facts)
        self._tests: dict[Hashable, Value] = {}

    def model(self, outputs: int) -> Model:
        copies = self._merger.copies
        for node in self._source.get_ordered_ops():
            self._merger.copy(node)
            if attention := self._found.get(node):
                copies[node.outputs[0]] = self._replacement(attention)
        results = [result.outputs[0].name for result in self._source.results[:outputs]]
        own = (
            Result(copies[result.source], name) for result, name in zip(self._source.results, results, strict=False)
        )
        is_causal = reduce(partial(self._op, "And"), self._tests.values())
        return Model([*own, Result(is_causal, "is causal")], [copies[value] for value in self._source.inputs])

    def _replacement(self, attention: Attention) -> Value:
        node, graph, copies = attention.node, self._graph, self._merger.copies
        query, *new = attention.operands
        assert query is not None
        if node.qualified_type == GROUPED:
            heads, width = node.attributes["num_heads"], graph.dims(node.input_value(3))[-1]
            attributes, others = dict(node.attributes), [each and copies[each] for each in node.inputs[7:]]
            lines = [copies[each] for each in attention.operands if each]
            self._test_lengths(node, query)
        else:
            is_flat = node.op_type == "Attention" and len(graph.dims(query)) == 3
            heads, groups, width = self._head_sizes(attention, is_flat)
            attributes = {"num_heads": heads, "kv_num_heads": groups, "scale": 1.0}
            if node.op_type == "Attention":
                attributes |= {"scale": node.attributes.get("scale", width**-0.5)}
                attributes |= {"softcap": node.attributes.get("softcap", 0.0)}
            scaled, others = reduce(self._applied, attention.scalings, copies[query]), []
            lines = [scaled, *(copies[each] for each in new if each)]
            if not is_flat:
                lines = [self._flat(*each, width) for each in zip(lines, (heads, groups, groups), strict=True)]
            self._test_mask(attention, query)
        attributes |= {"head_size": width, "caches": attention.caches}
        joined = self._op("Concat", *lines, axis=2) if len(lines) > 1 else lines[0]
        domain, _, op_type = ATTEND.partition("::")
        result = Node(op_type, [joined, *others], attributes, domain=domain, opset=1, name=node.name).outputs[0]
        result.type = TensorType(joined.dtype, (1, None, heads * width))
        if node.qualified_type == GROUPED or is_flat:
            return result
        by_head = self._op("Transpose", self._reshaped(result, 1, -1, heads, width), perm=(0, 2, 1, 3))
        dims = graph.dims(query)
        return by_head if dims[:-2] == (1, heads) else self._reshaped(by_head, *dims[:-2], -1, width)

    def _head_sizes(self, attention: Attention, is_flat: bool) -> tuple[int, int, int]:
        query, key, value = (self._graph.dims(each) for each in attention.operands if each)
        if is_flat:
            heads, groups = (attention.node.attributes[name] for name in ("q_num_heads", "kv_num_heads"))
            width = query[-1] // heads
        else:
            heads, groups, width = product(query[:-2]), product(key[:-2]), query[-1]
        if (
            not all(isinstance(size, int) for size in (heads, groups, width))
            or key != value
            or key[-2] != query[-2]
        ):
            raise Refusal("has queries, keys and values of different sizes", attention.node)
        return heads, groups, width

    def _reshaped(self, value: Value, *sizes: Any) -> Value:
        return self._op("Reshape", value, constant(sizes, np.int64))

    def _flat(self, value: Value, heads: int, width: int) -> Value:
        if (value.shape or ())[:-2] != (1, heads):
            value = self._reshaped(value, 1, heads, -1, width)
        return self._reshaped(self._op("Transpose", value, perm=(0, 2, 1, 3)), 1, -1, heads * width)

    def _applied(self, value: Value, step: Step) -> Value:
        inputs = [
            value if at == step.position else each and self._merger.copies[each]
            for at, each in enumerate(step.node.inputs)
        ]
        return self._op(step.node.op_type, *inputs)

    # Whether a call's mask is the causal one. Layers that have the same mask share a test.

    def _lengths(self, query: Value) -> tuple[Value, Value]:
        """How many positions are cached before this call, and after it."""
        op, copies = self._op, self._merger.copies
        before = op("Sub", op("Size", copies[self._source.inputs[-1]]), constant(1))
        return before, op("Add", before, op("Gather", op("Shape", copies[query]), constant(-2)))

    def _everywhere(self, truths: Value) -> Value:
        least = self._op("ReduceMin", self._op("Cast", truths, to=dtype_code(np.dtype(np.int32))), keepdims=0)
        return self._op("Cast", least, to=dtype_code(np.dtype(np.bool_)))

    def _test_lengths(self, node: Node, query: Value) -> None:
        op, (last, total) = self._op, (self._merger.copies[node.input_value(position)] for position in (5, 6))
        if (last, total) not in self._tests:
            after = op("Cast", self._lengths(query)[1], to=dtype_code(np.dtype(np.int32)))
            is_last = op("Equal", op("Add", last, constant(1, np.int32)), after)
            self._tests[last, total] = self._everywhere(op("And", is_last, op("Equal", total, after)))

    def _test_mask(self, attention: Attention, query: Value) -> None:
        op, copies, node = self._op, self._merger.copies, attention.node
        is_whole = node.op_type == "Attention"
        mask = copies[given] if is_whole and len(node.inputs) > 3 and (given := node.inputs[3]) else None
        hides_future = is_whole and bool(node.attributes.get("is_causal"))
        steps = [
            (n.op_type, at, *(copies[v] for i, v in enumerate(n.inputs) if v and i != at))
            for n, at in attention.on_scores
        ]
        if (key := (mask, hides_future, *steps)) in self._tests:
            return
        number = partial(constant, dtype=self._graph.facts[query].dtype)
        before, after = self._lengths(query)
        queries, keys = (op("Range", start, after, constant(1)) for start in (before, constant(0)))
        is_future = op("Less", self._reshaped(queries, -1, 1), keys)
        # What becomes of a score of 0 is what the mask adds.
        added, tests = op("Where", is_future, number(-np.inf if hides_future else 0), number(0)), []
        if mask:
            added = op("Where", mask, added, number(-np.inf)) if mask.dtype == bool else op("Add", added, mask)
        for step in attention.on_scores:
            if step.node.op_type == "Where":  # a score may be replaced only to hide it
                tests.append(
                    op("Not", op("Greater", copies[step.node.input_value(3 - step.position)], number(_MASKED)))
                )
            added = self._applied(added, step)
        is_hidden = op("And", is_future, op("Less", added, number(_MASKED + 1)))
        is_seen = op("And", op("Not", is_future), op("Equal", added, number(0)))
        self._tests[key] = reduce(partial(op, "And"), map(self._everywhere, [*tests, op("Or", is_hidden, is_seen)]))
