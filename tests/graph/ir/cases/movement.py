"""Cases for operators that reshape, rearrange and index."""

import numpy as np

from tests.graph.ir.layers import BLOCK, BOTH, IMAGE, const, each, i32, integers, normal


def shapes():
    yield each("ShapeOf-1", BLOCK)
    yield each("ShapeOf-3", BLOCK, output_type={"i32", "i64"})
    yield each("Reshape-1", BLOCK, const(i32(0, -1, 0)), special_zero=True)
    yield each("Reshape-1", BLOCK, [6, -1], special_zero=BOTH)
    yield each("Reshape-1", normal(2, 0), [0, 3], special_zero=False)
    yield each("Reshape-1", normal(1, 1), const([], np.int64), special_zero=False)
    for axes in ([0], [-2, 0], 2, [0, 0]):
        yield each("Squeeze-1", normal(1, 3, 1, 2), axes)
    yield each("Squeeze-1", normal(1, 3, 1, 2))
    yield each("Squeeze-1", normal(1, 3, 1, 2), [0, 1], as_written=True)
    yield each("Squeeze-15", normal(1, 3, 1, 2), [0, 1], allow_axis_skip=True, fixed_shapes=True)
    for axes in (0, [-1, 1], const(i32(2))):
        yield each("Unsqueeze-1", normal(3, 2), axes)
    for order in ([0, 2, 3, 1], [0, 1, 2, 3], const([], np.int64)):
        yield each("Transpose-1", BLOCK, order)
    yield each("Concat-1", normal(2, 3), const(normal(2, 3)), normal(2, 3), axis={0, -1})
    yield each("Concat-1", normal(2, 3), axis=0)
    yield each("Split-1", IMAGE, -1, outputs=5, num_splits=5)
    yield each("Split-1", [1, 2, 3, 4], 0, outputs=2, num_splits=2)
    yield each("VariadicSplit-1", [1, 2, 3, 4], 0, [1, 0, -1], outputs=3)
    for lengths in ([2, 0, 5], [1, -1, 2]):
        yield each("VariadicSplit-1", IMAGE, [2], lengths, outputs=3)
    yield each("Broadcast-1", normal(3, 1), [2, 3, 4], const(0, np.uint8), mode="numpy")
    yield each("Broadcast-3", normal(3, 1), const(i32(2, 3, 4)))
    yield each("Broadcast-3", normal(2, 3, 1), [1, 4], mode="bidirectional")
    for version in (1, 3):
        yield each(f"Broadcast-{version}", normal(3, 4), [2, 3, 5, 4, 2], [1, 3], mode="explicit")
    for repeats in ([2], [1, 2], [2, 1, 3]):
        yield each("Tile-1", normal(2, 3), repeats)
    modes = {"constant", "edge", "reflect", "symmetric"}
    yield each("Pad-1", BLOCK, [0, 1, 2, 0], [0, 0, 3, 1], pad_mode=modes)
    yield each("Pad-12", BLOCK, const(i32(0, 1, -2, 3)), const(i32(0, -1, 3, -2)), pad_mode=modes)
    yield each("Pad-12", integers(2, 3), [1, 0], [0, 2], const(7, np.int32), pad_mode="constant")
    yield each("Range-1", 1.0, 4.2, 0.5)
    yield each("Range-4", 9, const(1, np.int32), -3, output_type={"i32", "i64", "f32"})
    yield each("Range-4", 0.0, 5.0, 2.0, output_type={"i32", "f32"})
    yield each("Eye-9", 3, 4, [-1], output_type={"f32", "i32"})
    yield each("Eye-9", [3], [3], 1, [2, 1], output_type="f32")
    classes = i32([0, 2, 5], [-1, 1, -3])
    yield each("OneHot-1", classes, 3, 2.0, -1.0, axis={0, 1, -1})
    yield each("OneHot-16", classes, 3, 1, 0, axis=-1, negative_indices_mode={"ignore_negative", "normalize"})


def rearranging():
    yield each("Reverse-1", BLOCK, [1, 3], mode="index")
    yield each("Reverse-1", BLOCK, [True, False, True, False], mode="mask")
    yield each("ReverseSequence-1", BLOCK, i32(3, 1))
    yield each("ReverseSequence-1", BLOCK, i32(1, 2, 3, 2), batch_axis=2, seq_axis={1, -1})
    for shifts, axes in ((2, 3), ([-1, 7], [1, -1]), ([1, 1], [0, 2]), ([1, 2], [2, 2])):
        yield each("Roll-7", BLOCK, shifts, axes)
    yield each("ShuffleChannels-3", normal(2, 6, 2, 12), axis={1, -1}, group={2, 3})
    orders = {"blocks_first", "depth_first"}
    for shape in ((2, 16, 4), (2, 16, 4, 6), (2, 16, 2, 4, 6)):
        yield each("DepthToSpace-1", normal(*shape), mode=orders, block_size=2)
        yield each("SpaceToDepth-1", normal(*shape), mode=orders, block_size=2)
    yield each("SpaceToBatch-2", IMAGE, [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2])
    yield each("BatchToSpace-2", normal(12, 2, 3, 4), [1, 1, 2, 3], [0, 0, 1, 0], [0, 0, 0, 2])
    yield each("ReorgYolo-2", normal(2, 8, 4, 6), stride=2, fixed_shapes=True)


