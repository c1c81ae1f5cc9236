"""Python stages that call compiled models, with nothing to spare."""

import asyncio
import gc
import threading

import anyio
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.scheduling.nesting import Holder
from tests.scheduling.parts import PATIENCE, gather, row

EXECUTORS = ["auto", "exclusive", "streams", "immediate", {"PYTHON": "immediate"}]


def around(function, **options):
    value = ops.python(function, [ops.parameter([1]) + 0.0], outputs="float32[1]")
    return ha.compile_model(ha.Model(value + 1.0), "ORT", threads=1, streams={"PYTHON": 1}, **options)


@pytest.mark.parametrize("executor", EXECUTORS, ids=str)
async def test_a_function_may_call_another_model(executor):
    with (
        around(lambda x: x * 2, executor=executor) as inner,
        around(lambda x: inner.infer_sync(x)[0], executor=executor, max_in_flight=2) as outer,
    ):
        results = await gather(outer.infer, [row(index) for index in range(8)])
    assert [each[0] for each in results] == [2 * index + 2 for index in range(8)]


@pytest.mark.parametrize("executor", EXECUTORS, ids=str)
async def test_a_function_may_await_another_model(executor):
    async def ask(x):
        return (await inner.infer(x))[0]

    with around(lambda x: x * 2, executor=executor) as inner, around(ask, executor=executor) as outer:
        results = await gather(outer.infer, [row(index) for index in range(8)])
    assert [each[0] for each in results] == [2 * index + 2 for index in range(8)]


@pytest.mark.parametrize("executor", EXECUTORS, ids=str)
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_may_call_its_own_model(executor, is_async):
    def descend(x):
        return compiled.infer_sync(x - 1)[0] if x else x

    async def descend_async(x):
        return (await compiled.infer(x - 1))[0] if x else x

    with around(descend_async if is_async else descend, executor=executor, max_in_flight=1) as compiled:
        assert [each[0] for each in await gather(compiled.infer, [row(3), row(2)])] == [4, 3]


async def test_infer_sync_refuses_to_block_the_loop_that_an_async_stage_needs():
    async def wait(x):
        await anyio.lowlevel.checkpoint()
        return x

    with around(wait) as compiled:
        with pytest.raises(ha.RequestError, match="would block"):
            compiled.infer_sync([1])
        assert (await anyio.to_thread.run_sync(compiled.infer_sync, [1]))[0] == 2


async def test_an_async_stage_has_cleaned_up_when_its_cancelled_caller_goes_on():
    started, cleaned = anyio.Event(), []

    async def hang(x):
        try:
            started.set()
            await anyio.sleep_forever()
        finally:
            cleaned.append(True)

    async def call():
        try:
            await compiled.infer([1])
        finally:
            cleaned.append(False)

    with around(hang) as compiled:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(call)
            await started.wait()
            tasks.cancel_scope.cancel()
        assert (cleaned, compiled.statistics().in_flight) == ([True, False], 0)


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_function_that_exits_fails_only_its_caller(is_async):
    def leave(x):
        if x:
            raise SystemExit(3)
        return x

    async def leave_async(x):
        return leave(x)

    with around(leave_async if is_async else leave) as compiled:
        bad, good = await gather(compiled.infer, [row(1), row(0)])
    assert (type(bad.__cause__), good[0]) == (SystemExit, 1)


async def test_two_models_may_call_each_other():
    with (
        around(lambda x: odd.infer_sync(x - 1)[0] if x else x) as even,
        around(lambda x: even.infer_sync(x - 1)[0] if x else x) as odd,
    ):
        results = await gather(lambda each: each.infer([3]), [even, odd] * 8)
    assert [each[0] for each in results] == [4] * 16


@pytest.mark.parametrize("max_in_flight", [None, 1])
async def test_a_function_may_infer_while_it_maps(max_in_flight):
    async def both(x):
        if x:
            return sum([(await compiled.infer(each[0] - 1))[0] async for each in compiled.map([x * 0] * 3)])
        return x

    with around(both, max_in_flight=max_in_flight) as compiled:
        assert (await compiled.infer([1]))[0] == 4


async def test_nested_calls_overlap_where_the_limits_allow():
    arrived, everyone = [], anyio.Event()

    async def fan_out(x):
        if x:
            await gather(compiled.infer, [row(0)] * 10)
        else:
            arrived.append(x)
            if len(arrived) == 10:
                everyone.set()
            await everyone.wait()
        return x

    with around(fan_out) as compiled, anyio.fail_after(PATIENCE):
        assert (await compiled.infer([1]))[0] == 2


async def test_a_call_that_its_stage_does_not_wait_for_borrows_nothing():
    def start(x):
        if x:
            request.start_async(x - 1)
            queued.append(compiled.statistics().queued)
        return x

    with around(start, max_in_flight=1) as compiled:
        request, queued = compiled.create_infer_request(), []
        await compiled.infer([1])
        assert ((await request.wait())[0], queued) == (1, [1])


@pytest.mark.asyncio
async def test_a_nested_call_never_blocks_the_loop_that_awaits_it():
    loop, threads = asyncio.get_running_loop(), set()

    def descend(x):
        threads.add(threading.current_thread())
        return asyncio.run_coroutine_threadsafe(compiled.infer(x - 1), loop).result(PATIENCE)[0] if x else x

    with around(descend) as compiled:
        assert (await compiled.infer([2]))[0] == 3
    assert threading.current_thread() not in threads


def test_a_started_call_may_nest_after_its_model_is_closed():
    def close_first(x):
        compiled.close()
        return compiled.infer_sync(x - 1)[0] if x else x

    compiled = around(close_first)
    assert compiled.infer_sync([1])[0] == 2


@pytest.mark.asyncio
async def test_a_stage_that_starts_its_own_next_call_keeps_no_earlier_one():
    tasks = []

    async def again(x):
        if x:
            tasks.append(asyncio.create_task(compiled.infer(x - 1)))
            return x
        gc.collect()
        return x + sum(type(each) is Holder for each in gc.get_objects())

    with around(again) as compiled:
        outputs = await compiled.infer([100])
        while tasks:
            outputs = await tasks.pop(0)
    assert outputs[0] < 10
