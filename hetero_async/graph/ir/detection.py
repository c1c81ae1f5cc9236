"""What follows a detection or recognition network: priors, suppression and decoding."""

import math
from typing import Literal

import numpy as np

from ..build.nodes import constant
from ..node import Value
from ..types import Array, DType
from .table import Floats, Ints, lowers
from .terms import (
    F32,
    I32,
    I64,
    cast,
    dim,
    dims,
    dtype,
    filled,
    from_start,
    ints,
    move_axis,
    number,
    op,
    ops,
    pad,
    part,
    positions,
    product,
    require,
    reshape,
    size,
    sizes,
    unsqueeze,
    vector,
)


def _priors(
    grid: Value,
    image: Value,
    extents: Array,
    steps: tuple[float, float],
    offset: float,
    clip: bool,
    variance: Floats,
) -> Value:
    """Boxes of each width and height around each cell's centre, then their variances."""
    (rows, columns), (height, width) = ints(grid), ints(image)
    if not any(steps):
        steps = width / columns, height / rows
    centres = (np.stack(np.meshgrid(range(columns), range(rows)), axis=-1)[:, :, None] + offset) * steps
    boxes = np.concatenate([centres - extents / 2, centres + extents / 2], axis=-1) / ((width, height) * 2)
    variances = np.broadcast_to(variance or 0.1, boxes.shape)
    return constant([(boxes.clip(0, 1) if clip else boxes).ravel(), variances.ravel()], F32)


@lowers("PriorBox")
def prior_box(
    grid: Value,
    image: Value,
    *,
    min_size: Floats = (),
    max_size: Floats = (),
    aspect_ratio: Floats = (),
    fixed_size: Floats = (),
    flip: bool = False,
    clip: bool = False,
    step: float = 0.0,
    offset: float = 0.0,
    variance: Floats = (),
    scale_all_sizes: bool = True,
    min_max_aspect_ratios_order: bool = True,
) -> Value:
    require(scale_all_sizes and not fixed_size, "Caffe's kind of priors")
    ratios = [1.0]
    for ratio in aspect_ratio:
        if all(abs(ratio - other) >= 1e-6 for other in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    extents = []
    for index, side in enumerate(min_size):
        square, *oblongs = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        large = [(math.sqrt(side * larger),) * 2 for larger in max_size[index : index + 1]]
        extents += [square, *large, *oblongs] if min_max_aspect_ratios_order else [square, *oblongs, *large]
    return _priors(grid, image, np.array(extents), (step, step), offset if step else 0.5, clip, variance)


@lowers("PriorBoxClustered")
def prior_box_clustered(
    grid: Value,
    image: Value,
    *,
    width: Floats,
    height: Floats,
    clip: bool = True,
    step: float = 0.0,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.0,
    variance: Floats = (),
) -> Value:
    return _priors(
        grid, image, np.array([width, height]).T, (step_w or step, step_h or step), offset, clip, variance
    )


@lowers("NonMaxSuppression", since=5)
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    threshold: Value | None = None,
    softness: Value | None = None,
    *,
    box_encoding: Literal["corner", "center"] = "corner",
    sort_result_descending: bool = True,
    output_type: DType = I64,
) -> tuple[Value, Value, Value]:
    require(softness is None or not number(softness), "hard suppression")
    overlap, threshold = (reshape(cast(x, F32), 1) if x else filled(0, F32, 1) for x in (overlap, threshold))
    scores = cast(scores, F32)
    chosen = op(
        "NonMaxSuppression",
        cast(boxes, F32),
        scores,
        vector(limit) if limit else [0],
        op("Mul", overlap, 1 - 2**-24),  # OpenVINO suppresses at the limit, and ONNX above it
        threshold,
        center_point_box=box_encoding == "center",
    )
    best = op("GatherND", scores, chosen)
    if sort_result_descending:
        best, order = ops("TopK", 2, best, dim(best, 0))
        chosen = op("Gather", chosen, order)
    rated = op("Concat", cast(part(chosen, 1, 0, 2), F32), unsqueeze(best, [1]), axis=1)
    return cast(chosen, output_type), rated, cast(dim(chosen, 0), output_type)


