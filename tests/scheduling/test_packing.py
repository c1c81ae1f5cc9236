"""When calls of different lengths are packed, and what keeps that right."""

import asyncio
import threading

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.compiling import sharing, stage
from hetero_async.scheduling.joining import Packer
from tests.compiling.mocks import Mock, core_with
from tests.models import parse
from tests.planning.packing.harness import AT_ONCE, assert_one_run, packed_runs, watch_packing
from tests.scheduling.parts import PATIENCE, Caller, Gate, compile_on, gather

WEIGHTS = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
RUNNING_TOTAL = parse("g (float[N,S,4] x) => (y) { h = MatMul(x, w)  y = CumSum(h, along) }", w=WEIGHTS, along=1)
CHECKED = AT_ONCE | {"verify": True}


def tokens(length, rows=1):
    return np.random.default_rng(length).random((rows, length, 4), np.float32)


def running_total(x):
    return (x @ WEIGHTS).cumsum(1)


def is_right(outcome, x):
    return np.allclose(outcome, running_total(x), atol=1e-4)


CALLS = [tokens(length) for length in (3, 1, 5, 2)]


@pytest.fixture
def checks(monkeypatch):
    """Gains an entry for each shared run that is checked."""
    seen, fault = [], sharing._fault
    monkeypatch.setattr(sharing, "_fault", lambda *arguments: seen.append(None) or fault(*arguments))
    return seen


@pytest.fixture
def held_build(monkeypatch):
    """The packed variant's build sets the first event, and waits for the second."""
    begun, may_end, build = threading.Event(), threading.Event(), stage.compile_packed

    def held(*arguments, **keywords):
        begun.set()
        assert may_end.wait(PATIENCE)
        return build(*arguments, **keywords)

    monkeypatch.setattr(stage, "compile_packed", held)
    yield begun, may_end
    may_end.set()


async def call_until(is_done, compiled):
    with anyio.fail_after(PATIENCE):
        while not is_done():
            results = await gather(compiled.infer, CALLS * 8)
            assert all(is_right(result[0], x) for result, x in zip(results, CALLS * 8, strict=True))


async def test_with_no_options_mixed_lengths_come_to_share_runs():
    with ha.compile_model(RUNNING_TOTAL, "ORT") as compiled:
        runs = watch_packing(compiled)
        await call_until(lambda: runs, compiled)


@pytest.mark.asyncio
async def test_calls_of_one_length_build_nothing_for_packing(held_build):
    with ha.compile_model(RUNNING_TOTAL, "ORT") as compiled:
        for _ in range(5):
            await gather(compiled.infer, [tokens(3)] * 16)
    assert not held_build[0].is_set()


@pytest.mark.asyncio
async def test_calls_are_served_while_the_packed_variant_is_built_and_closing_does_not_wait_for_it(held_build):
    (begun, may_end), before = held_build, set(threading.enumerate())
    with ha.compile_model(RUNNING_TOTAL, "ORT", executor="immediate") as compiled:
        await call_until(begun.is_set, compiled)
        assert is_right((await gather(compiled.infer, CALLS))[0][0], CALLS[0])
    asyncio.get_running_loop().call_later(0.02, may_end.set)
    await compiled.aclose()  # which does wait
    assert not set(threading.enumerate()) - before
    assert compiled.parts.dispatcher.stages[0].built("packed") is None


@pytest.mark.asyncio
async def test_warming_up_builds_and_checks_packing(checks):
    with ha.compile_model(RUNNING_TOTAL, "ORT") as compiled:
        await compiled.warm_up()
        assert compiled.parts.dispatcher.stages[0].built("packed")
        assert len(checks) == 2  # stacking, and packing
        runs = watch_packing(compiled)
        await call_until(lambda: runs, compiled)
    assert len(checks) == 2


def test_a_batch_size_bounds_a_packed_run_and_one_turns_packing_off():
    with ha.compile_model(RUNNING_TOTAL, "ORT", **AT_ONCE | {"max_batch_size": 4}) as compiled:
        assert packed_runs(compiled, [tokens(1, 2), tokens(2, 2), *CALLS[::2], tokens(4)]) == [(0, 2), (0, 3)]
    with ha.compile_model(RUNNING_TOTAL, "ORT", **AT_ONCE | {"max_batch_size": 1}) as compiled:
        assert not packed_runs(compiled, CALLS)
        assert "any length" not in str(compiled.plan)


async def test_a_delay_waits_for_calls_of_any_length():
    with ha.compile_model(RUNNING_TOTAL, "ORT", max_batch_size=4, max_batch_delay=600) as compiled:
        runs = watch_packing(compiled)
        async with anyio.create_task_group() as tasks:
            for x in CALLS:
                Caller(tasks, compiled.infer, x)
                await anyio.wait_all_tasks_blocked()
    assert runs == [(0, 4)]


async def test_a_higher_priority_goes_first_and_in_a_run_of_its_own():
    gate, order = Gate(), []
    with compile_on({"A": gate}, RUNNING_TOTAL, max_batch_size=8) as compiled:
        compiled.parts.dispatcher.observers.append(
            lambda _, batch, *times: order.append([call.priority for call in batch.calls])
        )
        async with anyio.create_task_group() as tasks:
            Caller(tasks, compiled.infer, tokens(9))
            await gate.arrival()
            for length, priority in enumerate([0, 1, 0, 1, 0], start=1):
                Caller(tasks, compiled.infer, tokens(length), priority=priority)
            await anyio.wait_all_tasks_blocked()
            gate.open_wide()
    assert order == [[0], [1, 1], [0, 0, 0]]


