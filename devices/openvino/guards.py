"""The checks of each call's inputs that stand in for errors which OpenVINO does not raise."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from hetero_async.errors import InputError
from hetero_async.graph.model import Model
from hetero_async.graph.node import Node, Value
from hetero_async.graph.types import Array

from .integers import FLOAT32, Span, held_span, span_of_type
from .operands import CASTS, RESHAPES, SHAPE_READERS, data_inputs, is_bound, is_integer, names

Guard: TypeAlias = Callable[[Array], Array]
"""Returns the array to feed, or raises InputError."""

_Uses: TypeAlias = dict[Value, list[tuple[Node, int]]]
_ARITHMETIC = names("Div Divide FloorMod Mod Mul Multiply CumSum ReduceMax ReduceMin ReduceProd ReduceSum")
_NEED_ELEMENTS = names("AveragePool AvgPool LpPool MaxPool GRU GRUSequence LSTM LSTMSequence RNN RNNSequence")
_FEW = 32


def guards_of(model: Model) -> list[tuple[int, Guard]]:
    """Each with the position of its input."""
    order = model.get_ordered_ops()
    uses: _Uses = {}
    for node in order:
        for position, value in enumerate(node.inputs):
            if value and is_integer(value) and node.op_type not in SHAPE_READERS:
                uses.setdefault(value, []).append((node, position))
    guards = [(index, _range_guard(value, uses)) for index, value in enumerate(model.inputs) if value in uses]
    reads_sizes = any(node.op_type in SHAPE_READERS for node in order)
    if reads_sizes and any(node.op_type in _ARITHMETIC and is_integer(node.outputs[0]) for node in order):
        dynamic = [(index, value) for index, value in enumerate(model.inputs) if not value.type.is_static]
        guards += [(index, partial(_short_enough, value.name)) for index, value in dynamic]
    fragile = _must_have_elements(order)
    guards += [(i, partial(_not_empty, value.name)) for i, value in enumerate(model.inputs) if value in fragile]
    return [(index, guard) for index, guard in guards if guard]


def _range_guard(value: Value, uses: _Uses) -> Guard | None:
    held = held_span(value.dtype)
    if rows := _rows_indexed(value, uses):
        return partial(_within, Span(-rows, rows - 1), f"input {value.name!r} indexes {rows} rows")
    if held == span_of_type(value.dtype):
        return None
    if all(is_bound(*use) for use in uses[value]):
        return lambda array: array.clip(*held)
    why = f"OpenVINO holds input {value.name!r} in 32 bits, so another device must compute on it"
    return partial(_within, held, why)


def _rows_indexed(value: Value, uses: _Uses) -> int | None:
    """The shortest axis that all of the value indexes. Past its end OpenVINO gives zeros, and ONNX an error."""
    lengths, copies = [], [value]
    for copy in copies:
        for node, position in uses.get(copy, ()):
            table = node.inputs[0]
            if position == 0 and (node.op_type in RESHAPES or node.op_type in CASTS):
                copies.append(node.outputs[0])
            elif position == 1 and node.qualified_type in ("Gather", "GatherElements") and table and table.shape:
                lengths.append(table.shape[node.attributes.get("axis", 0)])
    return min((length for length in lengths if isinstance(length, int)), default=None)


def _must_have_elements(order: list[Node]) -> set[Value]:
    """Dynamic values that lead to an operator which crashes, or makes up a result, when it is given none."""
    values: set[Value] = set()
    for node in reversed(order):
        if node.op_type in _NEED_ELEMENTS or (node.op_type != "Concat" and not values.isdisjoint(node.outputs)):
            values.update(value for value in data_inputs(node) if not value.type.is_static)
    return values


def _not_empty(name: str, array: Array) -> Array:
    if not array.size:
        raise InputError(f"input {name!r} is empty, which OpenVINO's pooling and recurrent operators cannot take")
    return array


def _within(span: Span, why: str, array: Array) -> Array:
    if array.size > _FEW:
        low, high = np.minimum.reduce(array, None), np.maximum.reduce(array, None)
    else:
        items = array.ravel().tolist() or [0]
        low, high = min(items), max(items)
    if low < span.low or high > span.high:
        raise InputError(f"{low if low < span.low else high} is out of range: {why}")
    return array


def _short_enough(name: str, array: Array) -> Array:
    if array.size > FLOAT32.high and max(array.shape) > FLOAT32.high:
        raise InputError(
            f"input {name!r} is {max(array.shape)} long, and OpenVINO's shape arithmetic would round that"
        )
    return array
