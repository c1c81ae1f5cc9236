"""No runtime is given a call that it cannot take."""

import numpy as np
import pytest

import hetero_async as ha
from tests.compiling.mocks import Mock, assert_right, chain, compile_on, core_with, crowd, rows
from tests.models import parse

TABLE = np.arange(5, dtype=np.float32)
ADD = parse("g (float[n,k] x, float[n,j] other) => (y) { y = Add(x, other) }")
LOOKUP = parse("g (int64[n] at) => (y) { next = Add(at, one)  y = Gather(w, next) }", w=TABLE, one=np.int64(1))

on_each_runtime = pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])


@pytest.mark.parametrize("verify", [True, False])
def test_sizes_that_do_not_fit_never_reach_the_device(verify):
    with compile_on(device := Mock(), ADD, verify=verify) as compiled:
        with pytest.raises(
            ha.InputError, match=r"node 'y' \(Add\).*'x' \(float32\[1,4\]\), 'other' \(float32\[1,3\]\)"
        ):
            compiled.infer_sync([np.ones((1, 4)), np.ones((1, 3))])
        assert not device.calls


def test_dimension_names_are_not_believed():
    with ha.compile_model(ADD, "ORT") as compiled:
        assert compiled.infer_sync([np.ones((1, 4)), np.ones((3, 1))])[0].shape == (3, 4)


def test_an_index_is_checked_in_every_call_for_a_device_that_would_not():
    with compile_on(device := Mock(checks_operands=False), LOOKUP) as compiled:
        assert compiled.infer_sync([3])[0].tolist() == [4]
        device.calls.clear()
        with pytest.raises(ha.InputError, match=r"'y' \(Gather\).*'at'"):
            compiled.infer_sync([4])
        assert not any(5 in value for _, _, inputs in device.calls for value in inputs) and len(device.calls) <= 1


@on_each_runtime
def test_an_error_in_a_later_stage_names_the_callers_input(device):
    with ha.compile_model(LOOKUP, [device, "NUMPY"], cuts=["next"]) as compiled:
        with pytest.raises(ha.InputError, match=r"'y' \(Gather\).*'next', made from 'at'"):
            compiled.infer_sync([9])
        assert compiled.infer_sync([0])[0].tolist() == [1]


@pytest.mark.asyncio
async def test_a_bad_call_joins_no_batch():
    model = parse("g (float[n,k] x) => (y) { y = MatMul(x, w) }", w=np.eye(4, dtype=np.float32))
    inputs = [rows(1, seed)[:, : 3 if seed % 3 == 0 else 4] for seed in range(9)]
    async with compile_on(device := Mock(), model, max_batch_size=9, max_batch_delay=0.02) as compiled:
        results = await crowd(compiled, inputs)
    for x, result in zip(inputs, results, strict=True):
        assert np.allclose(result, x) if x.size == 4 else "float32[1,3]" in str(result)
    assert {inputs[0].shape[1] for _, _, inputs in device.calls} == {4}
    assert max(callers for _, callers, _ in device.calls) > 1


@pytest.mark.parametrize(
    ("declared", "x"), [("takes_empty", rows(0)), ("takes_non_finite", np.float32([[0, np.nan, 1, -np.inf]]))]
)
def test_a_call_that_a_device_mishandles_runs_on_the_reference(declared, x):
    with compile_on(device := Mock(**{declared: lambda node: node.op_type != "Exp"})) as compiled:
        assert_right(compiled, rows(1))
        device.calls.clear()
        assert_right(compiled, x)
        assert not device.calls and not compiled.plan.notes


@pytest.mark.asyncio
async def test_such_a_call_leaves_its_batch():
    inputs = list(rows(6)[:, None])
    inputs[2] = np.full((1, 4), np.nan, np.float32)
    device = Mock(takes_non_finite=lambda node: False)
    async with compile_on(device, max_batch_size=6, max_batch_delay=0.02) as compiled:
        np.testing.assert_allclose(await crowd(compiled, inputs), chain(np.array(inputs)), atol=1e-5)
    assert device.calls and not any(np.isnan(inputs[0]).any() for _, _, inputs in device.calls)


@on_each_runtime
def test_sizes_that_depend_on_the_data_are_checked_once_they_are_known(device):
    text = """g (float[n] x, float[m] other) => (y, top) {
        positive = Greater(x, zero)  at = NonZero(positive)  kept = Gather(x, at)
        y = Add(kept, other)  top = ReduceSum<keepdims=0>(kept) }"""
    with ha.compile_model(parse(text, zero=np.float32(0)), [device, "NUMPY"]) as compiled:
        assert compiled.infer_sync([[1, -1, 2], [10, 20]])["y"].tolist() == [[11, 22]]
        with pytest.raises(ha.InputError, match=r"'y' \(Add\)"):
            compiled.infer_sync([[1, 3, 2], [10, 20]])
        nothing = compiled.infer_sync([[-1, -1, -2], [10]])
        assert nothing["y"].shape == (1, 0) and nothing["top"] == 0


@on_each_runtime
def test_a_body_needs_something_only_of_the_calls_that_enter_it(device):
    text = """g (int64[1] at, bool c) => (float[1] y) { y = If(c) <
        then_branch = t () => (float[1] p) { p = Gather(w, at) },
        else_branch = e () => (float[1] q) { q = Cast<to=1>(at) }> }"""
    with ha.compile_model(parse(text, w=TABLE), [device, "NUMPY"]) as compiled:
        assert compiled.infer_sync([[2], True])[0].tolist() == [2]
        assert compiled.infer_sync([[9], False])[0].tolist() == [9]
        with pytest.raises(ha.InputError, match="Gather"):
            compiled.infer_sync([[9], True])


@on_each_runtime
def test_an_index_that_a_loop_counts_up_is_checked(device):
    text = """g (int64 trips) => (float y) { y = Loop(trips, yes, zero) <
        body = b (int64 i, bool go, float sum) => (bool on, float next) {
            on = Identity(go)  item = Gather(w, i)  next = Add(sum, item) }> }"""
    with ha.compile_model(parse(text, w=TABLE, yes=True, zero=np.float32(0)), [device, "NUMPY"]) as compiled:
        assert [compiled.infer_sync(np.int64(trips))[0].item() for trips in (5, 0)] == [10, 0]
        with pytest.raises(ha.InputError, match="Gather"):
            compiled.infer_sync(np.int64(6))


@on_each_runtime
def test_a_stage_whose_types_come_with_the_first_call_has_a_gate(device):
    core = core_with()
    core.register_op("com.example::Same", lambda x: x)
    model = parse("g (float[n] x) => (y) { u = com.example.Same(x)  y = Add(u, w) }", w=TABLE)
    with core.compile_model(model, [device, "NUMPY"]) as compiled:
        for _ in range(2):
            with pytest.raises(ha.InputError, match=r"'y' \(Add\).*made from 'x'"):
                compiled.infer_sync(np.ones(3))
            np.testing.assert_array_equal(compiled.infer_sync(TABLE)[0], 2 * TABLE)
