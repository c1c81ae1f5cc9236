"""Nodes that the runtime loads, and then gets wrong or refuses to run."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from hetero_async.plugin import Model, Node, Value, constant_of, traits_of

from ..resizing import resize_fault
from .wide_integers import factor_count, is_whole_power, may_be_large

_Rule: TypeAlias = Callable[[Node], str | None]
_RULES: dict[str, list[_Rule]] = {}


def fault(node: Node) -> str | None:
    return next(filter(None, (rule(node) for rule in _RULES.get(node.qualified_type, ()))), None)


def unsafe_optimisers(model: Model) -> frozenset[str]:
    unsafe = set[str]()
    for node in model.all_nodes():
        if node.op_type == "Resize" and (node.attributes.get("mode") == "cubic" or "axes" in node.attributes):
            # Moving a transposition past it gives a graph that does not load or does not run.
            unsafe |= {"TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider"}
        elif node.op_type in ("Conv", "ConvTranspose", "Gemm") and [*map(_is_decoded, node.inputs[:2])] == [
            True,
            False,
        ]:
            unsafe.add("WeightBiasQuantization")  # it would round weights that the model leaves in float
    return frozenset(unsafe)


def _is_decoded(value: Value | None) -> bool:
    while value and traits_of(value.node).moves:
        value = value.node.inputs[0]
    return value is not None and value.node.op_type == "DequantizeLinear"


def _rule(*op_types: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        for op_type in op_types:
            _RULES.setdefault(op_type, []).append(rule)
        return rule

    return register


def _input(node: Node, index: int) -> Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def _sizes(node: Node, index: int) -> list[int | None]:
    """Empty if the input is absent or of unknown rank."""
    value = _input(node, index)
    return [dim if isinstance(dim, int) else None for dim in (value.shape if value else None) or ()]


@_rule("AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool", "QLinearConv")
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


@_rule("Attention")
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


@_rule("ConvInteger")
def _zero_point_per_channel(node: Node) -> str | None:
    return "takes only one zero point for the weights" if any(size != 1 for size in _sizes(node, 3)) else None


@_rule("Dropout")
def _seeded_dropout(node: Node) -> str | None:
    if "seed" not in node.attributes or (training := _input(node, 2)) is None:
        return None
    mode = constant_of(training)
    return "draws another mask from the seed than ONNX's reference" if mode is None or mode.any() else None


@_rule("LogSoftmax", "SoftmaxCrossEntropyLoss")
def _small_logarithms(node: Node) -> str | None:
    """In float32 log-probabilities, which real models rank and add, an error of 1e-7 passes as rounding."""
    matters = node.op_type != "LogSoftmax" or node.outputs[0].dtype == np.float64
    return "rounds the logarithm of a probability near 1 to zero" if matters else None


@_rule("MaxUnpool")
def _unpooling_rank(node: Node) -> str | None:
    return "unpools at most 3 axes" if len(node.attributes.get("kernel_shape", ())) > 3 else None


@_rule("Pow")
def _integer_power(node: Node) -> str | None:
    return "would compute int64 in float64" if is_whole_power(node) and not factor_count(node) else None


@_rule("ReduceMean", "ReduceProd", "ReduceSumSquare")
def _integer_reduction(node: Node) -> str | None:
    data = _input(node, 0)
    return "would compute int64 in float64" if data and data.dtype == np.int64 and may_be_large(data) else None


@_rule("ai.onnx.ml::LinearClassifier", "ai.onnx.ml::SVMClassifier", "ai.onnx.ml::TreeEnsembleClassifier")
def _single_label(node: Node) -> str | None:
    labels = sum(len(value) for name, value in node.attributes.items() if name.startswith("classlabels_"))
    return "takes a lone label for the first of two" if labels < 2 else None


@_rule("Resize", "Upsample")
def _skipped_resize(node: Node) -> str | None:
    crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops and node.outputs[0].type.is_static and list(node.outputs[0].shape or ()) == _sizes(node, 0):
        return "does not crop when the shape stays as it is"
    return resize_fault(node)
