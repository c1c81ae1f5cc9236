"""This device's own passes."""

import numpy as np
import torch

from hetero_async.plugin import DType, Model, Node, TensorType, Value, dtype_code
from hetero_async.plugin.rewriting import (
    FUSED,
    Replacement,
    added,
    array_at,
    array_of,
    either_way,
    fixed,
    fused,
    is_a,
    operand,
    private,
    rewrite,
    with_operand,
)

from ..kernels.namespace import FLOAT32
from .tensors import TORCH_DTYPES

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul", "ScaledAttention")
_FOLLOWERS = (
    *("Add", "AveragePool", "Gelu", "GlobalAveragePool", "HardSwish", "LayerNormalization", "LeakyRelu", "MaxPool"),
    *("Concat", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    *("Relu", "Sigmoid", "Swish", "Tanh"),
)
"""They run in 16 bits if all that they read is in 16 bits already."""


def fuse_bias(add: Node) -> Replacement:
    for product, bias in either_way(add) if is_a(add, "Add") and not add.attributes else ():
        matmul = private(product, "MatMul")
        weights = array_at(matmul, 1) if matmul else None
        if matmul and weights is not None and weights.ndim == 2 and bias.type.shape == weights.shape[1:]:
            return fused("Linear", [*matmul.inputs, bias], [matmul, add], FUSED)
    return None


def prepare_masks(graph: Model, half: DType | None) -> None:
    """Once for each mask, however many layers read it."""
    prepared: dict[Value, Value] = {}

    def prepare(op: Node) -> Replacement:
        if not is_a(op, "ScaledAttention") or (mask := operand(op, 3)) is None:
            return None
        if mask not in prepared:
            like = half if _is_lowered(op) else None
            ready = mask.type if like is None else TensorType(like, mask.type.shape)
            prepared[mask] = added("AttentionMask", [mask], f"{mask.name}/ready", ready, FUSED, like=like)
        return with_operand(op, 3, prepared[mask])

    rewrite(graph, prepare)


def _is_single(edge: Value | None) -> bool:
    return edge is not None and edge.dtype is not None and edge.dtype == FLOAT32


def _is_lowered(op: Node) -> bool:
    return is_a(op, *_PRODUCTS) and all(map(_is_single, filter(None, op.inputs[:3])))


def lower_precision(graph: Model, half: DType) -> None:
    """Products run in 16 bits. Their results stay so until an op needs float32, or they leave the graph."""
    lowered: dict[Value | None, Value] = {}
    largest = torch.finfo(TORCH_DTYPES[half]).max

    def cast(source: Value, name: str, dtype: DType) -> Value:
        target = added("Cast", [source], f"{name}/cast", TensorType(dtype, source.shape), to=dtype_code(dtype))
        target.name = name
        return target

    def narrowed(edge: Value | None) -> Value | None:
        if edge is None or not _is_single(edge):
            return edge
        if edge not in lowered:
            array = array_of(edge)
            lowered[edge] = (
                cast(edge, f"{edge.name}/{half}", half) if array is None else fixed(array.astype(half), edge.name)
            )
        return lowered[edge]

    def follows(op: Node) -> bool:
        floats = [edge for edge in op.inputs if edge and (edge.dtype is None or _is_single(edge))]
        computed = [edge for edge in floats if array_of(edge) is None]
        fit = all(np.abs(array).max(initial=0) <= largest for array in map(array_of, floats) if array is not None)
        is_narrow = bool(computed) and all(edge in narrow for edge in computed)
        return is_a(op, *_FOLLOWERS) and is_narrow and fit and all(map(_is_single, op.outputs[:1]))

    narrow: set[Value] = set()

    def lower(op: Node) -> Replacement:
        if is_a(op, "Shape", "Size") and op.inputs[0] in narrow:
            return with_operand(op, 0, lowered[op.inputs[0]])
        if not (_is_lowered(op) or (len(op.outputs) == 1 and follows(op))):
            return None
        (result,) = op.copy([narrowed(edge) for edge in op.inputs]).outputs
        name = result.name
        result.name, result.type = f"{name}/{half}", TensorType(half, result.shape)
        narrow.add(wide := cast(result, name, FLOAT32))  # dropped unless something reads it
        lowered[wide] = result
        return [wide]

    rewrite(graph, lower)
