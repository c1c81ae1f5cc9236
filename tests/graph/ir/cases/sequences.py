"""Cases for recurrent layers, spectra and what follows a detection or recognition network."""

import numpy as np

from tests.graph.ir.layers import BOTH, const, each, f32, i32, normal, uniform


def recurrent():
    batch, steps, width, hidden = 3, 5, 4, 6
    for kind, gates, states in (("LSTM", 4, 2), ("GRU", 3, 1), ("RNN", 1, 1)):
        functions = {"LSTM": "sigmoid,tanh,tanh", "GRU": "sigmoid,tanh", "RNN": "tanh"}[kind]
        usual = {
            "hidden_size": hidden,
            "activations": functions,
            "activations_alpha": "",
            "activations_beta": "",
            "clip": 0,
        }
        variants = [{}, {"clip": 0.7}, {"activations": functions.replace("tanh", "relu")}]
        for variant in [*variants, {"linear_before_reset": True}] if kind == "GRU" else variants:
            rows = gates * hidden
            shapes = [(rows, width), (rows, hidden), (rows + hidden * ("linear_before_reset" in variant),)]
            initial = [normal(batch, hidden) for _ in range(states)]
            weights = [const(normal(*shape) / 2) for shape in shapes]
            yield each(f"{kind}Cell-4", normal(batch, width), *initial, *weights, outputs=states, **usual | variant)
            for direction, count in (("forward", 1), ("reverse", 1), ("bidirectional", 2)):
                initial = [normal(batch, count, hidden) for _ in range(states)]
                weights = [const(normal(count, *shape) / 2) for shape in shapes]
                for lengths in (const([steps] * batch), i32(5, 2, 1)):
                    operands = normal(batch, steps, width), *initial, lengths, *weights
                    yield each(
                        f"{kind}Sequence-5", *operands, outputs=1 + states, direction=direction, **usual | variant
                    )
    operands = [normal(batch, width), normal(batch, hidden), normal(batch, hidden)]
    operands += [const(normal(24, width)), const(normal(24, hidden)), const(normal(24)), const(np.zeros(18))]
    yield each("LSTMCell-1", *operands, outputs=2, hidden_size=hidden, weights_format="fico")


def signal():
    for extras in (([1],), ([0, -1],), ([1, 2], [4, 9]), ([2], [4])):
        for name in ("DFT-7", "IDFT-7", "IRDFT-9"):
            yield each(name, normal(3, 4, 6, 2), *extras)

    yield each("RDFT-9", normal(3, 4, 6), [1])
    yield each("RDFT-9", normal(3, 4, 6), [0, -1], [3, 6])
    yield each("DFT-7", normal(3, 4, 6, 2), [2, 0], [-1, 2])
    for samples in (normal(40), normal(2, 40)):
        for window in (uniform(8), uniform(5)):
            yield each("STFT-15", samples, window, 8, 3, transpose_frames=BOTH)

    for spectra in (normal(5, 6, 2), normal(2, 5, 6, 2)):
        for length in ((), (17,), (30,)):
            yield each("ISTFT-16", spectra, uniform(6), 8, 3, *length, center=BOTH, normalized=BOTH)


def detection():
    sizes = [2, 3], [30, 40]
    yield each(
        "PriorBox-1",
        *sizes,
        min_size=(4, 9),
        max_size=(9, 20),
        aspect_ratio=(2, 3),
        flip=BOTH,
        clip=BOTH,
        step={0, 12},
        offset=0.4,
        variance=(0.1, 0.1, 0.2, 0.2),
    )
    yield each(
        "PriorBox-8",
        *sizes,
        min_size=4,
        max_size=9,
        aspect_ratio={(1, 2), (3, 0.5, 2)},
        flip=True,
        step=8,
        offset=0.5,
        variance=0.2,
        min_max_aspect_ratios_order=BOTH,
    )
    yield each(
        "PriorBoxClustered-1",
        *sizes,
        width=(4, 30),
        height=(9, 5),
        clip=BOTH,
        step={0, 12},
        offset=0.4,
        variance=(0.1, 0.1, 0.2, 0.2),
    )
    corners = uniform(2, 20, 2, high=0.5)
    boxes, scores = np.concatenate([corners, corners + uniform(2, 20, 2, high=0.5)], axis=2), uniform(2, 3, 20)
    for version in (5, 9):
        yield each(
            f"NonMaxSuppression-{version}",
            boxes,
            scores,
            4,
            0.3,
            0.4,
            outputs=3,
            box_encoding={"corner", "center"},
            sort_result_descending=BOTH,
            output_type="i32",
        )
    yield each("NonMaxSuppression-9", boxes, scores, [30], [0.5], outputs=3)
    yield each(
        "NonMaxSuppression-9",
        f32([[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6]]),
        f32([[0.75, 0.5, 0.25]]),
        3,
        0.5,
        0.25,
        outputs=3,
    )
    priors = np.stack([boxes[0].ravel(), uniform(80, high=0.2)])[None]
    offsets, confidences = normal(2, 80), uniform(2, 60)
    usual = {"normalized": True, "nms_threshold": 0.3, "confidence_threshold": 0.4, "fixed_shapes": True}
    codes = {"caffe.PriorBoxParameter.CORNER", "caffe.PriorBoxParameter.CENTER_SIZE"}
    yield each(
        "DetectionOutput-8",
        offsets,
        confidences,
        priors,
        **usual,
        code_type=codes,
        keep_top_k={4, 50},
        top_k={-1, 5},
        background_label_id={0, -1},
    )
    usual |= {"code_type": max(codes), "keep_top_k": 30, "num_classes": 3}
    yield each(
        "DetectionOutput-1", offsets, confidences, priors, **usual, clip_before_nms=BOTH, clip_after_nms=BOTH
    )
    yield each(
        "DetectionOutput-1", offsets / 9, confidences, priors[:, :1], **usual, variance_encoded_in_target=True
    )
    yield each(
        "RegionYolo-1",
        normal(2, 24, 2, 3),
        coords=4,
        classes=3,
        num=3,
        mask=(0, 1, 2),
        axis=1,
        end_axis=3,
        do_softmax=BOTH,
    )
    logits = normal(3, 12, 3)
    yield each("CTCGreedyDecoderSeqLen-6", logits, i32(12, 5, 1), outputs=2, merge_repeated=BOTH)
    yield each(
        "CTCGreedyDecoderSeqLen-6", logits, i32(12, 5, 1), const(0, np.int32), outputs=2, classes_index_type="i64"
    )
    mask = (np.arange(12)[:, None] < [12, 5, 1]).astype(np.float32)
    yield each("CTCGreedyDecoder-1", logits.swapaxes(0, 1), mask, ctc_merge_repeated=BOTH)


FAMILIES = recurrent, signal, detection
