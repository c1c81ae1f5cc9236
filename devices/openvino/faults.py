"""Operators, types and attributes that OpenVINO accepts and then gets wrong."""

from typing import Any

import ml_dtypes
import numpy as np

from hetero_async.plugin import (
    STRING,
    ConcatOutputDescription,
    Constant,
    GraphOp,
    If,
    InvariantInputDescription,
    Loop,
    MultiSubGraphOp,
    Node,
    SliceInputDescription,
    TensorIterator,
    TensorType,
    Value,
    constant_of,
    expansion,
    infer_types,
    isolated,
)
from hetero_async.plugin.rewriting import operand
from hetero_async.plugin.sizes import data_positions

from ..runtimes.common import COMMON_FAULTS, foreign_type
from ..runtimes.resizing import resize_fault
from ..runtimes.rules import Rule, Rules, always, layers, when

_MOST_AXES = 5
_CASTS = ("Cast", "CastLike", "Convert", "ConvertLike")
_PASS_EMPTY_TENSORS = (*_CASTS, "Concat", "Identity", "If", "Loop", "Shape", "ShapeOf", "Size")
"""For tensors that are empty in every call, which the compiler sees. `trust.py` is about those of one call."""


def fault(node: Node) -> str | None:
    for value in filter(None, (*node.inputs, *node.outputs)):
        if why := _type_fault(node, value):
            return why
    if _is_empty(node) and node.op_type not in _PASS_EMPTY_TENSORS:
        return "may crash on an empty tensor"
    return _body_fault(node) if isinstance(node, MultiSubGraphOp) else FAULTS(node)


def _is_empty(node: Node) -> bool:
    empty = [position for position, value in enumerate(node.inputs) if value and 0 in (value.shape or ())]
    is_data = bool(empty) and not set(empty).isdisjoint(data_positions(node))
    return is_data or any(0 in (value.shape or ()) for value in node.outputs)


def _type_fault(node: Node, value: Value) -> str | None:
    dtype = value.dtype
    if not isinstance(value.type, TensorType):
        return f"cannot exchange a {value.type}"
    if dtype is None:
        return None if value.node is node else f"the element type of {value.name!r} is unknown"
    if dtype == STRING or dtype.kind == "c":
        return f"cannot exchange {'string' if dtype == STRING else dtype} tensors"
    if dtype == np.dtype(np.float64):
        is_cast_weight = isinstance(value.node, Constant) and node.op_type in _CASTS
        is_narrowed = is_cast_weight and node.outputs[0].dtype == np.dtype(np.float32)
        return None if is_narrowed else "would compute float64 in float32"
    return None if dtype == ml_dtypes.bfloat16 else foreign_type(value, dtype)


def _body_fault(node: MultiSubGraphOp) -> str | None:
    if isinstance(node, GraphOp):
        return "unknown operator"
    if isinstance(node, Loop) and not node.negative_is_unlimited:
        count = constant_of(node.inputs[0])
        if count is not None and (count < 0).any():
            return "would take a negative trip count for no limit"
    is_open = isinstance(node, If) and constant_of(node.inputs[0]) is None
    is_unranked = is_open and any(value.shape is None for value in node.outputs)
    return "its branches may give different ranks" if is_unranked and _ranks_may_differ(node) else None


def _ranks_may_differ(node: Node) -> bool:
    """Ranks that only a call shows are tried now, while the node can still move to another device."""
    for rank in range(_MOST_AXES + 1):
        trial = isolated(node)
        for value in trial.inputs:
            if value.shape is None:
                value.type = TensorType(value.dtype, (None,) * rank)
        infer_types(trial, strict=False)
        for results in zip(*(body.results for body in trial.results[0].source.node.bodies), strict=True):
            if len({len(each.source.shape) for each in results if each.source.shape is not None}) > 1:
                return True
    return False


