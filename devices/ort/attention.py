"""Attention over caches in place, in standard operators. CUDA's GroupQueryAttention has no float32 kernel.

ScatterND writes only the new positions, since it skips its copy when its output is bound to its input's memory.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from hetero_async.plugin import Model, ModelError, Node, Value, constant, main_opset, make, substituted

_GROUPED = "com.microsoft::GroupQueryAttention"
_COSINES, _SINES, _SINK, _NEW_LENGTHS = 7, 8, 11, 16
_KNOWN_INPUTS = {0, 3, 4, 5, 6, _COSINES, _SINES, _SINK, _NEW_LENGTHS}
_KNOWN_ATTRIBUTES = {
    *("num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "smooth_softmax", "causal"),
    *("do_rotary", "rotary_interleaved", "qk_norm_epsilon"),
}


class _Step(NamedTuple):
    """What all the layers of a run have in common. A slot has as many places as the longest call needs."""

    most: Value
    """[1]: how many positions the fullest slot will hold."""
    positions: Value
    """[slots, places], with 0 for a place that is not used."""
    used: Value
    """[new, 2]: the slot and place of each new position."""
    targets: Value
    """[new, 1, 3]: its slot, head 0 and position."""
    distances: Value
    """[slots, 1, 1, places, most]: how far each key lies behind each query."""
    is_filled: Value
    """[slots, 1, most, 1]. The rest may hold anything, NaN and other streams' old values included."""


def with_plain_attention(model: Model) -> Model:
    writer = _Writer(partial(make, opset=main_opset(model)))
    return substituted(model, lambda node: writer.attend if _is_on_slots(node) else None)


def _is_on_slots(node: Node) -> bool:
    return node.qualified_type == _GROUPED and any(node.inputs[_NEW_LENGTHS : _NEW_LENGTHS + 1])


