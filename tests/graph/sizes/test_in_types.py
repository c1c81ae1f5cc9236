"""An inferred size is checked at every cut, so it must be the one that runtimes compute."""

import itertools

import numpy as np
import pytest

import hetero_async as ha
from tests.models import ort_outputs, parse


def check_inferred(node, shape, opset, constants=""):
    proto = parse(f"m (float{list(shape)} x) => (y) {constants} {{ y = {node} }}", opset)
    (output,) = ort_outputs(proto, {"x": np.ones(shape, np.float32)})
    inferred = ha.read_model(proto).output().type
    assert inferred.admits(output.shape), (node, shape, inferred, output.shape)
    return inferred


@pytest.mark.parametrize(("name", "opset"), [("MaxPool", 17), ("AveragePool", 17), ("LpPool", 18)])
def test_a_pool_that_rounds_up_has_no_window_that_starts_in_the_padding(name, opset):
    for length, size, stride, before, after in itertools.product((3, 4, 5), (2, 3), (1, 2, 3), (0, 1), (0, 1)):
        node = f"{name}<kernel_shape=[{size}], strides=[{stride}], pads=[{before},{after}], ceil_mode=1>(x)"
        assert check_inferred(node, (1, 1, length), opset).is_static


@pytest.mark.parametrize(
    ("node", "shape", "constants"),
    [
        ("Resize(x, , s)", (1, 10), "<float[2] s = {1.0, 0.7}>"),
        ("Range(a, b, a)", (1,), "<float a = {0.1}, float b = {0.4}>"),
        ("Squeeze(x, a)", (1, 2), "<int64[0] a = {}>"),
        (
            'ConvTranspose<strides=[2], auto_pad="SAME_UPPER", output_padding=[1]>(x, w)',
            (1, 1, 3),
            "<float[1,1,2] w = {1, 1}>",
        ),
    ],
)
def test_a_size_that_onnx_misjudges_is_left_open(node, shape, constants):
    check_inferred(node, shape, 17, constants)
