"""Nodes that the runtime loads, and then gets wrong or refuses to run."""

import numpy as np

from hetero_async.plugin import Model, Node, Value, constant_of, traits_of
from hetero_async.plugin.rewriting import operand

from ..runtimes.common import COMMON_FAULTS, SMALL_LOGARITHMS
from ..runtimes.rules import Rules, when
from .wide_integers import factor_count, is_whole_power, reads_large_integers

_IN_FLOAT64 = "would compute int64 in float64"


def unsafe_optimisers(model: Model) -> frozenset[str]:
    unsafe, has_bodies = set[str](), any(node.bodies for node in model.get_ordered_ops())
    for node in model.all_nodes():
        if node.op_type == "Resize" and (node.attributes.get("mode") == "cubic" or "axes" in node.attributes):
            # Moving a transposition past it gives a graph that does not load or does not run.
            unsafe |= {"TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"}
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm") and [*map(_is_decoded, node.inputs[:2])] == [
            True,
            False,
        ]:
            unsafe.add("WeightBiasQuantization")  # it would round weights that the model leaves in float
        elif node.op_type == "DequantizeLinear" and has_bodies:
            unsafe.add("QDQPropagationTransformer")  # it ends the process if a body reads a decoded value
    return frozenset(unsafe)


def _is_decoded(value: Value | None) -> bool:
    while value and traits_of(value.node).moves:
        value = value.node.inputs[0]
    return value is not None and value.node.op_type == "DequantizeLinear"


def _sizes(node: Node, index: int) -> list[int | None]:
    """Empty if the input is absent or of unknown rank."""
    value = operand(node, index)
    return [dim if isinstance(dim, int) else None for dim in (value.shape if value else None) or ()]


def _automatic_padding(node: Node) -> str | None:
    attributes = node.attributes
    if not attributes.get("auto_pad", "").startswith("SAME"):
        return None
    if any(dilation > 1 for dilation in attributes.get("dilations", ())):
        return "ignores dilations when it pads automatically"
    kernel = attributes.get("kernel_shape") or _sizes(node, 3 if node.op_type == "QLinearConv" else 1)[2:]
    harmless = 0 if node.op_type == "MaxPool" else 1
    gaps = (stride - size for stride, size in zip(attributes.get("strides", ()), kernel, strict=False) if size)
    return (
        "pads by a negative amount when the stride exceeds the kernel" if max(gaps, default=0) > harmless else None
    )


def _attention(node: Node) -> str | None:
    if (
        len(node.outputs) > 3
        and node.attributes.get("is_causal")
        and node.attributes.get("qk_matmul_output_mode") == 2
    ):
        return "reports masked scores as finite"
    mask, keys = _sizes(node, 3), _sizes(node, 1)
    if mask and keys and mask[-1] and keys[-2] and mask[-1] < keys[-2]:
        return "cannot pad a mask that is shorter than the keys"
    return None


def _seeded_dropout(node: Node) -> str | None:
    if "seed" not in node.attributes or (training := operand(node, 2)) is None:
        return None
    mode = constant_of(training)
    return "draws another mask from the seed than ONNX's reference" if mode is None or mode.any() else None


def _single_label(node: Node) -> str | None:
    labels = sum(len(value) for name, value in node.attributes.items() if name.startswith("classlabels_"))
    return "takes a lone label for the first of two" if labels < 2 else None


def _skipped_crop(node: Node) -> str | None:
    crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_skipped = crops and node.outputs[0].type.is_static and list(node.outputs[0].shape or ()) == _sizes(node, 0)
    return "does not crop when the shape stays as it is" if is_skipped else None


FAULTS = Rules[str](
    {
        "Attention": _attention,
        "AveragePool Conv ConvInteger LpPool MaxPool QLinearConv": _automatic_padding,
        "ConvInteger": when(lambda node: set(_sizes(node, 3)) - {1}, "takes only one zero point for the weights"),
        "Dropout": _seeded_dropout,
        # In float32 log-probabilities, which real models rank and add, an error of 1e-7 passes as rounding.
        "LogSoftmax": when(lambda node: node.outputs[0].dtype == np.float64, SMALL_LOGARITHMS),
        "MaxUnpool": when(lambda node: len(node.attributes.get("kernel_shape", ())) > 3, "unpools at most 3 axes"),
        "Pow": when(lambda node: is_whole_power(node) and not factor_count(node), _IN_FLOAT64),
        "ReduceMean ReduceProd ReduceSumSquare": when(reads_large_integers, _IN_FLOAT64),
        "Resize Upsample": _skipped_crop,
        "ai.onnx.ml::LinearClassifier ai.onnx.ml::SVMClassifier ai.onnx.ml::TreeEnsembleClassifier": _single_label,
    },
    COMMON_FAULTS,
)