class _Writer:
    def __init__(self, op: Callable[..., Value]) -> None:
        self._op = op
        self._steps: dict[Value, _Step] = {}

    def attend(self, node: Node, inputs: Sequence[Value | None]) -> list[Value]:
        op, options, given = self._op, node.attributes, {at: value for at, value in enumerate(inputs) if value}
        unknown = {name for name in options.keys() - _KNOWN_ATTRIBUTES if options[name] not in (0, "NONE")}
        if unknown or given.keys() - _KNOWN_INPUTS:
            raise ModelError(f"{node} has inputs or attributes that only the CPU provider takes in float32")
        heads, groups, width = options["num_heads"], options["kv_num_heads"], (given[3].shape or ())[-1]
        assert isinstance(width, int)
        if (new := given[_NEW_LENGTHS]) not in self._steps:
            self._steps[new] = self._step(given[0], given[5], given[6], new)
        step, by_head = self._steps[new], self._shaped(given[0], 0, 0, heads + 2 * groups, width)
        turning, values = self._cut(by_head, 0, -groups, 2), self._cut(by_head, -groups, heads + 2 * groups, 2)
        if options.get("do_rotary"):
            tables = given[_COSINES], given[_SINES]
            turning = self._rotated(turning, tables, step, width, bool(options.get("rotary_interleaved")))
        queries, keys = self._cut(turning, 0, heads, 2), self._cut(turning, heads, heads + groups, 2)

        targets = op("Add", step.targets, constant([[0, group, 0] for group in range(groups)], np.int64))
        grown = [
            op("ScatterND", past, targets, op("GatherND", part, step.used))
            for past, part in ((given[3], keys), (given[4], values))
        ]
        keys, values = (op("Slice", each, _ints(0), step.most, _ints(2)) for each in grown)

        # The heads that share a cache become the rows of one product, so the cache is not repeated for them.
        queries = self._shaped(op("Transpose", queries, perm=(0, 2, 1, 3)), 0, groups, -1, width)
        scores = op("MatMul", queries, op("Transpose", keys, perm=(0, 1, 3, 2)))
        scores = op("Mul", scores, _float(options.get("scale") or width**-0.5))
        weights = self._weights(node, scores, step, given.get(_SINK))
        mixed = op("MatMul", weights, op("Where", step.is_filled, values, _float(0)))
        mixed = op("Transpose", self._shaped(mixed, 0, heads, -1, width), perm=(0, 2, 1, 3))
        return [self._shaped(mixed, 0, 0, heads * width), *grown]

    def _step(self, rows: Value, last: Value, most: Value, new: Value) -> _Step:
        op, zero, one = self._op, constant(0, np.int64), constant(1, np.int64)
        last, most, new = (op("Cast", each, to=TensorProto.INT64) for each in (last, most, new))
        last, new = self._shaped(last, -1, 1), self._shaped(new, -1, 1)
        places, keys = op("Range", zero, op("Gather", op("Shape", rows), one), one), op("Range", zero, most, one)
        is_used = op("Less", places, new)
        positions = op("Where", is_used, op("Add", op("Sub", op("Add", last, one), new), places), zero)
        used = op("Transpose", op("NonZero", is_used))
        slots, written = self._cut(used, 0, 1, 1), self._shaped(op("GatherND", positions, used), -1, 1)
        return _Step(
            self._shaped(most, 1),
            positions,
            used,
            self._shaped(op("Concat", slots, op("Mul", slots, zero), written, axis=1), -1, 1, 3),
            op("Sub", self._shaped(self._shaped(positions, 0, 1, 1, -1), 0, 0, 0, 0, 1), keys),
            self._shaped(op("Less", keys, op("Add", last, one)), 0, 1, -1, 1),
        )

    def _rotated(self, x: Value, tables: Sequence[Value], step: _Step, width: int, is_interleaved: bool) -> Value:
        op, half = self._op, (tables[0].shape or ())[-1]
        assert isinstance(half, int)
        # A Gather past the table would give zeros. This Reshape fails instead.
        sizes = op("Concat", step.most, _ints(1, half), axis=0)
        reached = (op("Reshape", op("Slice", table, _ints(0), step.most), sizes) for table in tables)
        cosines, sines = (op("Gather", table, step.positions) for table in reached)
        starts, ends, stride = ((0, 1), (2 * half,) * 2, 2) if is_interleaved else ((0, half), (half, 2 * half), 1)
        first, second = (self._cut(x, start, end, 3, stride) for start, end in zip(starts, ends, strict=True))
        parts = [
            op("Sub", op("Mul", first, cosines), op("Mul", second, sines)),
            op("Add", op("Mul", first, sines), op("Mul", second, cosines)),
        ]
        if is_interleaved:
            pairs = op("Concat", *[self._shaped(part, 0, 0, 0, 0, 1) for part in parts], axis=4)
            parts = [self._shaped(pairs, 0, 0, 0, -1)]
        return op("Concat", *parts, *([self._cut(x, 2 * half, width, 3)] if 2 * half < width else []), axis=3)

    def _weights(self, node: Node, scores: Value, step: _Step, sink: Value | None) -> Value:
        op, options = self._op, node.attributes
        groups, sharing = options["kv_num_heads"], options["num_heads"] // options["kv_num_heads"]
        if cap := options.get("softcap"):
            scores = op("Mul", op("Tanh", op("Div", scores, _float(cap))), _float(cap))
        is_seen = op("Greater", step.distances, constant(-1, np.int64))
        if (window := options.get("local_window_size", -1)) > 0:
            is_seen = op("And", is_seen, op("Less", step.distances, constant(window, np.int64)))
        by_head = op("Reshape", scores, op("Concat", _ints(0, groups, sharing, -1), step.most, axis=0))
        by_head = op("Where", is_seen, by_head, _float(-np.inf))
        if sink or options.get("smooth_softmax") == 1:  # one more score, which has no value
            extra = self._shaped(sink, groups, sharing, 1, 1) if sink else _float(0)
            extra = op("Expand", extra, op("Shape", self._cut(by_head, 0, 1, 4)))
            weights = self._cut(op("Softmax", op("Concat", by_head, extra, axis=4), axis=4), 0, -1, 4)
        else:
            weights = op("Softmax", by_head, axis=4)
        return op("Reshape", weights, op("Shape", scores))

    def _shaped(self, value: Value, *sizes: int) -> Value:
        return self._op("Reshape", value, _ints(*sizes))

    def _cut(self, value: Value, start: int, end: int, axis: int, stride: int = 1) -> Value:
        return self._op("Slice", value, *map(_ints, (start, end, axis, stride)))


def _ints(*numbers: int) -> Value:
    return constant(numbers, np.int64)


def _float(number: float) -> Value:
    return constant(number, np.float32)
