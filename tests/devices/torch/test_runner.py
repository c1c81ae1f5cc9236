"""What holds for every call, on the host and on a GPU."""

import gc
import weakref
from itertools import combinations

import ml_dtypes
import numpy as np
import pytest
import torch

from hetero_async.device import Cancel
from hetero_async.errors import ConfigError, HeteroError
from tests.devices.numpy_engine.running import assert_close, calls, layer_types
from tests.devices.torch.running import compiled
from tests.models import ort_outputs, parse

rng = np.random.default_rng(0)
TABLE = np.arange(400, dtype=np.float32).reshape(10, 40)


def normal(*shape):
    return rng.normal(size=shape).astype(np.float32)


def test_outputs_share_memory_with_nothing(device):
    model = parse(
        """g (float[n,40] x) => (same, again, weight, size, flat) {
            same = Identity(x)  again = Identity(x)  weight = Identity(table)  size = Shape(x)
            all = Constant<value_ints=[-1]>()  flat = Reshape(x, all)
        }""",
        table=TABLE,
    )
    x, runner = normal(2, 40), compiled(device, model).runner()
    for _ in range(4):
        outputs = runner([x], Cancel())
        assert_close(outputs, [x, x, TABLE, np.array([2, 40]), x.reshape(-1)])
        assert not any(np.shares_memory(*pair) for pair in combinations([x, *outputs], 2))
        for output in outputs:
            output[...] = 0


def test_strided_reversed_broadcast_and_read_only_inputs_are_read_rightly(device):
    runner = compiled(device, parse("g (float[a,b] x) => (float[a,b] y) { y = Neg(x) }")).runner()
    x = normal(4, 4)
    x.flags.writeable = False
    for view in (x, x.T, x[::-1], x[:1][::-1], x[:1, :1][:, ::-1], np.broadcast_to(x[0], (4, 4)), x[:0], x[:, ::2]):
        assert_close(runner([view], Cancel()), [-view])


def test_bfloat16_comes_back_as_it_went_in(device):
    x = normal(5).astype(ml_dtypes.bfloat16)
    for outputs in calls(compiled(device, parse("g (bfloat16[5] x) => (bfloat16[5] y) { y = Neg(x) }")), [x]):
        assert_close(outputs, [-x])


@pytest.mark.parametrize(
    "node",
    ["Gather(table, at)", "GatherElements(table, at)", "GatherND(table, at)", "ScatterElements(table, at, new)"],
)
def test_an_index_out_of_range_fails_that_call_alone(device, node):
    model = parse(f"g (int64[2,1] at) => (y) {{ y = {node} }}", table=TABLE, new=normal(2, 1))
    runner = compiled(device, model).runner()
    for index in (999, 1, 10, -10, -11, 9, 2**62, 3):
        at = np.array([[2], [index]])
        if -10 <= index < 10:
            assert_close(runner([at], Cancel()), ort_outputs(model, {"at": at}))
        else:
            with pytest.raises(HeteroError, match=r"'y'.*out of range for an axis of 10"):
                runner([at], Cancel())
    assert len(runner.recordings.kept) == 1


def test_a_size_given_as_an_input_is_never_taken_from_an_earlier_call(device):
    model = parse("g (float[12] x, int64[2] size) => (y, echo) { y = Reshape(x, size)  echo = Identity(size) }")
    runner, x, size = compiled(device, model).runner(), normal(12), np.zeros(2, np.int64)
    for size[:] in [(3, 4)] * 3 + [(2, 6)] * 3 + [(3, 4)]:
        assert_close(runner([x, size], Cancel()), [x.reshape(size), size])
    assert_close(runner([x, np.array([2, 6])], Cancel()), [x.reshape(2, 6), np.array([2, 6])])
    assert len(runner.recordings.kept) == 2


@pytest.mark.parametrize(
    "body",
    [
        "y = NonZero(x)",
        "top = ArgMax(x)  zero = Constant<value_ints=[0]>()  y = Slice(x, zero, top)",
        """total = ReduceSum<keepdims=0>(x)  limit = Constant<value_float=2.5>()  c = Greater(total, limit)
           y = If(c) <then_branch = t () => (float[4] a) { a = Neg(x) },
                      else_branch = e () => (float[4] b) { b = Exp(x) }>""",
    ],
)
def test_calls_that_depend_on_contents_are_not_replayed(device, body):
    model = parse(f"g (float[4] x) => (y) {{ {body} }}")
    runner = compiled(device, model).runner()
    for x in np.array([[0, 1, 0, 0]] * 3 + [[1, 0, 2, 3], [0, 0, 1, 0]], np.float32):
        assert_close(runner([x], Cancel()), ort_outputs(model, {"x": x}))
    assert not runner.recordings.kept