def loop_fault(node: Node) -> str | None:
    """Faults that the ONNX Loop which the node lowers to does not have."""
    if not isinstance(node, Loop | TensorIterator):
        return None
    is_scan = isinstance(node, TensorIterator) and node.is_onnx
    if is_scan and any(isinstance(each, InvariantInputDescription) for each in node.input_descriptions[0]):
        return "the body of a Scan cannot read values from outside"
    for walk in (*node.input_descriptions[0], *node.output_descriptions[0]):
        if isinstance(walk, SliceInputDescription | ConcatOutputDescription):
            ends = (walk.start, walk.end) if walk.stride > 0 else (walk.end, walk.start)
            if ends != (0, -1) or abs(walk.stride) != walk.part_size:
                return "it slices only whole axes, without gaps"
    return None


def is_mishandled_loop(node: Node) -> bool:
    """A TensorIterator also raises when its axis turns out to be empty."""
    return bool(loop_fault(node)) or (isinstance(node, TensorIterator) and node.get_num_iterations() <= 0)


def _right_only_at(**right: Any) -> Rule[str]:
    def rule(node: Node) -> str | None:
        wrong = (name for name in right if node.attributes.get(name, right[name]) != right[name])
        return next((f"computes {name}={node.attributes[name]!r} wrongly" for name in wrong), None)

    return rule


def _attention(node: Node) -> str | None:
    is_offset = node.attributes.get("is_causal") and (operand(node, 4) or operand(node, 6))
    return "misplaces the causal mask over cached keys" if is_offset else None


def _extreme(node: Node) -> str | None:
    is_tested = any(reader.op_type in ("Equal", "IsInf", "IsFinite") for reader in node.outputs[0].readers)
    is_float = node.outputs[0].dtype is None or node.outputs[0].dtype.kind not in "biu"
    return "gives the largest finite number for infinity" if is_tested and is_float else None


def _pool(node: Node) -> str | None:
    given, kernel = node.attributes.get, node.attributes.get("kernel_shape", ())
    if not given("ceil_mode"):
        return None
    windows = zip(kernel, given("strides", [1] * len(kernel)), given("pads", [0] * 8)[len(kernel) :], strict=False)
    if any(stride + pad > size for size, stride, pad in windows):
        return "may add a window that starts in the padding"
    return "counts cells beyond the padding" if given("count_include_pad") and len(kernel) > 2 else None


def _recurrence(node: Node) -> str | None:
    activations = () if node.domain else node.attributes.get("activations", ())
    half = len(activations) // 2
    if node.attributes.get("direction") == "bidirectional" and activations[:half] != activations[half:]:
        return "uses one direction's activations for both"
    if operand(node, 7):
        return "ignores peepholes"
    lengths = node.inputs[2 + (node.op_type == "LSTMSequence")] if node.domain else (*node.inputs, None, None)[4]
    is_fixed = constant_of(lengths) is not None and node.inputs[0] and node.inputs[0].type.is_static
    if lengths is None or is_fixed or not node.op_type.startswith("LSTM"):
        return None
    gates = str(node.attributes.get("activations", "")).strip("(' ").lower() or "sigmoid"
    is_usual = gates.startswith("sigmoid") and not float(node.attributes.get("clip", 0))
    return None if is_usual else "ignores lengths, which can be mended only for sigmoid gates without clipping"


def _interpolation(node: Node) -> str | None:
    meaning = expansion(node)
    resizes = [each for each in meaning.get_ordered_ops() if each.op_type == "Resize"] if meaning else []
    return next(filter(None, map(resize_fault, resizes)), None)


def _split(node: Node) -> str | None:
    shape = node.inputs[0] and node.inputs[0].shape
    axis = node.attributes.get("axis", 0)
    is_fixed = shape and -len(shape) <= axis < len(shape) and isinstance(shape[axis], int)
    return None if is_fixed or "num_outputs" not in node.attributes else "cannot split a dynamic axis unevenly"