@lowers("DetectionOutput")
def detection_output(
    offsets: Value,
    confidences: Value,
    priors: Value,
    *refinements: Value,
    keep_top_k: Ints,
    nms_threshold: float,
    background_label_id: int = 0,
    top_k: int = -1,
    confidence_threshold: float = 0.0,
    code_type: Literal[
        "caffe.priorboxparameter.corner", "caffe.priorboxparameter.center_size"
    ] = "caffe.priorboxparameter.corner",
    variance_encoded_in_target: bool = False,
    share_location: bool = True,
    normalized: bool = False,
    clip_before_nms: bool = False,
    clip_after_nms: bool = False,
    decrease_label_id: bool = False,
) -> Value:
    """Rows of image, class, score and corners, by image, class and falling score. A row of -1 ends them."""
    require(share_location and normalized and not (decrease_label_id or refinements), "Caffe's usual SSD")
    require(dtype(offsets) == F32 and keep_top_k[0] > 0, "float32 and a limit for each image")
    count, batch = size(priors, 2) // 4, dim(offsets, 0)
    classes = size(confidences, 1) // count
    boxes = _decoded(
        reshape(offsets, batch, count, 4), priors, code_type.endswith("size"), variance_encoded_in_target
    )
    boxes = op("Clip", boxes, 0, 1) if clip_before_nms else boxes

    scores = move_axis(reshape(confidences, batch, count, classes), 2, 1)
    scores = op("Where", constant(np.arange(classes)[:, None] == background_label_id), -math.inf, scores)
    if 0 <= top_k < count:
        best, places = ops("TopK", 2, scores, [top_k])
        scores = op("ScatterElements", filled(-math.inf, F32, dims(scores)), places, best, axis=2)
    limits = (np.array([limit], F32) for limit in (nms_threshold, confidence_threshold))
    low, high = ops("Split", 2, boxes, axis=2, num_outputs=2)
    solid = op("Concat", low, op("Max", low, high), axis=2)  # ONNX would turn an inside-out box over
    chosen = op("NonMaxSuppression", solid, scores, [count], *limits)
    survivors = op("ScatterND", filled(-math.inf, F32, dims(scores)), chosen, op("GatherND", scores, chosen))

    kept = min(keep_top_k[0], classes * count)
    best, places = ops("TopK", 2, reshape(survivors, batch, classes * count), [kept])
    boxes = op("GatherND", boxes, unsqueeze(op("Mod", places, count), [2]), batch_dims=1)
    labels, images = op("Div", places, count), op("Expand", unsqueeze(positions(batch), [1]), dims(places))
    columns = [unsqueeze(cast(column, F32), [2]) for column in (images, labels, best)]
    rows = reshape(op("Concat", *columns, op("Clip", boxes, 0, 1) if clip_after_nms else boxes, axis=2), -1, 7)
    is_found = reshape(op("Greater", best, -math.inf), -1)
    groups = op("Compress", reshape(op("Add", op("Mul", images, classes), labels), -1), is_found)
    order = ops("TopK", 2, groups, dim(groups, 0), largest=0)[1]  # ties keep their order
    rows = op(
        "Concat",
        op("Gather", op("Compress", rows, is_found, axis=0), order),
        np.array([[-1, *[0] * 6]], F32),
        axis=0,
    )
    total = op("Mul", batch, keep_top_k[0])
    return reshape(pad(rows, [0, 0], sizes(op("Sub", total, dim(rows, 0)), 0)), 1, 1, total, 7)


def _decoded(offsets: Value, priors: Value, from_centres: bool, has_variance: bool) -> Value:
    corners = reshape(part(priors, 1, 0, 1), dim(priors, 0), -1, 4)
    if not has_variance:
        offsets = op("Mul", offsets, reshape(part(priors, 1, 1, 2), dims(corners)))
    if not from_centres:
        return op("Add", corners, offsets)
    (low, high), (shift, growth) = (ops("Split", 2, x, axis=2, num_outputs=2) for x in (corners, offsets))
    extent = op("Sub", high, low)
    centre = op("Add", op("Mul", shift, extent), op("Mul", op("Add", low, high), 0.5))
    reach = op("Mul", op("Mul", op("Exp", growth), extent), 0.5)
    return op("Concat", op("Sub", centre, reach), op("Add", centre, reach), axis=2)


@lowers("RegionYolo")
def region_yolo(
    x: Value,
    *,
    coords: int,
    classes: int,
    num: int,
    axis: int,
    end_axis: int,
    do_softmax: bool = True,
    mask: Ints = (),
) -> Value:
    regions = num if do_softmax else len(mask)
    cells = reshape(x, dim(x, 0), regions, coords + 1 + classes, dims(x, 2))
    centre, extent, presence, kinds = ops("Split", 4, cells, [2, coords - 2, 1, classes], axis=2)
    kinds = op("Softmax", kinds, axis=2) if do_softmax else op("Sigmoid", kinds)
    y = op("Concat", op("Sigmoid", centre), extent, op("Sigmoid", presence), kinds, axis=2)
    if not do_softmax:
        return reshape(y, dims(x))
    first, last = from_start(axis, 4), from_start(end_axis, 4) + 1
    return reshape(y, dims(x, 0, first), product(dims(x, first, last)), dims(x, last))


@lowers("CTCGreedyDecoderSeqLen")
def ctc_decode(
    logits: Value,
    lengths: Value,
    blank: Value | None = None,
    *,
    merge_repeated: bool = True,
    classes_index_type: DType = I32,
    sequence_length_type: DType = I32,
) -> tuple[Value, Value]:
    best, steps = op("ArgMax", logits, axis=2, keepdims=0), dim(logits, 1)
    blank = vector(blank) if blank else op("Sub", dim(logits, 2), 1)
    is_kept = op(
        "And", op("Less", positions(steps), unsqueeze(vector(lengths), [1])), op("Not", op("Equal", best, blank))
    )
    if merge_repeated:
        is_kept = op("And", is_kept, op("Not", op("Equal", best, part(pad(best, 1, 0, -1), 1, 0, -1))))
    ones = cast(is_kept, I64)
    # What is dropped lands in an extra column.
    places = op("Where", is_kept, op("CumSum", ones, 1, exclusive=1), steps)
    labels = op("ScatterElements", filled(-1, I64, dim(best, 0), op("Add", steps, 1)), places, best, axis=1)
    counts = op("ReduceSum", ones, [1], keepdims=0)
    return cast(part(labels, 1, 0, -1), classes_index_type), cast(counts, sequence_length_type)


@lowers("CTCGreedyDecoder")
def ctc_decode_masked(logits: Value, mask: Value, *, ctc_merge_repeated: bool = True) -> Value:
    gaps_so_far = op("CumSum", cast(op("Equal", mask, 0), I64), 0)
    lengths = op("ReduceSum", cast(op("Equal", gaps_so_far, 0), I64), [0], keepdims=0)
    labels, _ = ctc_decode(move_axis(logits, 0, 1), lengths, merge_repeated=ctc_merge_repeated)
    return unsqueeze(cast(labels, dtype(logits)), [2, 3])
