"""The operators that ONNX Runtime's optimiser and quantisers write. ONNX has no schemas for them, so their
element types are here too."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...node import Node
from ...types import DType
from ..expressions import Dim, at_most, equal, maximum
from ..facts import Dims, Misfit, Unknown
from ..site import Outcome, Rule, Site, qualified, replaced, rule
from . import elementwise, images, indexing, layers

MICROSOFT = "com.microsoft"

_TypeSource: TypeAlias = int | type[Any] | tuple[int, type[Any]]
"""The input whose element type an output has, a fixed type, or an input and the type to use in its absence."""

_TYPES: dict[str, tuple[_TypeSource, ...]] = {
    "LayerNormalization": (0, np.float32),  # it writes this in opsets that lack it
    "SimplifiedLayerNormalization": (1, np.float32),
}


def element_types(node: Node) -> list[DType | None] | None:
    """Of each output. None if the operator is not among these."""
    if (sources := _TYPES.get(node.qualified_type)) is None:
        return None

    def resolved(source: _TypeSource) -> DType | None:
        if isinstance(source, type):
            return np.dtype(source)
        position, otherwise = source if isinstance(source, tuple) else (source, None)
        value = node.inputs[position] if position < len(node.inputs) else None
        return value.dtype if value else np.dtype(otherwise) if otherwise else None

    return [resolved(sources[min(index, len(sources) - 1)]) for index in range(len(node.outputs))]


def _vendor(names: str, *types: _TypeSource) -> Callable[[Rule], Rule]:
    """The last of `types` goes for all further outputs. With none, they have that of input 0."""
    _TYPES.update(dict.fromkeys(qualified(names, MICROSOFT), types or (0,)))
    return rule(names, MICROSOFT)


_vendor("Gelu QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuickGelu")(elementwise.unary)
_vendor("QuantizeLinear", (2, np.uint8))(elementwise.quantise)
_vendor("DequantizeLinear", 1)(elementwise.quantise)
_vendor("FusedConv")(images.convolution)
_vendor("FusedGemm")(layers.gemm)


@_vendor("BiasGelu FastGelu")
def biased(site: Site) -> Dims:
    if site.get(1):
        site.same_dims(site.dims(1), site.dims()[-1:])
    return site.dims()


@_vendor("QLinearAdd QLinearMul")
def quantised_pair(site: Site) -> Dims:
    return site.broadcast(site.dims(), site.dims(3))


@_vendor("QLinearWhere", 1)
def quantised_choice(site: Site) -> Dims:
    return site.broadcast(site.dims(), site.dims(1), site.dims(4))


@_vendor("QLinearConcat", 1)
def quantised_concat(site: Site) -> Dims:
    return indexing.concatenated(site, [site.dims(position) for position in range(2, len(site.inputs), 3)])


@_vendor("QLinearAveragePool QLinearGlobalAveragePool")
def quantised_pool(site: Site) -> Outcome:
    if site.attribute("channels_last") or site.attribute("ceil_mode"):
        raise Unknown
    return images.pool(site)[0] if site.attribute("kernel_shape") else images.global_pool(site)


@_vendor("SkipLayerNormalization SkipSimplifiedLayerNormalization", 0, np.float32, np.float32, 0)
def skip_normalisation(site: Site) -> list[Outcome]:
    dims = site.dims(0, range(2, 4))
    site.stretch(site.dims(1), dims)
    site.same_dims(site.dims(2), dims[-1:])
    return [dims, (*dims[:-1], 1), (*dims[:-1], 1), dims]


@_vendor("EmbedLayerNormalization", 2, np.int32, 2)
def embedding(site: Site) -> list[Outcome]:
    (rows, length), (words, width) = site.dims(0, 2), site.dims(2, 2)
    site.lies_between(site[0], 0, words - 1, "an index")
    for position in (1, 7):
        if site.get(position):
            site.same_dims(site.dims(position), (rows, length))
    if site.get(1):
        site.lies_between(site[1], 0, site.dims(4, 2)[0] - 1, "an index")
    positions = site.dims(3, 2)[0]
    if site.get(8):
        site.stretch(site.dims(8), (rows, length))
        site.lies_between(site[8], 0, positions - 1, "a position")
    else:
        site.need(at_most(length, positions), "is given {} positions, and its table has {}", length, positions)
    return [(rows, length, width), (rows,), (rows, length, width)]


@_vendor("FusedMatMul")
def fused_matmul(site: Site) -> Dims:
    def arranged(position: int, side: str) -> Dims:
        dims = site.dims(position)
        if site.attribute(f"transBatch{side}") and len(dims) > 2:
            dims = (*dims[1:-1], dims[0], dims[-1])
        return (*dims[:-2], *dims[-2:][::-1]) if site.attribute(f"trans{side}") else dims

    return layers.matrix_product(site, arranged(0, "A"), arranged(1, "B"))


@_vendor("DynamicQuantizeMatMul")
@_vendor("MatMulIntegerToFloat", 2)
def quantised_matmul(site: Site) -> Dims:
    return layers.matrix_product(site, site.dims(), site.dims(1))


@_vendor("MatMulBnb4 MatMulNBits")
def packed_matmul(site: Site) -> Dims:
    return layers.matrix_product(site, site.dims(), (site.attribute("K"), site.attribute("N")))


@_vendor("QGemm", (8, np.float32))
def quantised_gemm(site: Site) -> Dims:
    return layers.matrix_product(site, layers.matrix(site, 0, "transA"), layers.matrix(site, 3, "transB"))


@_vendor("GatherBlockQuantized", 2)
def packed_gather(site: Site) -> Dims:
    dims, axis = site.dims(), site.attribute("gather_axis", 0) % max(len(site.dims()), 1)
    if site[0].dtype == np.uint8:  # several codes to a byte
        dims = (*dims[:-1], dims[-1] * (8 // site.attribute("bits", 4)))
    site.indexes(site[1], dims[axis])
    return replaced(dims, axis, *site.dims(1))


@_vendor("RotaryEmbedding")
def rotary_embedding(site: Site) -> Dims:
    dims = site.dims(0, range(3, 5))
    if site[1].count != 1 and len(site.dims(1)) == 2:
        site.same_dims(site.dims(1), (dims[0], dims[-2]))
    site.lies_between(site[1], 0, site.dims(2, 2)[0] - 1, "a position")
    return dims


@_vendor("Attention")
@_vendor("QAttention", 2)
def packed_attention(site: Site) -> list[Outcome]:
    """It multiplies by the weights of the queries, keys and values itself."""
    (rows, length, features), (inner, width) = site.dims(0, 3), site.dims(1, 2)
    site.same(features, inner, "inner sizes")
    mask, past = (3, 4) if site.node.op_type == "Attention" else (5, 8)
    widths, heads = site.attribute("qkv_hidden_sizes") or [width // 3] * 3, site.attribute("num_heads")
    total = length
    if site.get(past):
        site.same(site.dims(past, 5)[1], rows, "numbers of rows")
        total = site.dims(past)[3] + (0 if site.attribute("past_present_share_buffer") else length)
    if site.get(mask) and len(site.dims(mask)) == 2 and not site.attribute("past_present_share_buffer"):
        site.stretch(site.dims(mask), (rows, total))
    return [(rows, length, widths[2]), (2, rows, heads, total, widths[1] // heads)]


@_vendor("MultiHeadAttention")
def attention(site: Site) -> list[Outcome]:
    query, heads = site.dims(0, range(3, 6)), site.attribute("num_heads")
    rows, length = query[:2]
    key_size = value_size = query[-1] if len(query) == 5 else query[2] // heads
    keys: Dim = length
    if site.get(1):
        key = site.dims(1, range(3, 6))
        site.same(key[0], rows, "numbers of rows")
        keys = key[2 if len(key) == 4 else 1]
    if site.get(2):
        value = site.dims(2, range(3, 5))
        site.same(value[0], rows, "numbers of rows")
        site.same(value[-2], keys, "numbers of keys and values")
        value_size = value[-1] if len(value) == 4 else value[-1] // heads
    if site.get(6):
        site.same(site.dims(6, 4)[0], rows, "numbers of rows")
        keys = site.dims(6)[2] + (0 if site.get(8) else keys)  # with input 8 the cache is written in place
    return [(rows, length, heads * value_size), (rows, heads, keys, key_size), (rows, heads, keys, value_size)]


@_vendor("GroupQueryAttention", 0, 3, 4, 0)
def grouped_attention(site: Site) -> list[Outcome]:
    rows, length, width = site.dims(0, 3)
    heads, groups = site.attribute("num_heads"), site.attribute("kv_num_heads")
    if not (heads and groups):
        raise Misfit("is not told the number of heads")
    parts = heads if site.get(1) else heads + 2 * groups  # else all three are packed in input 0
    site.need(equal(width % parts, 0), f"cannot share {{}} features among {parts} heads", width)
    site.same(site[5].count, rows, "numbers of lengths and rows")
    result = rows, length, heads * (width // parts)
    if not site.get(3) or site.attribute("sliding_window_cache"):
        return [result]
    past = site.same_dims(site.dims(3, 4)[:3], site.dims(4, 4)[:3])
    site.same_dims(past[:2], (rows, groups))
    for position in (3, 4) if site[3].dtype == site[0].dtype else ():  # a quantised cache may be narrower
        site.same(site.dims(position)[3], width // parts, "head sizes")
    kept = maximum(past[2], site.entry(6))
    return [result, *(replaced(site.dims(position), 2, kept) for position in (3, 4))]
