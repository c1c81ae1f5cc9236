"""Nodes that test whether a call's masks are the causal one, which is all that `Attend` applies."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial, reduce

import numpy as np

from ...graph.build.nodes import constant
from ...graph.node import Node, Value
from ...graph.protos import dtype_code
from .attention import Attention
from .tracing import Step

_MASKED = -1e4  # what the oldest exports add to a hidden score

_Make = Callable[..., Value]


def applied(op: _Make, copies: Mapping[Value, Value], value: Value, step: Step) -> Value:
    """The step's node on another value."""
    inputs = [value if at == step.position else each and copies[each] for at, each in enumerate(step.node.inputs)]
    return op(step.node.op_type, *inputs)


class MaskTests:
    """They are built on the copies of a model's values. Layers that have the same mask share a test."""

    def __init__(self, op: _Make, copies: Mapping[Value, Value], cached_and_one: Value) -> None:
        self._op, self._copies, self._cached_and_one = op, copies, cached_and_one
        self._tests: dict[Hashable, list[Value]] = {}

    def all_hold(self) -> Value:
        op, as_numbers = self._op, dtype_code(np.dtype(np.int32))
        tests = (op("Cast", test, to=as_numbers) for each in self._tests.values() for test in each)
        return reduce(partial(op, "Mul"), (op("ReduceMin", test, keepdims=0) for test in tests))

    def expect_ones(self, value: Value) -> None:
        if (copy := self._copies[value]) not in self._tests:
            self._tests[copy] = [self._op("Equal", copy, constant(1, np.float32))]

    def expect_lengths(self, node: Node, query: Value) -> None:
        """GroupQueryAttention's mask is two numbers."""
        op, (last, total) = self._op, (self._copies[node.input_value(position)] for position in (5, 6))
        if (last, total) not in self._tests:
            after = op("Cast", self._lengths(query)[1], to=dtype_code(np.dtype(np.int32)))
            is_last = op("Equal", op("Add", last, constant(1, np.int32)), after)
            self._tests[last, total] = [is_last, op("Equal", total, after)]

    def expect_causal(self, attention: Attention, query: Value) -> None:
        op, copies, node = self._op, self._copies, attention.node
        is_whole = node.op_type == "Attention"
        mask = copies[given] if is_whole and len(node.inputs) > 3 and (given := node.inputs[3]) else None
        hides_future = is_whole and bool(node.attributes.get("is_causal"))
        steps = [
            (step.op_type, at, *(copies[each] for index, each in enumerate(step.inputs) if each and index != at))
            for step, at in attention.on_scores
        ]
        if (key := (mask, hides_future, *steps)) in self._tests:
            return
        number, tests = partial(constant, dtype=np.float32), []
        before, after = self._lengths(query)
        queries, keys = (op("Range", start, after, constant(1)) for start in (before, constant(0)))
        is_future = op("Less", op("Reshape", queries, constant([-1, 1])), keys)
        # What becomes of a score of 0 is what the mask adds.
        added = op("Where", is_future, number(-np.inf if hides_future else 0), number(0))
        if mask:
            added = op("Where", mask, added, number(-np.inf)) if mask.dtype == bool else op("Add", added, mask)
        for step in attention.on_scores:
            if step.node.op_type == "Where":  # a score may be replaced only to hide it
                tests.append(op("Less", copies[step.node.input_value(3 - step.position)], number(_MASKED + 1)))
            added = applied(op, copies, added, step)
        is_hidden = op("And", is_future, op("Less", added, number(_MASKED + 1)))
        is_seen = op("And", op("Not", is_future), op("Equal", added, number(0)))
        self._tests[key] = [*tests, op("Or", is_hidden, is_seen)]

    def _lengths(self, query: Value) -> tuple[Value, Value]:
        """How many positions are cached before this call, and after it."""
        op, copies = self._op, self._copies
        before = op("Sub", op("Size", copies[self._cached_and_one]), constant(1))
        return before, op("Add", before, op("Gather", op("Shape", copies[query]), constant(-2)))
