"""This device's own passes."""

import numpy as np
import torch

from hetero_async.plugin import DType, TensorType, dtype_code

from ..kernels.graph import FUSED, Edge, Graph, Op, fused
from ..kernels.namespace import FLOAT32
from ..kernels.patterns import either_way, private
from .tensors import TORCH_DTYPES

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "Linear", "MatMul", "ScaledAttention")
_FOLLOWERS = (
    *("Add", "AveragePool", "Gelu", "GlobalAveragePool", "HardSwish", "LayerNormalization", "LeakyRelu", "MaxPool"),
    *("Concat", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"),
    *("Relu", "Sigmoid", "Swish", "Tanh"),
)
"""They run in 16 bits if all that they read is in 16 bits already."""


def fuse_bias(add: Op) -> list[Op] | None:
    for product, bias in either_way(add) if add.is_a("Add") and not add.attributes else ():
        matmul = private(product, "MatMul")
        weights = matmul.constant(1) if matmul else None
        if matmul and weights is not None and weights.ndim == 2 and bias.type.shape == weights.shape[1:]:
            return [fused("Linear", [*matmul.inputs, bias], [matmul, add], FUSED)]
    return None


def prepare_masks(graph: Graph, half: DType | None) -> None:
    """Once for each mask, however many layers read it."""
    prepared: dict[Edge, Op] = {}

    def prepare(op: Op) -> list[Op] | None:
        if not op.is_a("ScaledAttention") or (mask := op.input(3)) is None:
            return None
        added = []
        if mask not in prepared:
            like = half if _is_lowered(op) else None
            ready = Edge(f"{mask.name}/ready", mask.type if like is None else TensorType(like, mask.type.shape))
            added = [
                prepared.setdefault(
                    mask, Op("AttentionMask", [mask], [ready], {"like": like}, FUSED, name=ready.name)
                )
            ]
        op.inputs[3] = prepared[mask].outputs[0]
        return [*added, op]

    graph.rewrite(prepare)


def _is_single(edge: Edge | None) -> bool:
    return edge is not None and edge.dtype is not None and edge.dtype == FLOAT32


def _is_lowered(op: Op) -> bool:
    return op.is_a(*_PRODUCTS) and all(map(_is_single, filter(None, op.inputs[:3])))


def lower_precision(graph: Graph, half: DType) -> None:
    """Products run in 16 bits. Their results stay so until an op needs float32, or they leave the graph."""
    lowered: dict[Edge | None, Edge] = {}
    largest = torch.finfo(TORCH_DTYPES[half]).max

    def twin(edge: Edge) -> Edge:
        return Edge(f"{edge.name}/{half}", TensorType(half, edge.type.shape))

    def cast(source: Edge, target: Edge, dtype: DType) -> Op:
        return Op("Cast", [source], [target], {"to": dtype_code(dtype)}, name=f"{target.name}/cast")

    def follows(op: Op) -> bool:
        floats = [edge for edge in op.inputs if edge and (edge.dtype is None or _is_single(edge))]
        computed = [edge for edge in floats if edge.constant is None]
        fit = all(np.abs(edge.constant).max(initial=0) <= largest for edge in floats if edge.constant is not None)
        is_narrow = bool(computed) and all(edge in narrow for edge in computed)
        return op.is_a(*_FOLLOWERS) and is_narrow and fit and all(map(_is_single, op.outputs[:1]))

    narrow: set[Edge] = set()

    def lower(op: Op) -> list[Op] | None:
        if op.is_a("Shape", "Size") and op.inputs[0] in narrow:
            op.inputs[0] = lowered[op.inputs[0]]
            return [op]
        if not (_is_lowered(op) or (len(op.outputs) == 1 and follows(op))):
            return None
        before = []
        for position, edge in enumerate(op.inputs):
            if edge is None or not _is_single(edge):
                continue
            if edge not in lowered and edge.constant is not None:
                lowered[edge] = Edge.of(edge.constant.astype(half), edge.name)
            elif edge not in lowered:
                before.append(cast(edge, lowered.setdefault(edge, twin(edge)), half))
            op.inputs[position] = lowered[edge]
        (wide,) = op.outputs
        narrow.add(wide)
        op.outputs = [lowered.setdefault(wide, twin(wide))]
        return [*before, op, cast(op.outputs[0], wide, FLOAT32)]  # dropped unless something reads it

    graph.rewrite(lower)
