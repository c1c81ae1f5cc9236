"""Whatever waits is started as soon as there is room for it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_executors.pool import ThreadPool
from tests.scheduling.parts import PATIENCE, Caller, Gate, compile_on, doubling_chain, row
from tests.scheduling.test_strangers import OnTheCores


def test_callers_that_found_no_room_are_started_by_the_end_of_a_later_leg():
    def hold(x):
        while x == 0 and compiled.statistics().queued < 3:
            pass
        return x

    model = ha.Model(ops.python(hold, [ops.parameter([1]) + 0.0], outputs="float32[1]"))
    with ha.compile_model(model, "NUMPY", executor="immediate", max_in_flight=1) as compiled:
        pool = ThreadPoolExecutor(4)
        futures = [pool.submit(compiled.infer_sync, [0])]
        while not compiled.statistics().in_flight:
            pass
        futures += [pool.submit(compiled.infer_sync, [value]) for value in (1, 2, 3)]
        assert [future.result(PATIENCE)[0] for future in futures] == [0, 1, 2, 3]


def test_a_growing_pool_starts_a_thread_for_every_task():
    for _ in range(20):
        pool, everyone = ThreadPool("test", 62, started=2), threading.Barrier(13, timeout=PATIENCE)
        for _ in range(12):
            pool.submit(everyone.wait)
        assert everyone.wait() >= 0
        pool.release()


async def test_every_urgent_call_of_a_model_goes_before_another_models_less_urgent_ones():
    gate = Gate()
    with compile_on({"A": gate}) as first, compile_on({"A": gate}) as second:
        async with anyio.create_task_group() as tasks:
            Caller(tasks, second.infer, row(100))
            await gate.arrival()
            for model, priority in [(first, 0), *[(first, 9)] * 3, *[(second, 3)] * 3]:
                Caller(tasks, model.infer, row(priority), priority=priority)
                await anyio.wait_all_tasks_blocked()
            gate.open_wide()
    assert gate.runs[1:] == [[9], [9], [9], [3], [3], [3], [0]]


async def test_slow_models_leave_threads_for_an_urgent_call():
    gates = [OnTheCores() for _ in range(5)]
    models = [compile_on({"A": gate}, threads=2) for gate in gates]
    with ha.compile_model(doubling_chain(None), threads=2) as quick:
        async with anyio.create_task_group() as tasks:
            for model in models * 2:
                Caller(tasks, model.infer, row(1))
                await anyio.wait_all_tasks_blocked()
            assert (await quick.infer(row(1), priority=9))[0] == 2
            assert sum(len(gate.runs) for gate in gates) <= 4
            for gate in gates:
                gate.open_wide()
    for model in models:
        model.close()


@pytest.mark.parametrize("is_first", [True, False])
async def test_map_overlaps_the_calls_of_an_async_stage(is_first):
    arrived, everyone = [], anyio.Event()

    async def meet(x):
        arrived.append(x)
        if len(arrived) == 4:
            everyone.set()
        await everyone.wait()
        return x

    x = ops.parameter([1])
    model = ha.Model(ops.python(meet, [x if is_first else ops.relu(x)], outputs="float32[1]"))
    with ha.compile_model(model, executor="immediate") as compiled, anyio.fail_after(PATIENCE):
        assert [each[0] async for each in compiled.map([row(value) for value in range(4)])] == [0, 1, 2, 3]
