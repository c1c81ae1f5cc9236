"""Where two right results may part: at random numbers, at quantisers, and at operators that jump."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ..graph.node import Node, Value, constant_of
from ..graph.traits import is_random, traits_of
from .closeness import is_float


def draws(node: Node) -> bool:
    if not node.is_onnx and (meaning := node.shared_meaning()) and any(map(is_random, meaning.all_nodes())):
        return True
    return is_random(node) or any(draws(inner) for body in node.bodies for inner in body.get_ordered_ops())


def jumps(node: Node) -> bool:
    if not node.is_onnx:
        return bool((meaning := node.shared_meaning()) and any(map(jumps, meaning.get_ordered_ops())))
    is_widening = node.op_type in ("Cast", "CastLike") and node.outputs[0].dtype in (np.float32, np.float64)
    return traits_of(node).jumps and not is_widening


def amplified(nodes: Iterable[Node], plain: Collection[Node]) -> Iterable[Value | None]:
    """The values that both sides must go on from. The nodes that are not `plain` cannot be compared at all."""
    for node in nodes:
        if node not in plain:
            yield from (*node.inputs, *node.outputs)
        elif traits_of(node).quantises:  # its input is often fused away, and its codes never are
            yield from node.outputs
        elif jumps(node):
            yield from (value for value in node.inputs if value and "float" in str(value.dtype))


def step_of(value: Value) -> float:
    """The distance between two codes, if the value holds a quantiser's."""
    node = value.node
    if not traits_of(node).quantises or value.dtype is None:
        return 0
    if node.is_onnx:
        return "float" not in value.dtype.name
    low, high = map(constant_of, node.inputs[3:5])
    return 0 if low is None or high is None else np.abs(high - low).max() / (int(node.attributes["levels"]) - 1)


def nudged(value: Any, share: float, seed: int | None) -> Any:
    """With a seed, each element moves its own way."""
    if not is_float(value):
        return value
    signs = 1 if seed is None else np.random.default_rng(seed).choice([-1, 1], value.shape)
    with np.errstate(over="ignore"):
        return np.asarray(value * (1 + share * signs), value.dtype)
