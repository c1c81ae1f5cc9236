"""The nodes that multiply by weights, each together with the normalisation and the bias that follow it."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np
from attrs import define

from ..graph.model import Model
from ..graph.node import Node, Value, constant_of
from ..graph.types import Array
from ..planning.constants import find_constants

Readers: TypeAlias = Mapping[Value, list[Node]]

_RESHAPING = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


@define(eq=False)
class Product:
    node: Node
    weights: Array
    """By output channel, then input channel, then place in the window, as a convolution has them."""
    bias: Array
    output: Value
    """That of the last node which the weights and the bias have absorbed."""

    @property
    def input(self) -> Value:
        return self.node.input_value(0)

    @property
    def is_convolution(self) -> bool:
        return self.node.op_type == "Conv"

    @property
    def axis(self) -> int:
        """Where its input and its output have their channels."""
        return 1 if self.is_convolution else -1

    @property
    def grouped(self) -> Array:
        """The weights by group, output channel, input channel and place in the window."""
        groups = self.node.attributes.get("group", 1)
        return self.weights.reshape(groups, -1, self.weights.shape[1], self.weights[0, 0].size)


def readers_in(model: Model) -> Readers:
    """Unlike `Value.readers`, these are all part of the model."""
    readers: dict[Value, list[Node]] = {}
    for node in model.get_ordered_ops():
        readers.update((value, []) for value in node.outputs)
        for value in filter(None, node.inputs):
            readers[value].append(node)
    return readers


def find_products(model: Model, readers: Readers, wanted: Callable[[Node], bool]) -> list[Product]:
    order = model.get_ordered_ops()
    fixed = find_constants(order).floating  # a runtime computes these once
    products = list(filter(None, (_product(node) for node in order if node not in fixed and wanted(node))))
    with np.errstate(all="ignore"):
        for product in products:
            while len(following := readers[product.output]) == 1 and _absorb(product, following[0]):
                product.output = following[0].outputs[0]
    return [each for each in products if np.isfinite(each.weights).all() and np.isfinite(each.bias).all()]


def stored_floats(value: Value | None) -> Array | None:
    """The contents of a weight, which a file may hold transposed or in a narrower float."""
    if value is None or value.dtype is None or "float" not in value.dtype.name:
        return None
    if (array := constant_of(value)) is not None:
        return array
    node = value.node
    if node.qualified_type not in ("Cast", "Transpose", *_RESHAPING) or not value.type.is_static:
        return None
    if (array := stored_floats(node.inputs[0])) is None:
        return None
    if node.op_type == "Transpose":
        return array.transpose(node.attributes.get("perm"))
    return array.astype(value.dtype, copy=False).reshape(value.get_shape())


def _product(node: Node) -> Product | None:
    if node.qualified_type not in ("Conv", "Gemm", "MatMul") or node.attributes.get("transA"):
        return None
    data, second, third = node.input_value(0), *(*node.inputs, None)[1:3]
    if data.node.op_type == "DequantizeLinear" or len(data.shape or ()) < 2:
        return None
    weights = stored_floats(second)
    if weights is None or weights.dtype != np.float32 or not weights.size:
        return None
    if node.op_type != "Conv":
        if weights.ndim != 2:
            return None
        weights = weights if node.attributes.get("transB") else weights.T
    if (alpha := node.attributes.get("alpha", 1)) != 1:
        weights = weights * np.float32(alpha)
    product = Product(node, weights, np.zeros(len(weights), np.float32), node.outputs[0])
    if third is not None:
        bias = stored_floats(third) if product.is_convolution else _by_channel(product, third)
        if bias is None:
            return None
        product.bias = bias * np.float32(node.attributes.get("beta", 1))
    return product


def _by_channel(product: Product, value: Value | None) -> Array | None:
    """An operand as a vector, if it is a weight that varies only along the channels of the product's output."""
    array, rank = stored_floats(value), len(product.input.shape or ())
    if array is None or array.ndim > rank:
        return None
    channels = (*[1] * (rank - array.ndim), *array.shape)[product.axis]
    fits = array.size == channels and channels in (1, len(product.bias))
    return np.broadcast_to(array.ravel(), product.bias.shape) if fits else None


def _absorb(product: Product, node: Node) -> bool:
    others = [value for value in node.inputs if value is not product.output]
    if node.affinity != product.node.affinity:
        return False
    if node.qualified_type == "Add" and (term := _by_channel(product, others[0])) is not None:
        product.bias = product.bias + term
        return True
    if node.qualified_type == "Mul" and (factor := _by_channel(product, others[0])) is not None:
        _multiply(product, factor)
        return True
    if node.qualified_type != "BatchNormalization" or len(node.outputs) > 1 or node.attributes.get("training_mode"):
        return False
    arrays = [each for each in map(stored_floats, others) if each is not None and each.shape == product.bias.shape]
    if len(arrays) != 4 or not (product.is_convolution or len(product.input.shape or ()) == 2):
        return False
    scale, shift, mean, variance = np.array(arrays, np.float32)
    factor = scale / np.sqrt(variance + np.float32(node.attributes.get("epsilon", 1e-5)))
    _multiply(product, factor)
    product.bias = product.bias + shift - mean * factor
    return True


def _multiply(product: Product, factor: Array) -> None:
    product.weights, product.bias = (product.weights.T * factor).T, product.bias * factor