def test_a_loop_of_known_length_is_replayed_whole(device):
    model = parse(
        """g (float[n,40] x) => (y, history) {
            size = Shape(x)  first = Constant<value_int=0>()  count = Gather(size, first)
            y, history = Loop(count, , x) <body = b (int64 i, bool go, float[n,40] s) => (on, t, j) {
                on = Identity(go)  row = Gather(table, i)  t = Add(s, row)  j = Identity(i)
            }>
        }""",
        table=TABLE,
    )
    runner = compiled(device, model).runner()
    for x in (normal(rows, 40) for rows in (9, 9, 9, 2, 9)):
        assert_close(runner([x], Cancel()), ort_outputs(model, {"x": x}))
    assert len(runner.recordings.kept) == 1


def test_only_the_most_recent_shapes_stay_recorded(device):
    runner = compiled(device, parse("g (float[n] x) => (y) { y = Neg(x) }"), recorded_shapes=3).runner()
    for size in (1, 2, 3, 1, 4):
        for x in normal(2, size):
            assert_close(runner([x], Cancel()), [-x])
    assert [key[0][1][0] for key in runner.recordings.kept] == [3, 1, 4]


def test_running_out_of_memory_fails_that_call_and_frees_its_tensors(device, monkeypatch):
    held, exp = [], torch.exp

    def exhausted(x):
        if x.shape[0] < 100:
            return exp(x)
        held.append(weakref.ref(x))
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(torch, "exp", exhausted)
    runner, x = compiled(device, parse("g (float[n] x) => (y) { t = Neg(x)  y = Exp(t) }")).runner(), normal(3)
    runner([x], Cancel()), runner([x], Cancel())
    with pytest.raises(HeteroError, match="out of memory") as kept:
        runner([normal(100)], Cancel())
    gc.collect()
    assert kept.value and held[0]() is None
    assert not runner.recordings.kept
    assert_close(runner([x], Cancel()), [np.exp(-x)])


def test_a_cancelled_call_stops(cpu):
    cancel = Cancel()
    cancel.request()
    with pytest.raises(InterruptedError):
        compiled(cpu, parse("g (float[n] x) => (y) { y = Neg(x) }")).runner()([normal(2)], cancel)


def attention_block():
    return parse(
        """g (float[b,2,n,16] x, float[b,1,1,n] mask) => (y) {
            p = MatMul(x, w)  q = Add(p, bias)  k = Transpose<perm=[0,1,3,2]>(x)
            s = MatMul(q, k)  masked = Add(s, mask)  weights = Softmax<axis=-1>(masked)  mixed = MatMul(weights, x)
            normed = LayerNormalization(mixed, bias)  y = Mul(normed, large)
        }""",
        w=normal(16, 16) / 16,
        bias=normal(16),
        large=np.float32(1e6),
    )


def attention_inputs():
    mask = np.zeros((2, 1, 1, 5), np.float32)
    mask[0, ..., 3:] = mask[1] = np.finfo(np.float32).min  # the second row may see no key
    return {"x": normal(2, 2, 5, 16), "mask": mask}


def test_attention_and_biased_products_are_fused(device):
    model, inputs = attention_block(), attention_inputs()
    program = compiled(device, model)
    assert {"Linear", "ScaledAttention"} <= set(layer_types(program))
    for outputs in calls(program, list(inputs.values())):
        assert_close(outputs, ort_outputs(model, inputs), atol=10)


@pytest.mark.parametrize(("precision", "name", "error"), [("f16", "float16", 0.02), ("bf16", "bfloat16", 0.1)])
def test_products_run_in_16_bits_only_when_asked(device, precision, name, error):
    model, inputs = attention_block(), attention_inputs()
    inputs["mask"][1] = 0
    assert {report.precision for report in compiled(device, model).kernels()} == {"float32"}
    program = compiled(device, model, INFERENCE_PRECISION_HINT=precision)
    precisions = {report.layer_type: report.precision for report in program.kernels()}
    assert [precisions[each] for each in ("Linear", "ScaledAttention", "Mul")] == [name, name, "float32"]
    for outputs in calls(program, list(inputs.values())):
        assert_close(outputs, ort_outputs(model, inputs), error, error * 1e6)


def test_the_callers_autocast_does_not_reach_the_model(cpu):
    model, inputs = attention_block(), attention_inputs()
    with torch.autocast("cpu"):
        outputs = compiled(cpu, model).runner()(list(inputs.values()), Cancel())
    assert_close(outputs, ort_outputs(model, inputs), atol=10)


def test_profiling_times_each_kernel_in_each_call(device):
    program = compiled(device, attention_block(), profiling=True)
    calls(program, list(attention_inputs().values()), 3)
    assert all(report.runs == 3 and report.seconds > 0 for report in program.kernels())


@pytest.mark.parametrize("properties", [{"INFERENCE_PRECISION_HINT": "i8"}, {"recorded_shapes": -1}])
def test_a_bad_property_is_named(cpu, properties):
    with pytest.raises(ConfigError, match=next(iter(properties))):
        compiled(cpu, attention_block(), **properties)
