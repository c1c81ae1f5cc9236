import numpy as np
import pytest

from hetero_devices.ort import support
from hetero_devices.ort.sessions import Provider
from tests.devices.ort.running import random, refusal, run
from tests.models import parse


def unary(op, dtype="float", opset=22, shape="[2,3]"):
    return parse(f"g ({dtype}{shape} x) => (y) {{ y = {op} (x) }}", opset=opset)


@pytest.mark.parametrize(("op", "dtype"), [("Mish", "float"), ("HardSwish", "float"), ("Erf", "float16")])
def test_operators_missing_from_the_runtimes_own_list_are_accepted(op, dtype):
    assert refusal(unary(op, dtype)) is None


@pytest.mark.parametrize(
    ("proto", "reason"),
    [
        (unary("com.example.Blur"), "unknown operator"),
        (unary("Log1p", opset=29), "opset 29 is too new"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_says_why(proto, reason):
    assert reason in refusal(proto)


def test_a_strided_pointwise_convolution_with_automatic_padding_is_accepted():
    text = 'g (float[1,2,8] x) => (y) { y = Conv <strides=[2], auto_pad="SAME_UPPER"> (x, w) }'
    assert refusal(parse(text, w=random(3, 2, 1))) is None


@pytest.mark.parametrize("layouts", [(0, 1), (1, 0)])
def test_the_verdict_on_one_node_does_not_stick_to_another_with_other_attributes(layouts):
    support.probe_of.cache_clear()
    for layout in layouts:
        text = f"g (float[2,2,3] x) => (y) {{ y = RNN <hidden_size=4, layout={layout}> (x, w, r) }}"
        why = refusal(parse(text, w=random(1, 4, 3), r=random(1, 4, 4)))
        assert why.startswith("Batchwise recurrent operations") if layout else why is None


def test_nodes_that_differ_only_in_sizes_cost_one_probe():
    support.probe_of.cache_clear()
    for size in range(1, 20):
        assert refusal(unary("Sigmoid", shape=f"[{size}]")) is None
    assert len(support.probe_of(Provider()).answers) == 1


def test_gemm_of_the_next_opset_runs_where_it_uses_nothing_new():
    w, x = random(3, 4), random(2, 3)
    proto = parse("g (float[2,3] x) => (y) { a = Relu (x) y = Gemm (a, w) }", opset=29, w=w)
    assert refusal(proto) is None
    np.testing.assert_allclose(run(proto, x)[0], np.maximum(x, 0) @ w, rtol=1e-5)
    assert "too new" in refusal(parse("g (float[5,2,3] x) => (y) { y = Gemm (x, w) }", opset=29, w=w))


def test_a_fourier_transform_keeps_the_digits_of_float32():
    x = random(1, 1000, 1)
    [y] = run(parse("g (float[1,1000,1] x) => (y) { y = DFT (x) }"), x)
    assert y.dtype == np.float32
    np.testing.assert_allclose(y[0, :, 0] + 1j * y[0, :, 1], np.fft.fft(x.ravel().astype(float)), atol=1e-5)


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceL1"])
def test_sums_of_64_bit_integers_are_exact_inside_a_body_too(op):
    x = np.random.default_rng(0).integers(-(2**58), 2**58, (3, 17))
    branch = f"b () => (int64[3,1] sum) {{ sum = {op} (x, axes) }}"
    proto = parse(
        f"""g (int64[3,17] x, bool on) => (y, z) {{
            y = {op} (x, axes)
            z = If (on) <then_branch = {branch}, else_branch = {branch}>
        }}""",
        axes=[1],
    )
    for total in run(proto, x, np.array(True)):
        np.testing.assert_array_equal(total, (x if op == "ReduceSum" else abs(x)).sum(1, keepdims=True))
