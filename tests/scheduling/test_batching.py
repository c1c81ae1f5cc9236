import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.scheduling.costs import Costs
from tests.scheduling.parts import Caller, Gate, call_in_order, compile_on, gather, row

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def largest_batch(compiled):
    return max(size for stage in compiled.statistics().stages for size in stage.batch_sizes)


async def assert_batched_equals_solo(model, inputs, devices="ORT", **options):
    with ha.compile_model(model, devices, max_batch_size=1) as solo:
        expected = [solo.infer_sync(each) for each in inputs]
    with ha.compile_model(model, devices, max_batch_size=64, executor="immediate", **options) as compiled:
        results = await gather(compiled.infer, inputs)
    for result, wanted in zip(results, expected, strict=True):
        for name in wanted:
            np.testing.assert_allclose(result[name], wanted[name], rtol=1e-5, atol=1e-5, strict=True)
            assert result[name].flags.owndata or len(inputs) > largest_batch(compiled)
    return compiled.statistics().stages[0].batch_sizes


async def test_calls_of_several_rows_share_a_run_and_are_grouped_by_shape():
    model = ha.Model(ops.softmax(ops.parameter(["batch", "width"])))
    inputs = [floats(rows, width) for rows in (1, 3, 2) for width in (4, 5)]
    assert await assert_batched_equals_solo(model, inputs) == {3: 2}


async def test_the_batch_axis_may_differ_per_input_and_output():
    x, state = ops.parameter(["batch", 4], name="x"), ops.parameter([2, "batch", 4], name="state")
    following = ops.tanh(state + x)
    model = ha.Model([following, ops.reduce_sum(following, [0], keepdims=False), ops.reshape(x, [-1])])
    inputs = [{"x": floats(rows, 4), "state": floats(2, rows, 4)} for rows in (1, 2, 1, 3)]
    assert await assert_batched_equals_solo(model, inputs) == {4: 1}


async def test_a_call_that_broadcasts_its_rows_runs_alone():
    model = ha.Model(ops.parameter(["batch", 2]) + ops.parameter(["batch", 2]))
    inputs = [[floats(1, 2), floats(3, 2)], [floats(3, 2), floats(1, 2)], *[[floats(2, 2), floats(2, 2)]] * 2]
    assert await assert_batched_equals_solo(model, inputs) == {1: 2, 2: 1}


async def test_inputs_without_a_batch_axis_must_be_equal():
    model = ha.Model(ops.parameter(["batch", 2]) * ops.parameter([]))
    inputs = [[floats(1, 2), scale] for scale in (1.0, 2.0, 1.0, 2.0, 3.0)]
    assert await assert_batched_equals_solo(model, inputs) == {1: 1, 2: 2}


@pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])
async def test_a_fixed_batch_of_one_is_lifted(device):
    flat = ops.reshape(ops.parameter([1, 2, 3]), [1, 6])
    model = ha.Model(ops.mat_mul(flat, floats(6, 2)))
    assert await assert_batched_equals_solo(model, [floats(1, 2, 3) for _ in range(5)], device) == {5: 1}


async def test_rows_that_mix_are_not_batched_and_the_plan_says_where():
    model = ha.Model(ops.softmax(ops.parameter(["batch", 3]), axis=0, name="across"))
    assert await assert_batched_equals_solo(model, [floats(2, 3) for _ in range(4)]) == {1: 4}
    assert "'across'" in str(ha.plan_model(model)).partition("batching  no")[2]


async def test_padding_buckets_by_length_and_trims():
    x = ops.parameter(["batch", "length"], name="x")
    model = ha.Model([ops.relu(x), ops.reduce_sum(x, [1])])
    inputs = [floats(1, length) for length in (3, 5, 8, 100)]
    assert await assert_batched_equals_solo(model, inputs, pad={"x": 0}) == {1: 1, 3: 1}
    assert await assert_batched_equals_solo(model, inputs) == {1: 4}


