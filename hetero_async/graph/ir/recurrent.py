"""LSTM, GRU and plain recurrent layers. IR puts the batch first and ONNX the time; a cell is a sequence of one."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from ..node import Value, constant_of
from .table import lowers
from .terms import I32, cast, contents, dims, dtype, filled, op, ops, require, shape, transpose, unsqueeze

Direction = Literal["forward", "reverse", "bidirectional"]
Activations = tuple[Literal["sigmoid", "tanh", "relu"], ...]

_USUAL = {"LSTM": ("sigmoid", "tanh", "tanh"), "GRU": ("sigmoid", "tanh"), "RNN": ("tanh",)}


def _in_onnx_order(gates: Value) -> Value:
    forget, input_, cell, output = ops("Split", 4, gates, axis=1, num_outputs=4)
    return op("Concat", input_, output, forget, cell, axis=1)


def _layer(
    kind: str,
    x: Value,
    states: Sequence[Value],
    lengths: Value | None,
    weights: Sequence[Value],
    *,
    hidden_size: int,
    direction: Direction = "forward",
    activations: Activations = (),
    clip: float = 0.0,
    linear_before_reset: bool = False,
) -> Sequence[Value]:
    """An ONNX layer on inputs in its own layout, and weights in IR's."""
    w, r, bias = map(_in_onnx_order, weights) if kind == "LSTM" else weights
    # ONNX has a bias for the input and one for the state. IR keeps their sum, where only that matters.
    directions = 2 if direction == "bidirectional" else 1
    if linear_before_reset:
        summed, last = ops("Split", 2, bias, [3 * hidden_size, hidden_size], axis=1)
        bias = op("Concat", summed, filled(0, dtype(bias), directions, 2 * hidden_size), last, axis=1)
    else:
        bias = op("Concat", bias, filled(0, dtype(bias), dims(bias)), axis=1)
    attributes: dict[str, Any] = {"hidden_size": hidden_size, "direction": direction, "clip": clip or None}
    if activations and activations != _USUAL[kind]:
        attributes["activations"] = [name.title() for name in activations[: len(_USUAL[kind])]] * directions
    if linear_before_reset:
        attributes["linear_before_reset"] = 1
    return ops(kind, 1 + len(states), x, w, r, bias, lengths, *states, **attributes)


def sequence(
    kind: str,
    x: Value,
    *others: Value,
    hidden_size: int,
    direction: Direction,
    activations: Activations = (),
    clip: float = 0.0,
    linear_before_reset: bool = False,
) -> list[Value]:
    *states, lengths, w, r, bias = others
    is_whole = (fixed := constant_of(lengths)) is not None and set(fixed.flat) == {shape(x)[1]}
    y, *final = _layer(
        kind,
        transpose(x, [1, 0, 2]),
        [transpose(state, [1, 0, 2]) for state in states],
        None if is_whole else cast(lengths, I32),
        (w, r, bias),
        hidden_size=hidden_size,
        direction=direction,
        activations=activations,
        clip=clip,
        linear_before_reset=linear_before_reset,
    )
    return [transpose(y, [2, 1, 0, 3]), *(transpose(state, [1, 0, 2]) for state in final)]


def cell(
    kind: str,
    *inputs: Value,
    hidden_size: int,
    activations: Activations = (),
    clip: float = 0.0,
    linear_before_reset: bool = False,
    weights_format: Literal["fico"] = "fico",
    input_forget: bool = False,
) -> list[Value]:
    count = 2 if kind == "LSTM" else 1
    x, *others = (unsqueeze(value, [0]) for value in inputs)
    states, (w, r, *optional) = others[:count], others[count:]
    if len(optional) == 2:
        require(not contents(optional[1]).any(), "no peepholes")
    require(not input_forget, "separate input and forget gates")
    rows = op("Add", dims(w, 1, 2), hidden_size * linear_before_reset)
    bias = optional[0] if optional else filled(0, dtype(x), 1, rows)
    _, *final = _layer(
        kind,
        x,
        states,
        None,
        (w, r, bias),
        hidden_size=hidden_size,
        activations=activations,
        clip=clip,
        linear_before_reset=linear_before_reset,
    )
    return [op("Squeeze", state, [0]) for state in final]


for _kind in _USUAL:
    lowers(f"{_kind}Sequence", since=5)(partial(sequence, _kind))
    lowers(f"{_kind}Cell")(partial(cell, _kind))
