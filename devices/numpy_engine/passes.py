"""This device's own passes: weights in the form that BLAS wants, and a layout for each edge."""

import numpy as np

from ..kernels.elementwise import FUNCTIONS
from ..kernels.graph import FUSED, Edge, Graph, Op, fused
from ..kernels.namespace import FLOAT32
from ..kernels.patterns import private
from ..kernels.registry import HALVES
from .fused import centred_weights, exact_depth
from .layout import channels_last, contiguous

_CONVOLUTIONS = ("Conv", "ConvInteger", "ConvTranspose", "QLinearConv")
_KEEP_LAYOUT = frozenset(
    [
        *FUNCTIONS,
        *("AveragePool", "LpPool", "MaxPool", "Concat", "Pad", "Resize", "Upsample"),
        *("BatchNormalization", "ChannelAffine", "InstanceNormalization", "LRN"),
        *(
            "Cast",
            "Clip",
            "DequantizeLinear",
            "Div",
            "Max",
            "Mean",
            "Min",
            "Pow",
            "QuantizeLinear",
            "Sum",
            "WholePower",
        ),
        *(
            "Elu",
            "Gelu",
            "HardSigmoid",
            "HardSwish",
            "LeakyRelu",
            "Mish",
            "PRelu",
            "Relu",
            "Selu",
            "Softplus",
            "Swish",
        ),
    ]
)


def pack_weights(graph: Graph) -> None:
    packed: dict[tuple[Edge | None, bool], Edge] = {}

    def pack(op: Op) -> list[Op] | None:
        at = 3 if op.is_a("QLinearConv") else 1
        edge, weights = op.input(at), op.constant(at)
        if edge is None or weights is None:
            return None
        if op.is_a("MatMulInteger"):
            return _packed_integers(op)
        is_convolution = op.is_a(*_CONVOLUTIONS)
        if not is_convolution and not op.is_a("Gemm", "MatMul"):
            return None
        if (edge, is_convolution) not in packed:
            weights = weights.astype(FLOAT32) if weights.dtype in HALVES else weights
            if is_convolution:
                weights = channels_last(weights)
            elif not weights.flags.f_contiguous:
                weights = contiguous(weights)
            packed[edge, is_convolution] = Edge.of(np.require(weights, requirements="A"), edge.name)
        op.inputs[at] = packed[edge, is_convolution]
        return [op]

    graph.rewrite(pack)


def _packed_integers(op: Op) -> list[Op] | None:
    weights, zero = op.constant(1), op.constant(3)
    if weights is None or weights.ndim != 2 or not weights.size or (op.input(3) and zero is None):
        return None
    weights = centred_weights(weights, zero)
    inputs = [op.inputs[0], Edge.of(weights, f"{op.name}/weight"), op.input(2)]
    return [fused("PackedMatMulInteger", inputs, [op], FUSED, depth=exact_depth(weights))]


def choose_layouts(graph: Graph, *, planar_outputs: bool) -> set[Edge]:
    """Adds a Reorder where a convolution reads a planar tensor, and returns the edges that are channels-last.

    Every kernel takes any strides, so a wrong guess here costs time and nothing else.
    """
    last: set[Edge] = set()
    reordered: dict[Edge, Edge] = {}

    def reorder(edge: Edge, to_last: bool) -> Op:
        name = f"{edge.name}/{'channels_last' if to_last else 'planar'}"
        return Op("Reorder", [edge], [Edge(name, edge.type)], {"channels_last": to_last}, FUSED, name=name)

    def lay_out(op: Op) -> list[Op] | None:
        x, result = op.input(0), op.outputs[0]
        if not op.is_a(*_CONVOLUTIONS) or x is None:
            perm = op.attributes.get("perm", ()) if op.is_a("Transpose") and x not in last else ()
            keeps = op.is_a(*_KEEP_LAYOUT) and any(
                edge in last and edge.rank == result.rank for edge in op.inputs if edge
            )
            if keeps or (len(perm) > 2 and perm == (0, len(perm) - 1, *range(1, len(perm) - 1))):
                last.add(result)
            return None
        last.add(result)
        if x in last:
            return None
        added = []
        if x not in reordered:
            added = [made := reorder(x, True)]
            if (reshape := private(x, "Reshape")) and len(reshape.inputs) == 2:
                made.op_type, made.inputs, made.attributes = (
                    "ReshapeChannelsLast",
                    reshape.inputs,
                    reshape.attributes,
                )
                made.name, made.origins = reshape.name, reshape.origins
            last.add(reordered.setdefault(x, made.outputs[0]))
        op.inputs[0] = reordered[x]
        return [*added, op]

    graph.rewrite(lay_out)
    if planar_outputs:
        restored = {edge: reorder(edge, False) for edge in graph.outputs if edge in last}
        graph.ops += restored.values()
        graph.outputs = [restored[edge].outputs[0] if edge in restored else edge for edge in graph.outputs]
        graph.prune()
    return last