def indexing():
    big = 2**63 - 1
    for start, stop, step in (
        (1, 3, 1),
        (-3, big, 2),
        (-1, -big, -1),
        (9, 1, -2),
        (3, 1, 1),
        (2, big, -1),
        (-9, -9, -1),
    ):
        yield each("Slice-8", BLOCK, [start], [stop], [step], [-1])
    yield each("Slice-8", BLOCK, const(i32(1, 0)), const(i32(2**31 - 1, -1)), const(i32(1, 1)))
    clear = dict.fromkeys(
        ("begin_mask", "end_mask", "new_axis_mask", "shrink_axis_mask", "ellipsis_mask"), (0, 0, 0)
    )
    for masks in (
        {},
        {"begin_mask": (1, 0, 1), "end_mask": (0, 1, 1)},
        {"shrink_axis_mask": (0, 1, 0)},
        {"shrink_axis_mask": (1, 0, 1), "begin_mask": (1, 0, 0)},
        {"new_axis_mask": (1, 0, 1)},
        {"new_axis_mask": (0, 1, 0), "shrink_axis_mask": (1, 0, 0), "reference": True},
        {"ellipsis_mask": (0, 1, 0)},
        {"ellipsis_mask": (1, 0, 0), "new_axis_mask": (0, 1, 0), "shrink_axis_mask": (0, 0, 1)},
    ):
        yield each("StridedSlice-1", BLOCK, [1, 0, -1], [2, 3, 0], [1, 2, -1], **clear | masks)
    yield each("StridedSlice-1", BLOCK, [0, 1], [1, 9], **dict.fromkeys(clear, ""))
    yield each("SliceScatter-15", BLOCK, normal(2, 2, 4, 2), [0, -1], [3, 0], [2, -2], [1, 3])
    yield each("Gather-1", BLOCK, i32([0, 2], [1, 1]), [1])
    yield each("Gather-8", BLOCK, const(-1), -2)
    for axis in (1, 3):
        yield each("Gather-7", BLOCK, integers(2, 6, 2, low=0, high=3), axis, batch_dims={1, -2})
    yield each("Gather-8", BLOCK, integers(2, 3, 2, low=-4, high=4), 2, batch_dims=2)
    yield each("GatherElements-6", BLOCK, integers(2, 3, 2, 5, low=-4, high=4), axis={2, -2})
    for version in (5, 8):
        yield each(f"GatherND-{version}", BLOCK, integers(2, 3, 6, 1, low=0, high=2), batch_dims={0, 1, 2})
    yield each("ScatterUpdate-3", BLOCK, i32([3], [0]), normal(2, 3, 2, 1, 5), 2)
    yield each("ScatterUpdate-3", BLOCK, 1, normal(3, 4, 5), [0], reference=True)
    yield each("ScatterUpdate-3", integers(4), [2, 0], integers(2), 0)
    yield each("ScatterNDUpdate-4", BLOCK, i32([1, 2], [0, 0]), normal(2, 4, 5))
    yield each(
        "ScatterNDUpdate-15",
        BLOCK,
        i32([1, 2], [0, -1], [1, 2]),
        normal(3, 4, 5),
        reduction={"sum", "sub", "prod", "min", "max"},
    )
    yield each("ScatterElementsUpdate-3", normal(2, 4), i32([3, 0], [1, 2]), normal(2, 2), 1)
    for make in (normal, integers):
        how = {"sum", "prod", "min", "max", "mean"}
        yield each(
            "ScatterElementsUpdate-12",
            make(2, 4),
            i32([3, 0, 3], [1, -3, 2]),
            make(2, 3),
            [-1],
            reduction=how,
            use_init_val=BOTH,
            reference=make is integers,
        )
    table, rows, weights = normal(6, 3), i32(0, 2, 3, 4, 2), normal(5)
    for count in ((), (const(2, np.int32),), (const(6, np.int32),)):
        yield each("SegmentMax-16", normal(5, 3), i32(0, 0, 2, 2, 3), *count, fill_mode={"ZERO", "LOWEST"})
    yield each("EmbeddingBagPackedSum-3", table, i32([0, 2], [5, 1]), normal(2, 2))
    yield each("EmbeddingBagPacked-15", table, i32([0, 2], [5, 1]), reduction={"sum", "mean"})
    yield each("EmbeddingBagOffsets-15", table, rows, i32(0, 2, 2), reduction={"sum", "mean"})
    yield each("EmbeddingBagOffsets-15", table, rows, i32(1, 1, 4), const(-1, np.int32), reduction="sum")
    yield each("EmbeddingBagOffsetsSum-3", table, rows, i32(0, 2, 2), const(1, np.int32), weights)
    yield each(
        "EmbeddingSegmentsSum-3", table, rows, i32(0, 0, 2, 2, 2), const(4, np.int32), const(1, np.int32), weights
    )


FAMILIES = shapes, rearranging, indexing
