"""Cases for operators that slide over an image or resample it."""

import numpy as np

from tests.graph.ir.layers import BOTH, IMAGE, const, each, f32, i32, integers, normal, uniform

SAME = {"same_upper", "same_lower"}


def convolutions():
    steps = {"strides": {(1, 1), (2, 3)}, "dilations": {(1, 1), (2, 1)}}
    edges = {"pads_begin": (1, 0), "pads_end": (2, 1)}
    padded = {**edges, "auto_pad": {"explicit", "valid", *SAME}}
    for name, weights in (("Convolution", normal(6, 4, 3, 2)), ("GroupConvolution", normal(2, 3, 2, 3, 2))):
        yield each(f"{name}-1", IMAGE, const(weights), **steps, **padded)
    plain = {"strides": (1, 1), "dilations": (1, 1)}
    yield each("Convolution-1", IMAGE, normal(2, 4, 3, 3), **plain, **edges, fixed_shapes=True)
    yield each(
        "GroupConvolution-1",
        normal(2, 4, 9),
        const(normal(4, 1, 1, 3)),
        strides=2,
        dilations=1,
        pads_begin=1,
        pads_end=1,
    )
    ones = (1, 1, 1)
    yield each(
        "Convolution-1",
        normal(1, 2, 4, 4, 4),
        const(normal(3, 2, 2, 2, 2)),
        strides=ones,
        dilations=ones,
        pads_begin=ones,
        pads_end=ones,
    )
    for name, weights in (("Convolution", normal(4, 3, 3, 4)), ("GroupConvolution", normal(2, 2, 3, 3, 4))):
        name, operands = f"{name}BackpropData-1", (IMAGE, const(weights))
        yield each(name, *operands, **steps, **padded)
        strided = {"strides": (2, 3), "dilations": (1, 1)}
        yield each(name, *operands, **strided, **edges, output_padding={(1, 2), (0, 1)})
        for size in ([14, 30], [12, 28], [15, 31], [16, 32]):
            yield each(name, *operands, size, **strided, **padded, output_padding={(0, 0), (1, 1)})
    operands = IMAGE, normal(2, 24, 8, 10), const(normal(6, 2, 3, 2))
    for mask in ((), (uniform(2, 12, 8, 10),)):
        yield each(
            "DeformableConvolution-8",
            *operands,
            *mask,
            **plain,
            **edges,
            group=2,
            deformable_group=2,
            bilinear_interpolation_pad=True,
        )
    yield each(
        "ExtractImagePatches-3",
        IMAGE,
        sizes=(3, 2),
        strides={(1, 1), (2, 3)},
        rates={(1, 1), (2, 2)},
        auto_pad={"valid", *SAME},
    )
    yield each("Col2Im-15", normal(2, 8, 12), [4, 5], [2, 2], **plain, pads_begin=(0, 0), pads_end=(0, 0))
    yield each(
        "Col2Im-15",
        normal(8, 12),
        [4, 5],
        [2, 2],
        strides=(2, 1),
        dilations=(1, 3),
        pads_begin=(1, 1),
        pads_end=(1, 1),
    )


