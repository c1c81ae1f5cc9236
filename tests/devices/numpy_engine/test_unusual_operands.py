"""Empty tensors, NaN and infinity, and operands that no answer fits."""

import numpy as np
import pytest

from hetero_async.device import Cancel, Settings
from hetero_async.errors import OperandError
from hetero_async.graph.model import Model
from hetero_async.graph.node import Parameter
from hetero_async.graph.python_op import Function, PythonOp
from hetero_async.graph.types import TensorType
from hetero_devices.kernels.steps import KernelError
from hetero_devices.numpy_engine import NumpyDevice
from tests.devices.numpy_engine.running import assert_close, calls, compiled
from tests.devices.numpy_engine.test_operators import BY_OPERATOR
from tests.devices.numpy_engine.unusual import REFUSED, empty_cases, spoilt_cases
from tests.models import parse

READ_FROM_NOTHING = "ArgMax ArgMin Gather GatherElements GatherND GridSample Pad Resize ReverseSequence DFT"
CHECKED_LOOSELY = (
    "Attention Conv ConvTranspose Gemm GRU LSTM PRelu RNN RotaryEmbedding Scatter ScatterElements ScatterND"
)
"""Emptying an axis can give these operands that do not fit, and ONNX's inference does not notice."""
WINDOWS = "AveragePool Conv ConvInteger LpPool MaxPool"
"""ONNX's inference rounds towards zero, so it finds one window on an axis too short for any."""


@pytest.mark.parametrize("op_type", BY_OPERATOR)
def test_empty_operands_give_the_shapes_that_onnx_infers(op_type):
    answered = refused = 0
    for proto, inputs, shapes in empty_cases(op_type):
        try:
            results = calls(compiled(proto), inputs)
        except OperandError:
            assert op_type in f"{READ_FROM_NOTHING} {CHECKED_LOOSELY}".split()
            refused += 1
            continue
        answered += 1
        if op_type == "LSTM" and not inputs[2].size:
            continue
        for outputs in results:
            compared = 2 if op_type in WINDOWS.split() and 0 in inputs[0].shape[2:] else None
            assert [y.shape[:compared] for y in outputs] == [shape[:compared] for shape in shapes]
    assert answered or not refused


def run(node, optimise=True, opset=23, **operands):
    """The first operand is fed, and the others are constants."""
    (name, x), *weights = operands.items()
    proto = parse(f"g (float[{','.join('?' * x.ndim)}] {name}) => (y) {{ {node} }}", opset, **dict(weights))
    first, *later = calls(compiled(proto, optimise=optimise), [x])
    for each in later:
        assert_close(each, first)
    return first[0]


def ones(*shape):
    return np.ones(shape, np.float32)


def test_a_sum_of_no_terms_leaves_the_bias():
    for node, w in (("Conv", ones(2, 0, 1)), ("ConvTranspose", ones(0, 2, 1))):
        assert run(f"y = {node}(x, w, b)", x=ones(1, 0, 2), w=w, b=np.float32([3, 4])).tolist() == [
            [[3, 3], [4, 4]]
        ]


def test_attention_over_no_keys_is_zero():
    assert run("y = Attention(q, k, k)", q=ones(1, 1, 1, 2), k=ones(1, 1, 0, 2)).tolist() == [[[[0, 0]]]]


def test_concat_of_no_rows_keeps_every_column():
    assert run("y = Concat<axis=1>(x, z, x)", x=ones(0, 2), z=ones(0, 3)).shape == (0, 7)


SEE_EVERY_NAN = {"IsInf", "IsNaN", "RNN", "GRU", "LSTM", "DFT", "RoiAlign"}
"""A finite change may not show in these: it saturates, is rounded away, or misses half of a complex number."""


@pytest.mark.parametrize("op_type", sorted(BY_OPERATOR.keys() - SEE_EVERY_NAN))
def test_nan_and_infinity_reach_only_the_outputs_that_depend_on_them(op_type):
    for proto, with_element in spoilt_cases(op_type):
        program = compiled(proto)
        finite = [calls(program, with_element(value), 1)[0] for value in (-50, 0.3, 50)]
        for value in (np.nan, np.inf, -np.inf):
            for y, low, middle, high in zip(calls(program, with_element(value), 1)[0], *finite, strict=True):
                if y.shape == low.shape == middle.shape == high.shape:
                    is_unmoved = (low == middle) & (middle == high)
                    np.testing.assert_array_equal(y[is_unmoved], low[is_unmoved])


def test_a_position_of_weight_zero_is_not_read():
    x = np.float32([[[[1, np.inf, 3]]]])
    doubled = run(
        'y = Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, , s)',
        x=x,
        s=np.float32([1, 1, 1, 2]),
    )
    assert doubled.ravel().tolist() == [1, np.inf, np.inf, np.inf, 3, 3]
    assert run("y = GridSample(x, g)", x=x[..., 1:], g=np.float32([[[[-9, 0]]]])).item() == 0
    x = ones(1, 1, 8, 8)
    x[..., 0, 0] = np.nan
    pooled = run("y = RoiAlign<output_height=2, output_width=2>(x, r, b)", x=x, r=np.float32([[0, 0, 8, 8]]), b=[0])
    np.testing.assert_allclose(pooled.ravel(), [np.nan, 1, 1, 1])


def test_prelu_does_not_read_the_slope_of_a_positive_element():
    assert run("y = PRelu(x, s)", x=np.float32([2, -2]), s=np.float32([np.inf])).tolist() == [2, -np.inf]


def test_a_row_of_length_zero_ends_with_zeros():
    node, w = "all, y = RNN<hidden_size=1>(x, w, w, , n, h)", ones(1, 1, 1)
    y = run(node, x=ones(1, 2, 1), w=w, n=np.int32([0, 1]), h=ones(1, 2, 1))
    np.testing.assert_allclose(y.ravel(), [0, np.tanh(2)], 1e-6)


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0)])
def test_means_that_drop_their_axis_are_no_layer_norm(first, second):
    nodes = f"""m = ReduceMean<axes=[-1], keepdims={first}>(x) c = Sub(x, m) s = Mul(c, c)
                v = ReduceMean<axes=[-1], keepdims={second}>(s) a = Add(v, e) r = Sqrt(a) y = Div(c, r)"""
    x = np.float32([[1, 2], [10, 40]])
    centred = x - x.mean(-1, keepdims=bool(first))
    expected = centred / np.sqrt((centred**2).mean(-1, keepdims=bool(second)) + 0.5)
    assert_close(run(nodes, opset=17, x=x, e=np.float32(0.5)), expected)


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize("name", REFUSED)
def test_operands_that_no_answer_fits_are_refused(name, optimise):
    proto, inputs = REFUSED[name]
    with pytest.raises(OperandError, match="node 'y'"):
        calls(compiled(proto, optimise=optimise), inputs, 1)


def test_a_replay_still_refuses_to_divide_by_zero():
    runner = compiled(REFUSED["Div"][0]).runner()
    for _ in range(3):
        assert runner([np.array([7, -7]), np.array([-1, 2])], Cancel())[0].tolist() == [-7, -3]
    with pytest.raises(OperandError, match="divided by zero"):
        runner(REFUSED["Div"][1], Cancel())


def test_a_users_function_is_not_taken_to_have_refused_its_operands():
    def fail(x):
        raise ValueError("my own fault")

    x = Parameter(TensorType(np.float32, [1])).outputs[0]
    program = NumpyDevice().compile(Model(PythonOp(Function(fail), [x], [x.type])), Settings())
    with pytest.raises(KernelError, match="my own fault"):
        calls(program, [ones(1)], 1)
