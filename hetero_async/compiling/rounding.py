"""Where two right results may part: at random numbers, at quantisers, and at operators that jump."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from ..graph.model import Model
from ..graph.node import Node, Parameter, Value, constant_of
from ..graph.traits import is_random, traits_of
from .closeness import is_float
from .pieces import Values

_NEAR_A_TIE = 0.1
"""In codes. An integer kernel rounds its bias and its scales, so it is further off than float32 would be."""


def draws(node: Node) -> bool:
    if not node.is_onnx and (meaning := node.shared_meaning()) and any(map(is_random, meaning.all_nodes())):
        return True
    return is_random(node) or any(draws(inner) for body in node.bodies for inner in body.get_ordered_ops())


def quantises(node: Node) -> bool:
    """Itself, or in a body."""
    return traits_of(node).quantises or any(
        quantises(inner) for body in node.bodies for inner in body.get_ordered_ops()
    )


def jumps(node: Node) -> bool:
    if not node.is_onnx:
        return bool((meaning := node.shared_meaning()) and any(map(jumps, meaning.get_ordered_ops())))
    is_widening = node.op_type in ("Cast", "CastLike") and node.outputs[0].dtype in (np.float32, np.float64)
    return traits_of(node).jumps and not is_widening


def may_amplify(model: Model) -> bool:
    """Whether a quantiser or a jump may see other roundings when calls share a run. Masks and sizes are exact."""
    data, rounded = set[Value | None](), set[Value | None]()
    for node in model.get_ordered_ops():
        if isinstance(node, Parameter):
            data.update(node.outputs)
            rounded.update(value for value in node.outputs if _holds_floats(value))
        elif not (data.isdisjoint(node.inputs) or node.op_type in ("Shape", "ShapeOf", "Size")):
            data.update(node.outputs)
            weights = (each for each in filter(None, node.inputs) if each not in data and _holds_floats(each))
            if not rounded.isdisjoint(node.inputs) or any(value.shape not in ((), (1,)) for value in weights):
                inner = [node, *(each for body in node.bodies for each in body.all_nodes())]
                if any(traits_of(each).quantises or (jumps(each) and not _narrows(each)) for each in inner):
                    return True
                rounded.update(node.outputs)
    return False


def _holds_floats(value: Value) -> bool:
    return value.dtype is None or not (value.dtype.kind in "biu" or value.dtype.hasobject)


def _narrows(node: Node) -> bool:
    return node.op_type in ("Cast", "CastLike", "Convert") and _holds_floats(node.outputs[0])


def amplified(nodes: Iterable[Node], plain: Collection[Node]) -> Iterable[Value | None]:
    """The values that both sides must go on from. The nodes that are not `plain` cannot be compared at all."""
    for node in nodes:
        if node not in plain:
            yield from (*node.inputs, *node.outputs)
        elif quantises(node):  # its input is often fused away, and its codes never are
            yield from node.outputs
        elif jumps(node):
            yield from (value for value in node.inputs if value and "float" in str(value.dtype))


def step_of(value: Value, found: Any, expected: Values) -> float:
    """The distance between two codes, if the value holds a quantiser's and rounding may have picked other ones."""
    node = value.node
    if not traits_of(node).quantises or value.dtype is None:
        return 0
    if node.is_onnx:
        return "float" not in value.dtype.name and _differs_only_at_ties(value, found, expected)
    low, high = map(constant_of, node.inputs[3:5])
    return 0 if low is None or high is None else np.abs(high - low).max() / (int(node.attributes["levels"]) - 1)


def _differs_only_at_ties(codes: Value, found: Any, expected: Values) -> bool:
    """True as well if that cannot be told."""
    if codes.node.op_type != "QuantizeLinear":
        return True
    x, scale = expected.get(codes.node.input_value(0)), constant_of(codes.node.inputs[1])
    if x is None or scale is None or scale.size != 1 or x.dtype != np.float32 or x.shape != np.shape(found):
        return True
    ratios = x[found != expected[codes]] / scale.item()
    return bool((np.abs(ratios - np.rint(ratios)) >= 0.5 - _NEAR_A_TIE).all())


def unrounded(values: Iterable[Value], plain: Collection[Node]) -> list[Value]:
    """What these nodes make for the quantisers that make these values."""
    sources = (value.node.input_value(0) for value in values if value.node.op_type == "QuantizeLinear")
    return [source for source in sources if source.node in plain]


def nudged(value: Any, share: float, seed: int | None) -> Any:
    """With a seed, each element moves its own way."""
    if not is_float(value):
        return value
    signs = 1 if seed is None else np.random.default_rng(seed).choice([-1, 1], value.shape)
    with np.errstate(over="ignore"):
        return np.asarray(value * (1 + share * signs), value.dtype)