def pooling():
    roundings = {"floor", "ceil"}
    windows = [
        {"kernel": (3, 2), "strides": (2, 3), "pads_begin": (1, 0), "pads_end": (1, 1)},
        {"kernel": (2, 3), "strides": (2, 2), "pads_begin": (0, 0), "pads_end": (0, 0)},
        {"kernel": (3, 3), "strides": (3, 2), "pads_begin": (1, 1), "pads_end": (0, 1)},
    ]
    for window in windows:
        yield each("MaxPool-1", IMAGE, **window, rounding_type=roundings)
        yield each("MaxPool-1", IMAGE, **window, auto_pad={"valid", *SAME}, rounding_type="floor")
        yield each("MaxPool-1", IMAGE, **window, auto_pad={"valid", *SAME}, rounding_type="ceil", fixed_shapes=True)
        yield each(
            "MaxPool-14",
            IMAGE,
            outputs=2,
            **window,
            dilations={(1, 1), (2, 1)},
            rounding_type={"floor", "ceil_torch"},
        )
        yield each("AvgPool-14", IMAGE, **window, exclude_pad=BOTH, rounding_type={*roundings, "ceil_torch"})
        yield each("AvgPool-1", IMAGE, **window, exclude_pad=BOTH, auto_pad={"valid", *SAME})
        yield each("AvgPool-16", IMAGE, **window, exclude_pad=BOTH, dilations=(2, 2))
    yield each(
        "MaxPool-8",
        IMAGE,
        outputs=2,
        **windows[1],
        dilations=(1, 1),
        axis={0, 1, 2},
        index_element_type="i32",
        auto_pad={"explicit", "same_upper"},
    )
    gaps = {"kernel": 1, "strides": 3, "pads_begin": 0, "pads_end": 0, "rounding_type": "ceil"}
    yield each("MaxPool-1", normal(2, 3, 8), **gaps, auto_pad=SAME, fixed_shapes=True)
    beyond = {"kernel": 2, "strides": 2, "pads_begin": 1, "pads_end": 1, "rounding_type": "ceil"}
    yield each("MaxPool-8", normal(2, 3, 5), **beyond, dilations=1)
    yield each("AvgPool-1", normal(2, 3, 5), **beyond, exclude_pad=BOTH)
    yield each("AvgPool-1", IMAGE, **windows[0])
    yield each("MaxPool-1", normal(2, 3, 9), kernel=3, strides=2, pads_begin=1, pads_end=1)
    for target in ([1, 1], [7, 5], [3, 4], [9, 3]):
        yield each("AdaptiveAvgPool-8", IMAGE, target)
    for target in ([1, 1], [1, 5], [9, 3], [4, 4]):
        yield each("AdaptiveMaxPool-8", IMAGE.round(), target, outputs=2, index_element_type="i32")


