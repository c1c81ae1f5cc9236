import numpy as np
import pytest

from hetero_async.errors import ModelError
from hetero_async.graph.build import ops
from hetero_async.graph.layout import Layout
from hetero_async.graph.model import Model
from hetero_async.graph.preprocess.processor import ColorFormat, PrePostProcessor, ResizeAlgorithm
from hetero_async.graph.types import TensorType
from tests.graph.running import run

IMAGE = np.random.default_rng(0).integers(0, 256, (2, 4, 6, 3), np.uint8)
PLANES = IMAGE.transpose(0, 3, 1, 2).astype(np.float32)


@pytest.fixture
def model():
    return Model(ops.identity(ops.parameter(["n", 3, 4, 6], name="image"), name="same"))


def for_images(model):
    processor = PrePostProcessor(model)
    processor.input().tensor().set_element_type(np.uint8).set_layout(Layout("NHWC"))
    processor.input().model().set_layout("NCHW")
    return processor


def test_a_uint8_nhwc_image_goes_straight_into_an_nchw_float_model(model):
    assert for_images(model).build() is model
    assert (model.input("image").type, model.input().layout) == (
        TensorType(np.uint8, ["n", 4, 6, 3]),
        Layout("NHWC"),
    )
    np.testing.assert_array_equal(run(model, IMAGE)[0], PLANES, strict=True)


def test_steps_run_in_order_in_the_current_layout(model):
    processor, mean_image = for_images(model), np.arange(72).reshape(3, 4, 6)
    processor.input("image").tensor().set_color_format(ColorFormat.BGR)
    steps = processor.input(0).preprocess()
    steps.convert_color("rgb").mean([1, 2, 3]).convert_layout().scale([2, 4, 8]).mean(mean_image).scale(2)
    expected = (((IMAGE[..., ::-1] - np.float32([1, 2, 3])) / [2, 4, 8]).transpose(0, 3, 1, 2) - mean_image) / 2
    np.testing.assert_allclose(run(processor.build(), IMAGE)[0], expected)


def test_an_order_of_axes_needs_no_layout(model):
    processor = PrePostProcessor(model)
    processor.input().preprocess().convert_layout([0, 3, 1, 2])
    assert processor.build().input().shape == ("n", 4, 6, 3)
    np.testing.assert_array_equal(run(model, IMAGE)[0], PLANES)


@pytest.mark.parametrize("algorithm", ["RESIZE_LINEAR", "RESIZE_CUBIC", "RESIZE_NEAREST", "RESIZE_BILINEAR_PILLOW"])
def test_resize_matches_openvino(model, algorithm):
    import openvino as ov
    import openvino.opset13 as ov_ops

    parameter = ov_ops.parameter([-1, 3, 4, 6], np.float32)
    theirs = ov.preprocess.PrePostProcessor(ov.Model([ov_ops.negative(parameter)], [parameter]))
    ours = PrePostProcessor(model)
    for processor, layout, algorithms in (
        (ours, Layout, ResizeAlgorithm),
        (theirs, ov.Layout, ov.preprocess.ResizeAlgorithm),
    ):
        processor.input().tensor().set_layout(layout("NHWC")).set_spatial_dynamic_shape()
        processor.input().preprocess().resize(getattr(algorithms, algorithm))
        processor.input().model().set_layout(layout("NCHW"))
    image = np.random.default_rng(1).random((1, 11, 5, 3), np.float32)
    expected = -ov.compile_model(theirs.build(), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(image)[0]
    np.testing.assert_allclose(run(ours.build(), image)[0], expected, atol=1e-5)


def test_outputs_are_converted_and_keep_their_names(model):
    processor = PrePostProcessor(model)
    processor.output().model().set_layout("NCHW")
    processor.output("same").postprocess().custom(lambda value: value * 2).clamp(0, 255)
    processor.output().tensor().set_layout("NHWC").set_element_type("u8")
    output = processor.build().output()
    assert (output.name, output.layout) == ("same", Layout("NHWC"))
    np.testing.assert_array_equal(run(model, PLANES)[0], (IMAGE * 2.0).clip(0, 255).astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda info: info.preprocess().mean([1, 2]), "3 channels, but is given 2 values"),
        (lambda info: info.tensor().set_spatial_static_shape(8, 8), r"end in float32\[n,3,8,8\]"),
        (lambda info: info.tensor().set_layout("NHWD"), "has no axis 'C'"),
        (lambda info: info.preprocess().convert_color("RGB"), "colour format is unknown"),
    ],
)
def test_a_failed_build_names_the_input_and_changes_nothing(model, mistake, message):
    before, processor = model.get_ordered_ops(), for_images(model)
    mistake(processor.input())
    with pytest.raises(ModelError, match=f"input 'image'.*{message}"):
        processor.build()
    assert model.get_ordered_ops() == before


def test_padding_and_cropping_fit_an_input_to_the_model():
    ppp = PrePostProcessor(Model(ops.neg(ops.parameter([2, 3]))))
    ppp.input().tensor().set_shape([3, 2])
    ppp.input().preprocess().crop([1, 0], [3, 2]).pad([0, 1], [0, 0], 9)
    assert run(ppp.build(), [[1, 2], [3, 4], [5, 6]])[0].tolist() == [[-9, -3, -4], [-9, -5, -6]]
