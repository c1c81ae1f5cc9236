import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

import hetero_async as ha
from tests.devices.ort.running import refusal, run
from tests.formats.ir.models import saved
from tests.models import parse

LARGE = 2**55 + 1


@pytest.mark.parametrize("devices", [None, "NUMPY"])
@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("y = ReduceProd(a)", [LARGE, 3, 5], [15 * LARGE]),
        ("y = ReduceSum(a)", [LARGE, 3, 5], [LARGE + 8]),
        ("y = ReduceSumSquare(a)", [2**30 + 1, 1, 1], [(2**30 + 1) ** 2 + 2]),
        ("y = ReduceL2(a)", [3 << 40, 4 << 40, 0], [5 << 40]),
        ("y = ReduceMean(a)", [2**63 - 1, 2**63 - 2, 2**63 - 4], [2**63 - 3]),
        ("y = ReduceMean(a)", [-LARGE, -LARGE, -LARGE - 2], [-LARGE]),
        ("y = Pow(three, a)", [39, 1, 0], [3**39, 3, 1]),
        ("b = ReduceMax(a) y = Pow(b, three)", [2**20 + 1, 0, 0], [(2**20 + 1) ** 3]),
        ("b = Sign(a) y = Div(a, b)", [-(2**63), -7, 7], [-(2**63), 7, 7]),
    ],
)
def test_arithmetic_on_64_bit_integers_is_exact(devices, body, x, expected):
    proto = parse(f"g (int64[3] x) => (y) {{ a = Identity(x) {body} }}", three=3)
    with ha.compile_model(proto, devices) as compiled:
        assert compiled.infer_sync(np.array(x))[0].tolist() == expected


@pytest.mark.parametrize("shape", ["[n,m,4]", "[?,?,4]", "[]"])
def test_a_product_of_sizes_stays_on_the_runtime(shape):
    body = "s = Shape(x) tail = Slice(s, one, end) more = Add(tail, one) y = ReduceProd(more)"
    proto = parse(f"g (float{shape} x) => (y) {{ {body} }}", one=[1], end=[2**63 - 1])
    assert refusal(proto) is None
    assert run(proto, np.zeros((2, 3, 4), np.float32))[0].tolist() == [20]


def test_sizes_times_a_large_constant_are_no_longer_sizes():
    proto = parse("g (float[n,m] x) => (y) { s = Shape(x) a = Mul(s, k) y = ReduceProd(a) }", k=[2**28 + 1])
    assert "float64" in refusal(proto)


def test_an_ir_model_that_flattens_by_its_sizes_stays_whole(tmp_path):
    x = ops.parameter([-1, -1, -1], np.float32)
    tail = ops.multiply(ops.gather(ops.shape_of(x), [1, 2], 0), np.int64([1, 1]))
    target = ops.concat([np.int64([-1]), ops.reduce_prod(tail, [0], keep_dims=True)], 0)
    with ha.compile_model(saved(ov.Model([ops.reshape(x, target, False)], [x]), tmp_path), "ORT") as compiled:
        assert compiled.infer_sync(np.zeros((2, 3, 4), np.float32))[0].shape == (2, 12)