def resampling():
    grids = {"half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"}
    roundings = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}
    for how, target in (("sizes", [12, 4]), ("sizes", [1, 20]), ("scales", [2.0, 0.7]), ("scales", [0.5, 1.55])):
        operands, usual = (
            (IMAGE, target, [2, 3]),
            {"shape_calculation_mode": how, "coordinate_transformation_mode": grids},
        )
        yield each("Interpolate-11", *operands, **usual, mode="nearest", nearest_mode=roundings - {"floor"})
        # The middle of 7 pixels is exactly 3. OpenVINO, the oracle here, gets just under that in float32.
        exact = {"coordinate_transformation_mode": grids - {"half_pixel"}} if target[0] == 1 else {}
        yield each("Interpolate-11", *operands, **usual | exact, mode="nearest", nearest_mode="floor")
        yield each("Interpolate-11", *operands, **usual, mode={"linear", "linear_onnx", "cubic"})
        yield each(
            "Interpolate-11",
            *operands,
            shape_calculation_mode=how,
            mode={"bilinear_pillow", "bicubic_pillow"},
            cube_coeff=-0.5,
        )
    by_sizes, by_scales = ({"shape_calculation_mode": how} for how in ("sizes", "scales"))
    simple = {
        "mode": "nearest",
        "nearest_mode": "simple",
        "coordinate_transformation_mode": {"asymmetric", "half_pixel"},
    }
    for scales in ([2.0, 1.5], [0.5, 0.4]):
        yield each("Interpolate-11", IMAGE, scales, [2, 3], **by_scales, **simple)
    yield each(
        "Interpolate-11",
        IMAGE,
        [10, 7],
        [2, 3],
        **by_sizes,
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="tf_half_pixel_for_nn",
    )
    yield each("Interpolate-11", IMAGE, [1.0, 1.0, 2.0, 2.0], **by_scales, mode={"nearest", "linear_onnx"})
    yield each(
        "Interpolate-11",
        IMAGE,
        [9, 6],
        [2, 3],
        **by_sizes,
        mode="linear_onnx",
        pads_begin=(0, 0, 1, 0),
        pads_end=(0, 0, 0, 2),
    )
    yield each("Interpolate-11", IMAGE, [6, 9], [1, 2], **by_sizes, mode={"linear", "nearest", "bilinear_pillow"})
    blends = {"linear", "cubic", "bicubic_pillow"}
    yield each("Interpolate-11", normal(1, 7, 10, 3), [9, 13], [1, 2], **by_sizes, mode=blends, reference=True)
    yield each("Interpolate-11", normal(2, 7, 10, 3), [2.0, 0.7], [1, 2], **by_scales, mode="linear_onnx")
    pixels = integers(1, 7, 10, 3, low=0, high=256, dtype=np.uint8)
    yield each("Interpolate-11", pixels, [14, 20], [1, 2], **by_sizes, mode={"linear", "cubic", "nearest"})
    yield each("Interpolate-11", normal(2, 3, 5), [8], [2], **by_sizes, mode={"linear_onnx", "nearest"})
    yield each(
        "Interpolate-11", normal(1, 2, 3, 4, 5), [5, 3, 7], [2, 3, 4], **by_sizes, mode={"linear_onnx", "nearest"}
    )
    yield each("Interpolate-11", normal(4, 5), [7, 8], **by_sizes, mode={"linear_onnx", "cubic"})
    yield each(
        "Interpolate-4",
        IMAGE,
        [14, 15],
        [2.0, 1.5],
        [2, 3],
        shape_calculation_mode={"sizes", "scales"},
        mode="linear_onnx",
    )
    yield each("Interpolate-4", IMAGE, [2, 4, 14, 15], [1.0, 1.0, 2.0, 1.5], **by_scales, mode="nearest")
    yield each("Interpolate-1", IMAGE, [12, 15], axes=(2, 3), mode={"linear", "cubic"}, align_corners=BOTH)
    yield each("Interpolate-1", IMAGE, [12, 15], axes=(2, 3), mode="nearest", align_corners=BOTH, fixed_shapes=True)
    grid = uniform(2, 3, 5, 2, low=-1.3, high=1.3)
    yield each(
        "GridSample-9",
        IMAGE,
        grid,
        align_corners=BOTH,
        mode={"bilinear", "bicubic", "nearest"},
        padding_mode={"zeros", "border", "reflection"},
    )
    boxes, pooled = (
        f32([1, 2, 9, 11], [0, 0, 19, 13], [4, 4, 4.5, 5]),
        {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.5},
    )
    yield each("ROIAlign-3", IMAGE, boxes, i32(0, 1, 1), **pooled, sampling_ratio={0, 2}, mode="avg")
    yield each(
        "ROIAlign-9",
        IMAGE,
        boxes,
        i32(0, 1, 1),
        **pooled,
        sampling_ratio={0, 2},
        mode="avg",
        aligned_mode={"asymmetric", "half_pixel_for_nn", "half_pixel"},
    )
    yield each("ROIPooling-2", IMAGE, np.hstack([f32([0], [1], [1]), boxes]), **pooled, method="max")
    for colours in ("RGB", "BGR"):
        luma, chroma = uniform(2, 4, 6, 1, high=255), uniform(2, 2, 3, 2, high=255)
        yield each(f"NV12to{colours}-8", luma, chroma)
        yield each(f"I420to{colours}-8", luma, chroma[..., :1], chroma[..., 1:])
        for source in ("NV12", "I420"):
            yield each(f"{source}to{colours}-8", uniform(2, 6, 8, 1, high=255))
    yield each("NV12toRGB-8", integers(1, 6, 4, 1, low=0, high=256, dtype=np.uint8))


FAMILIES = convolutions, pooling, resampling
