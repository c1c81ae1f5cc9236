"""What a node costs as far as is known without running it."""

import math
from collections.abc import Iterator

from ..device import Device
from ..graph.node import Node, Value, is_computing
from ..graph.transform.lowering import expansion
from .constants import Constants

CORES = "the CPU's cores"

_SHAPING = """Cast CastLike Concat ConstantOfShape Expand Flatten Gather Identity Range Reshape Shape Size Slice
    Split Squeeze Tile Transpose Unsqueeze"""
_ELEMENTWISE = """Abs Add And Ceil Clip Cos Div Dropout Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Min Mod Mul Neg Not Or PRelu Pow Reciprocal
    Relu Round Sigmoid Sign Sin Softplus Sqrt Sub Sum Tanh Where Xor"""
_LIGHT = frozenset(f"{_SHAPING} {_ELEMENTWISE}".split())
_GUESSED_SIZE = 16
_PRODUCTS_PER_ELEMENT = 32
"""How many multiplications inside a product take as long as one element of an elementwise operator."""


def resource_of(name: str, device: Device) -> str:
    """What a device's stages compete for."""
    return CORES if device.streams is None else name


def is_light(node: Node) -> bool:
    """Whether the node only moves elements or treats each alone, which costs no more than carrying them would."""
    if node.is_onnx:
        return not node.domain and node.op_type in _LIGHT
    meaning = expansion(node)
    return meaning is not None and all(map(is_light, filter(is_computing, meaning.get_ordered_ops())))


def _elements(value: Value) -> int:
    return math.prod(dim if isinstance(dim, int) else _GUESSED_SIZE for dim in value.shape or ())


def weights_of(node: Node, constants: Constants) -> Iterator[tuple[object, int]]:
    """The weights that a device holds for this node, each with its bytes once it is decompressed."""
    for value in node.inputs:
        if value and constants.covers(value) and value.dtype is not None:
            yield value, _elements(value) * value.dtype.itemsize
    for body in node.bodies:
        yield body, body.get_graph_size()


def guessed_work(node: Node) -> float:
    """In elements touched. It serves to cut a model into like parts, and to stand in for a missing measurement."""
    produced = sum(map(_elements, node.outputs))
    operand = node.inputs[1] if len(node.inputs) > 1 else None
    if operand is None or not operand.shape or is_light(node):
        return 1 + produced
    widest = max(dim if isinstance(dim, int) else _GUESSED_SIZE for dim in operand.shape)
    return 1 + produced * (1 + _elements(operand) / max(widest, 1) / _PRODUCTS_PER_ELEMENT)