def _squeeze(node: Node) -> str | None:
    has_axes = operand(node, 1) or "axes" in node.attributes
    is_unranked = not has_axes and not node.input_value(0).type.is_static
    return "the rank of its output is not known beforehand" if is_unranked else None


def _tile(node: Node) -> str | None:
    repeats, shape = node.inputs[1], node.outputs[0].shape
    if repeats is None or constant_of(repeats) is not None or (shape is not None and len(shape) <= 3):
        return None
    is_simple = repeats.known is not None and sum(count != 1 for count in repeats.known.tolist()) <= 2
    return None if is_simple else "leaves most of its output unset when many axes repeat"


def _fake_quantize(node: Node) -> str | None:
    data, *limits = node.inputs
    if constant_of(data) is not None or data is None:
        return None  # it is folded, by other code
    if len(data.shape or ()) == 2 and any(v and len(v.shape or ()) == 1 and v.shape != (1,) for v in limits):
        return "uses the first of its limits for all columns"
    low, high = map(constant_of, limits[:2])
    is_degenerate = low is not None and high is not None and max(low.size, high.size) > 1 and (low == high).any()
    return "gives NaN for a channel whose limits are equal" if is_degenerate else None


def _real_transform(node: Node) -> str | None:
    if not operand(node, 2):
        return None
    shape, axes, sizes = node.inputs[0] and node.inputs[0].shape, *map(constant_of, node.inputs[1:3])
    if shape and axes is not None and sizes is not None:
        dims = [shape[: -1 if node.op_type == "IRDFT" else None][axis] for axis in axes.tolist()]
        if node.op_type == "IRDFT" and isinstance(dims[-1], int):
            dims[-1] = 2 * dims[-1] - 2
        if all(size < 0 or (isinstance(dim, int) and size >= dim) for size, dim in zip(sizes, dims, strict=False)):
            return None
    return "gets a transform that crops its signal wrong"


FAULTS = Rules[str](
    {
        "Attention": _right_only_at(left_window_size=-1, right_window_size=-1),
        "Bernoulli Multinomial RandomNormal RandomNormalLike": _right_only_at(seed=None),
        "LpPool": _right_only_at(ceil_mode=0),
        "LSTM": _right_only_at(input_forget=0),
        "MaxPool": _right_only_at(storage_order=0),
        "RandomUniform RandomUniformLike": _right_only_at(seed=None),
        "ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare": _right_only_at(noop_with_empty_axes=0),
        "Resize": _right_only_at(antialias=0, exclude_outside=0, keep_aspect_ratio_policy="stretch"),
        "RoiAlign": _right_only_at(mode="avg"),
        "SpaceToDepth": _right_only_at(mode="DCR"),
        "Unique": _right_only_at(sorted=1),
    },
    {
        "Attention": _attention,
        "AveragePool MaxPool": _pool,
        "ConvTranspose": when(lambda node: "SAME" in node.attributes.get("auto_pad", ""), "ignores auto_pad"),
        "DFT": always("gets axes and one-sided shapes wrong"),
        "GRU LSTM RNN " + layers("GRUSequence LSTMSequence RNNSequence"): _recurrence,
        "LRN openvino::LRN": when(lambda node: float(node.attributes.get("bias", 1)) % 1, "rounds its bias down"),
        "NonMaxSuppression": always("suppresses a box whose overlap equals the threshold"),
        "OneHot": always("ignores negative indices"),
        "ReduceMax ReduceMin " + layers("ReduceMax ReduceMin"): _extreme,
        "Split": _split,
        "Squeeze openvino::Squeeze": _squeeze,
        "Tile openvino::Tile": _tile,
        "openvino::FakeQuantize": _fake_quantize,
        "openvino::Interpolate": _interpolation,
        "openvino::IRDFT openvino::RDFT": _real_transform,
    },
    COMMON_FAULTS,
)
