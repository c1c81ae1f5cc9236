import asyncio
import gc
import weakref

import anyio
import pytest

import hetero_async as ha
from tests.scheduling.parts import Caller, Gate, call_in_order, compile_on, doubling_chain, gather, row


def counts(compiled):
    statistics = compiled.statistics()
    return statistics.completed, statistics.cancelled, statistics.in_flight, statistics.queued


async def test_queued_work_never_starts():
    gate = Gate()
    with compile_on({"A": gate}) as compiled:
        async with anyio.create_task_group() as tasks:
            callers = await call_in_order(tasks, compiled.infer, [1, 2, 3, 4])
            callers[1].cancel()
            await callers[1].ended()
            gate.open_wide()
    assert gate.runs == [[1], [3], [4]]
    assert [caller.outcome for caller in callers] == [[2], None, [6], [8]]
    assert counts(compiled) == (3, 1, 0, 0)


async def test_running_work_keeps_its_slot_until_its_worker_is_done_and_goes_no_further():
    first, second = Gate(), Gate(shut=False)
    async with compile_on({"A": first, "B": second}) as compiled:
        async with anyio.create_task_group() as tasks:
            caller = Caller(tasks, compiled.infer, row(1))
            await first.arrival()
            caller.cancel()
        assert counts(compiled) == (0, 1, 1, 0)
        first.open_wide()
    assert counts(compiled) == (0, 1, 0, 0)
    assert second.runs == []


async def test_work_waiting_between_stages_never_starts():
    first, second = Gate(shut=False), Gate()
    async with compile_on({"A": first, "B": second}) as compiled, anyio.create_task_group() as tasks:
        callers = await call_in_order(tasks, compiled.infer, [1, 2, 3])
        for _ in range(3):
            await first.arrival()
        assert compiled.statistics().stages[1].queue_depth >= 1
        callers[1].cancel()
        await callers[1].ended()
        second.open_wide()
    assert second.runs == [[2], [6]]


async def test_a_cancelled_member_leaves_its_batch_unharmed():
    gate = Gate()
    with compile_on({"A": gate}, max_batch_size=8) as compiled:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, compiled.infer, [0])
            await gate.arrival()
            callers = await call_in_order(tasks, compiled.infer, [1, 2, 3, 4])
            gate.let_one_pass()
            assert await gate.arrival() == [1, 2, 3, 4]
            callers[1].cancel()
            await callers[1].ended()
            gate.open_wide()
        assert [caller.outcome for caller in callers] == [[2], None, [6], [8]]
        assert (await compiled.infer(row(5)))[0] == 10


@pytest.mark.asyncio
async def test_a_call_cancelled_at_delivery_counts_as_cancelled():
    gate = Gate()
    with compile_on({"A": gate}) as compiled:
        task, behind = asyncio.create_task(compiled.infer(row(1))), asyncio.create_task(compiled.infer(row(2)))
        await gate.arrival()
        gate.let_one_pass()
        gate.arrival_sync()  # so the first has ended, and the loop has not heard of it
        task.cancel()
        gate.open_wide()
        assert (await behind)[0] == 4
        assert task.cancelled()
        assert counts(compiled) == (1, 1, 0, 0)


@pytest.mark.parametrize("executor", ["auto", "immediate", "streams"])
async def test_a_call_in_a_cancelled_scope_does_not_run(executor):
    gate = Gate(shut=False)
    async with compile_on({"A": gate}, executor=executor) as compiled:
        with anyio.CancelScope() as scope:
            scope.cancel()
            await compiled.infer(row(1))
        assert scope.cancelled_caught
    assert gate.runs == []


@pytest.mark.parametrize("executor", ["auto", "immediate", "streams"])
async def test_every_call_lets_other_tasks_run(executor):
    turns = 0

    async def count():
        nonlocal turns
        while True:
            turns += 1
            await anyio.lowlevel.checkpoint()

    with ha.compile_model(doubling_chain(None), "ORT", executor=executor) as compiled:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(count)
            for _ in range(100):
                await compiled.infer(row(1))
            tasks.cancel_scope.cancel()
    assert turns >= 99


@pytest.mark.asyncio
async def test_a_deadline_is_prompt_and_the_input_lives_until_the_worker_ends():
    gate = Gate()
    async with compile_on({"A": gate}) as compiled:
        temporary = row(1)
        watched = weakref.ref(temporary)

        async def expire():
            await gate.arrival()
            deadline.reschedule(0)

        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                expiry = asyncio.create_task(expire())
                await compiled.infer(temporary)
        await expiry
        del temporary
        gc.collect()
        assert watched() is not None
        gate.open_wide()
    gc.collect()
    assert watched() is None


async def test_errors_name_the_stage_and_leak_no_slot():
    devices = {name: Gate(shut=False) for name in "AB"}
    with compile_on(devices, doubling_chain("B", "A"), max_in_flight=2) as compiled:
        errors = await gather(compiled.infer, [row(-1)] * 5)
        assert len(set(map(id, errors))) == 5
        for error in errors:
            assert (error.stage, error.device, type(error.__cause__)) == (0, "B", ValueError)
            assert "stage 0 on B" in str(error)
        assert (await compiled.infer(row(1)))[0] == 4
        assert (compiled.statistics().failed, compiled.statistics().in_flight) == (5, 0)