@pytest.mark.parametrize("executor", ["immediate", "streams", "auto"])
async def test_only_the_guilty_callers_of_a_batch_fail(executor):
    model = ha.Model(ops.gather(np.arange(10.0, dtype=np.float32), ops.parameter(["batch"], np.int64)))
    with ha.compile_model(model, "ORT", max_batch_size=8, executor=executor) as compiled:
        one, bad, two, wrong = await gather(compiled.infer, [[1], [999], [2], np.array([1.5])])
    assert (one[0], two[0], type(bad), type(wrong)) == (1, 2, ha.InputError, ha.InputError)


async def test_a_delay_waits_for_a_full_batch_and_no_longer():
    gate = Gate(shut=False)
    with compile_on({"A": gate}, max_batch_size=3, max_batch_delay=600) as compiled:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, compiled.infer, [1, 2, 3])
        async with anyio.create_task_group() as tasks:
            last = Caller(tasks, compiled.infer, row(4))
            await anyio.wait_all_tasks_blocked()
            await compiled.aclose()
    assert (gate.runs, last.outcome) == ([[1, 2, 3], [4]], [8])
    with compile_on({"A": gate}, max_batch_size=3, max_batch_delay=0.001) as compiled:
        assert (await compiled.infer(row(5)))[0] == 10


async def test_a_small_model_learns_to_batch_with_no_options():
    with ha.compile_model(ha.Model(ops.mat_mul(ops.parameter([1, 16]), floats(16, 4))), "ORT") as compiled:
        with anyio.fail_after(60):
            while not compiled.statistics().completed or largest_batch(compiled) < 16:
                await gather(compiled.infer, [floats(1, 16)] * 64)


def settled_limit(seconds_for, rows_per_call=1, seed=0):
    costs, noise, chosen = Costs(256, learns=True), np.random.default_rng(seed), []
    for _ in range(600):
        rows = max(rows_per_call, costs.limit // rows_per_call * rows_per_call)
        costs.observe("crowd", rows, seconds_for(rows) * (1 + noise.exponential(0.01)), under_load=True)
        chosen.append(rows)
    return np.bincount(chosen[300:]).argmax()


@pytest.mark.parametrize(
    ("seconds_for", "best"),
    [
        (lambda rows: 0.01 * rows**1.2, 1),
        (lambda rows: 0.01 * rows, 1),
        (lambda rows: 0.01 + 0.001 * rows * (1 if rows <= 8 else 3), 8),
        (lambda rows: 0.001, 256),
    ],
)
def test_the_batch_size_settles_where_a_row_costs_least(seconds_for, best):
    assert settled_limit(seconds_for) == best


@pytest.mark.parametrize("rows_per_call", [3, 8, 20])
def test_the_batch_size_grows_when_each_call_brings_several_rows(rows_per_call):
    assert settled_limit(lambda rows: 0.001, rows_per_call) > 128


async def test_a_cancelled_caller_may_reuse_an_input_that_its_batch_has_in_common():
    gate, scales = Gate(), [np.array(2, np.float32) for _ in range(2)]
    model = ha.Model(ops.parameter(["batch"]) * ops.parameter([]))
    with compile_on({"A": gate}, model, max_batch_size=2, max_batch_delay=600) as compiled:
        async with anyio.create_task_group() as tasks:
            callers = [Caller(tasks, compiled.infer, [row(1), scale]) for scale in scales]
            await gate.arrival()
            callers[0].cancel()
            await callers[0].ended()
            scales[0].fill(1000)
            gate.open_wide()
    assert callers[1].outcome == [2]


async def test_a_lifted_model_still_batches_after_it_is_compiled_again():
    model = ha.Model(ops.reshape(ops.parameter([1, 2, 3]), [1, 6]))
    with ha.compile_model(model, "ORT", max_batch_size=4, executor="immediate") as compiled:
        for profiling in (False, True):
            compiled.set_property({"PERF_COUNT": profiling})
            await gather(compiled.infer, [floats(1, 2, 3)] * 4)
        assert compiled.statistics().stages[0].batch_sizes == {4: 2}