async def test_a_caller_that_leaves_a_packed_run_harms_no_other():
    gate, inputs = Gate(), [x.copy() for x in CALLS]
    with compile_on({"A": gate}, RUNNING_TOTAL, max_batch_size=4, max_batch_delay=600) as compiled:
        runs = watch_packing(compiled)
        async with anyio.create_task_group() as tasks:
            callers = [Caller(tasks, compiled.infer, x) for x in inputs]
            await gate.arrival()
            callers[1].cancel()
            await callers[1].ended()
            inputs[1].fill(np.nan)
            gate.open_wide()
        statistics = compiled.statistics()
    assert (runs, statistics.completed, statistics.cancelled, callers[1].outcome) == ([(0, 4)], 3, 1, None)
    assert all(is_right(callers[index].outcome, CALLS[index]) for index in (0, 2, 3))


async def test_a_packed_run_that_all_its_callers_leave_gives_its_slots_back():
    gate = Gate()
    with compile_on({"A": gate}, RUNNING_TOTAL, max_batch_size=4, max_batch_delay=600, max_in_flight=4) as compiled:
        async with anyio.create_task_group() as tasks:
            for x in CALLS:
                Caller(tasks, compiled.infer, x)
            await gate.arrival()
            tasks.cancel_scope.cancel()
        gate.open_wide()
        results = await gather(compiled.infer, CALLS)
    assert all(is_right(result[0], x) for result, x in zip(results, CALLS, strict=True))


def test_python_stages_before_and_after_do_not_stop_it():
    def embed(text):
        return tokens(len(text.item()))

    def last(totals):
        return totals[:, -1]

    x = ops.python(embed, [ops.parameter([], str)], ["float32[N,S,4]"])
    totals = ops.cum_sum(ops.mat_mul(x, WEIGHTS), 1)
    model = ha.Model(ops.python(last, [totals], ["float32[N,4]"]))
    texts = [np.array("x" * length) for length in (3, 1, 5, 2)]
    with ha.compile_model(model, "ORT", max_batch_size=4, max_batch_delay=600) as compiled:
        runs = watch_packing(compiled)
        results = asyncio.run(gather(compiled.infer, texts))
    assert runs == [(1, 4)]
    np.testing.assert_allclose([each[0] for each in results], [running_total(x)[:, -1] for x in CALLS], atol=1e-4)


def test_calls_that_cannot_be_stacked_are_packed_if_their_weights_are_worth_it():
    def across_rows(width):
        h = ops.mat_mul(ops.parameter(["batch", "S", 4]), np.tile(WEIGHTS, width))
        return ha.Model(ops.softmax(h, axis=0))

    calls = [tokens(3, 2), tokens(3, 2), tokens(1, 3), tokens(4)]
    assert_one_run(across_rows(1024), calls)
    with ha.compile_model(across_rows(1), "ORT", **AT_ONCE) as compiled:
        assert not packed_runs(compiled, calls)


def test_it_goes_on_after_the_model_is_compiled_again():
    with ha.compile_model(RUNNING_TOTAL, "ORT", **AT_ONCE) as compiled:
        compiled.set_property({"PERF_COUNT": True})
        assert packed_runs(compiled, CALLS) == [(0, 4)]


@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_export_and_the_cache_keep_packing_and_its_check(device, checks, tmp_path):
    with ha.compile_model(RUNNING_TOTAL, device, cache_dir=tmp_path, **CHECKED) as first:
        assert packed_runs(first, CALLS) == [(0, 4)]
        blob = first.export_model()
    assert len(checks) == 1
    with ha.compile_model(RUNNING_TOTAL, device, cache_dir=tmp_path, **CHECKED) as cached:
        assert cached.loaded_from_cache and packed_runs(cached, CALLS) == [(0, 4)]
    with ha.Core().import_model(blob, **CHECKED) as imported:
        assert packed_runs(imported, CALLS) == [(0, 4)]
        assert "any length" in str(imported.plan)
    assert len(checks) == 1


def test_a_device_that_gets_a_packed_model_wrong_gives_no_caller_a_wrong_answer():
    with core_with(MOCK=Mock({"Loop"})).compile_model(RUNNING_TOTAL, "MOCK", **CHECKED) as compiled:
        packed_runs(compiled, CALLS)
        assert "repaired" in compiled.plan.notes[0]


def test_a_packed_run_that_differs_from_lone_ones_ends_packing_and_not_stacking(monkeypatch):
    part = Packer.part
    monkeypatch.setattr(Packer, "part", lambda *arguments: [[y + 1] for (y,) in part(*arguments)])
    with ha.compile_model(RUNNING_TOTAL, "ORT", **CHECKED) as first:
        packed_runs(first, CALLS)
        assert not packed_runs(first, CALLS)
        blob = first.export_model()
    with ha.Core().import_model(blob, **CHECKED) as imported:
        assert not packed_runs(imported, [*CALLS, *CALLS])
        assert imported.statistics().stages[0].batch_sizes[2] == 4
        for plan in (first.plan, imported.plan):
            assert "equal shapes only, because of what was found later" in str(plan)
            assert plan.notes[0].endswith("repaired by packing no more")
