"""This device's own passes: weights in the form that BLAS wants, and a layout for each edge."""

import numpy as np

from hetero_async.plugin import Model, Node, Result, Value
from hetero_async.plugin.rewriting import (
    FUSED,
    Replacement,
    added,
    array_at,
    fixed,
    fused,
    is_a,
    operand,
    private,
    rank_of,
    rewrite,
    sources,
    with_operand,
)

from ..kernels.elementwise import FUNCTIONS
from ..kernels.namespace import FLOAT32
from ..kernels.registry import HALVES
from .fused import centred_weights, exact_depth
from .layout import channels_last, contiguous

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
_WEIGHTED = (*_CONVOLUTIONS, "Gemm", "MatMul", "MatMulInteger")
_KEEP_LAYOUT = (
    *FUNCTIONS,
    *("AveragePool", "LpPool", "MaxPool", "Concat", "Pad", "Resize", "Upsample"),
    *("BatchNormalization", "ChannelAffine", "InstanceNormalization", "LRN"),
    *("Cast", "Clip", "DequantizeLinear", "Div", "Max", "Mean", "Min", "Pow", "QuantizeLinear", "Sum"),
    *("Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu", "Selu", "Softplus"),
    *("Swish", "WholePower"),
)


def pack_weights(graph: Model) -> None:
    packed: dict[tuple[int, bool], Value] = {}

    def pack(op: Node) -> Replacement:
        if not is_a(op, *_WEIGHTED):
            return None
        at = 3 if is_a(op, "QLinearConv") else 1
        edge, weights = operand(op, at), array_at(op, at)
        if edge is None or weights is None:
            return None
        if is_a(op, "MatMulInteger"):
            return _packed_integers(op)
        is_convolution = is_a(op, *_CONVOLUTIONS)
        if (key := (id(weights), is_convolution)) not in packed:
            weights = weights.astype(FLOAT32) if weights.dtype in HALVES else weights
            if is_convolution:
                weights = channels_last(weights)
            elif not weights.flags.f_contiguous:
                weights = contiguous(weights)
            packed[key] = fixed(np.require(weights, requirements="A"), edge.name)
        return with_operand(op, at, packed[key])

    rewrite(graph, pack)


def _packed_integers(op: Node) -> Replacement:
    weights, zero = array_at(op, 1), array_at(op, 3)
    if weights is None or weights.ndim != 2 or not weights.size or (operand(op, 3) and zero is None):
        return None
    weights = centred_weights(weights, zero)
    inputs = [op.inputs[0], fixed(weights, f"{op.name}/weight"), operand(op, 2)]
    return fused("PackedMatMulInteger", inputs, [op], FUSED, depth=exact_depth(weights))


def choose_layouts(graph: Model, *, planar_outputs: bool) -> set[Value]:
    """Adds a Reorder where a convolution reads a planar tensor, and returns the edges that are channels-last.

    Every kernel takes any strides, so a wrong guess here costs time and nothing else.
    """
    last: set[Value] = set()
    reordered: dict[Value, Value] = {}

    def reorder(edge: Value, to_last: bool) -> Value:
        name = f"{edge.name}/{'channels_last' if to_last else 'planar'}"
        return added("Reorder", [edge], name, edge.type, FUSED, channels_last=to_last)

    def lay_out(op: Node) -> Replacement:
        x, result = operand(op, 0), op.outputs[0]
        if not is_a(op, *_CONVOLUTIONS) or x is None:
            perm = op.attributes.get("perm", ()) if is_a(op, "Transpose") and x not in last else ()
            keeps = (
                not last.isdisjoint(op.inputs)
                and is_a(op, *_KEEP_LAYOUT)
                and any(edge in last and rank_of(edge) == rank_of(result) for edge in op.inputs if edge)
            )
            if keeps or (len(perm) > 2 and perm == (0, len(perm) - 1, *range(1, len(perm) - 1))):
                last.add(result)
            return None
        if x in last:
            last.add(result)
            return None
        if x not in reordered:
            if (reshape := private(x, "Reshape")) and len(reshape.inputs) == 2:
                (reordered[x],) = fused(
                    "ReshapeChannelsLast", reshape.inputs, [reshape], FUSED, **reshape.attributes
                )
                reordered[x].name = f"{x.name}/channels_last"
            else:
                reordered[x] = reorder(x, True)
        outputs = with_operand(op, 0, reordered[x])
        last.update((reordered[x], outputs[0]))
        return outputs

    rewrite(graph, lay_out)
    if planar_outputs and not last.isdisjoint(outputs := sources(graph)):
        planar = {edge: reorder(edge, False) for edge in dict.fromkeys(outputs) if edge in last}
        graph.results = [Result(planar.get(edge, edge)) for edge in outputs]
    return last
