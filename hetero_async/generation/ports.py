"""Recognising a decoder's inputs and outputs, and supplying the inputs."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import frozen

from ..errors import ModelError
from ..graph.model import Model
from ..graph.node import Value, as_value
from ..graph.types import Array, Port, are_compatible

TOKENS = "input_ids"
KEPT_LOGITS = ("num_logits_to_keep", "logits_to_keep")

Feed: TypeAlias = Callable[[Sequence[int], int], list[Array]]
"""The inputs of one call, given its tokens and the number of positions in the cache."""

_SUPPLIED: dict[str, Callable[[Sequence[int], int, Any], Array]] = {
    TOKENS: lambda ids, past, dtype: np.array([ids], dtype),
    "attention_mask": lambda ids, past, dtype: np.ones((1, past + len(ids)), dtype),
    "position_ids": lambda ids, past, dtype: np.arange(past, past + len(ids), dtype=dtype)[None],
    "cache_position": lambda ids, past, dtype: np.arange(past, past + len(ids), dtype=dtype),
    "beam_idx": lambda ids, past, dtype: np.zeros(1, dtype),
}
_EXPECTED = f"""\
  expected inputs:  {TOKENS} [batch,length]; if it likes, {", ".join([*_SUPPLIED, KEPT_LOGITS[0]][1:])}
  expected outputs: logits [batch,length,vocabulary]
  expected cache:   variables, or pairs such as input past_key_values.0.key and output present.0.key"""
_TIME_WORDS = re.compile(r"past_key_values?|present_key_values?|past|present|new|(?<![a-z])(in|out)(put)?(?![a-z])")
_FARTHEST_CACHE = 4
"""How many nodes may lie between a cache's input and its output, where their names do not pair them."""
_MOST_LISTED = 8


@frozen
class DecoderPorts:
    logits: Value
    cache: dict[Value, Value]
    """The output that continues each input. It is empty if the cache is in variables."""


def recognise(model: Model) -> DecoderPorts:
    named = {port.name: port for port in model.inputs}
    if TOKENS not in named:
        raise _unrecognised(model, f"it has no input {TOKENS!r}")
    tokens = named[TOKENS]
    if tokens.dtype is None or tokens.dtype.kind not in "iu" or (tokens.shape and len(tokens.shape) != 2):
        raise _unrecognised(model, f"{TOKENS!r} is not a matrix of integers")
    if tokens.shape and any(isinstance(size, int) and size != 1 for size in tokens.shape):
        raise _unrecognised(model, f"{TOKENS!r} has a fixed size other than 1")
    others = [port for name, port in named.items() if name not in (*_SUPPLIED, *KEPT_LOGITS)]
    cache = _pairs(others, [port for port in model.outputs if port.name != "logits"])
    if unknown := [port for port in others if port not in cache]:
        raise _unrecognised(model, f"nothing supplies {_listed(unknown)}")
    if not cache and not model.variables:
        raise _unrecognised(model, "it has no cache; with optimum, export the task text-generation-with-past")
    rest = [port for port in model.outputs if port not in cache.values()]
    logits = [port for port in rest if port.name == "logits"] or rest
    if len(logits) != 1 or len(logits[0].shape or ()) not in (2, 3):
        raise _unrecognised(model, "no output is clearly the logits")
    return DecoderPorts(logits[0], cache)


def feed_for(inputs: Iterable[Port]) -> Feed:
    makers = [(_SUPPLIED[port.name], port.dtype) for port in inputs]
    return lambda ids, past: [make(ids, past, dtype) for make, dtype in makers]


def _pairs(inputs: Sequence[Value], outputs: Sequence[Value]) -> dict[Value, Value]:
    """By name where that is possible. PyTorch names an output after the node that makes it, such as `cat_5`."""
    by_stem = {_stem(port): port for port in outputs}
    pairs = {port: by_stem.pop(_stem(port)) for port in inputs if _stem(port) in by_stem}
    # One attention node may make both keys and values, in the order in which it reads them.
    for output in sorted(outputs, key=lambda port: as_value(port).index):
        if output not in pairs.values() and (source := _continued(output, {*inputs} - pairs.keys())):
            pairs[source] = output
    return {port: pairs[port] for port in inputs if port in pairs}


def _stem(port: Value) -> tuple[str, ...]:
    """What `past_key_values.3.key` has in common with `present.3.key` and `present_key_3`."""
    return tuple(sorted(re.findall(r"[a-z]+|\d+", _TIME_WORDS.sub(" ", port.name.lower()))))


def _continued(output: Value, inputs: set[Value]) -> Value | None:
    """The nearest of the inputs that the output is made from, and could replace."""
    values = [as_value(output)]
    for _ in range(_FARTHEST_CACHE):
        values = [each for value in values if value.node.op_type != "Shape" for each in value.node.inputs if each]
        for value in values:
            if value in inputs and are_compatible(value.type, output.type):
                return value
    return None


def _unrecognised(model: Model, reason: str) -> ModelError:
    found = f"  found inputs:     {_listed(model.inputs)}\n  found outputs:    {_listed(model.outputs)}"
    return ModelError(f"model {model.name!r} is not a decoder that can be run: {reason}\n{_EXPECTED}\n{found}")


def _listed(ports: Sequence[Value]) -> str:
    more = f" and {len(ports) - _MOST_LISTED} more" if len(ports) > _MOST_LISTED else ""
    return (", ".join(f"{port.name}: {port.type}" for port in ports[:_MOST_LISTED]) or "none") + more
