"""Callers, and models, are strangers to each other."""

import asyncio
import contextvars
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest
import trio

import hetero_async as ha
from hetero_async import ops
from hetero_async.device import StateHandle
from tests.scheduling.parts import PATIENCE, Caller, Gate, call_in_order, compile_on, doubling_chain, gather, row
from tests.scheduling.test_lifetime import ending, program

USER = contextvars.ContextVar("user", default=None)


def around(function, *, rowwise=False, **options):
    value = ops.python(function, [ops.parameter(["rows"])], outputs="float32[rows]", rowwise=rowwise)
    return ha.compile_model(ha.Model(value), **options)


class OnTheCores(Gate):
    def __init__(self, **options):
        super().__init__(**options)
        self.streams = None


@pytest.mark.parametrize("is_async", [False, True])
async def test_an_error_that_cannot_be_shown_fails_only_its_caller(is_async):
    class Unspeakable(Exception):
        def __str__(self):
            raise SystemExit

    def fail(x):
        if x:
            raise Unspeakable
        return x

    async def fail_async(x):
        return fail(x)

    with around(fail_async if is_async else fail, max_in_flight=2) as compiled:
        *bad, good = await gather(compiled.infer, [row(1)] * 8 + [row(0)])
    assert [type(error.__cause__) for error in bad] == [Unspeakable] * 8
    assert good[0] == 0


async def test_a_callback_sees_the_context_of_its_own_call():
    gate, seen = Gate(), {}
    with compile_on({"A": gate}, max_batch_size=4) as compiled:
        requests = [compiled.create_infer_request() for _ in range(4)]
        for number, request in enumerate(requests):
            USER.set(number)
            request.set_callback(lambda _, number: seen.update({number: USER.get()}), number)
            request.start_async(row(number))
        gate.open_wide()
        for request in requests:
            await request.wait()
    assert seen == {number: number for number in range(4)}


@pytest.mark.parametrize("rowwise", [False, True])
async def test_a_function_sees_its_callers_context_and_a_row_wise_one_sees_none(rowwise):
    async def call(number):
        USER.set(number)
        return (await compiled.infer(row(0)))[0].item()

    with around(lambda x: x + (USER.get() or 0), rowwise=rowwise, max_batch_size=8) as compiled:
        assert await gather(call, range(16)) == ([0] * 16 if rowwise else list(range(16)))


@pytest.mark.asyncio
@pytest.mark.parametrize("waits", [False, True])
async def test_tasks_started_inside_a_stage_keep_to_max_in_flight(waits):
    tasks, running, peak = [], 0, 0

    async def stage(x):
        nonlocal running, peak
        if x:
            tasks.extend(asyncio.create_task(compiled.infer(row(0))) for _ in range(50))
            await asyncio.gather(*tasks if waits else ())
        else:
            peak = max(peak, running := running + 1)
            for _ in range(5):
                await asyncio.sleep(0)
            running -= 1
        return x

    with around(stage, max_in_flight=2) as compiled:
        await compiled.infer(row(1))
        await asyncio.gather(*tasks)
    assert peak <= 2


def test_a_nested_call_runs_on_the_thread_that_waits_for_it():
    threads = set()

    def descend(x):
        threads.add(threading.current_thread())
        return compiled.infer_sync(x - 1)[0] + 1 if x else x

    with around(descend, streams={"PYTHON": 1}, max_in_flight=1) as compiled:
        assert compiled.infer_sync(row(5))[0] == 5
    assert len(threads) == 1


@pytest.mark.parametrize("options", [{}, {"streams": {"PYTHON": 1}}, {"max_in_flight": 1}], ids=str)
def test_a_stage_may_reach_its_own_model_through_a_thread_pool(options):
    def descend(x):
        return sum(each[0] for each in helpers.map(compiled.infer_sync, [x - 1] * 2)) if x else x + 1

    with ThreadPoolExecutor(8) as helpers, around(descend, **options) as compiled:
        assert compiled.infer_sync(row(2))[0] == 4


async def test_workers_are_added_while_functions_block():
    everyone = threading.Barrier(24, timeout=PATIENCE)
    with around(lambda x: x + 0 * everyone.wait()) as compiled:
        assert [each[0] for each in await gather(compiled.infer, list(map(row, range(24))))] == list(range(24))


async def test_a_model_does_not_wait_for_the_runs_of_a_slower_one():
    slow = OnTheCores()
    with compile_on({"A": slow}, threads=2) as busy, ha.compile_model(doubling_chain(None), threads=2) as quick:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, busy.infer, range(4))
            await slow.arrival()
            await slow.arrival()
            assert (await quick.infer(row(1)))[0] == 2
            assert len(slow.runs) == 2
            slow.open_wide()


async def test_priority_holds_across_the_models_on_one_device():
    gate = Gate()
    with compile_on({"A": gate}) as one, compile_on({"A": gate}) as two, compile_on({"A": gate}) as three:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, one.infer, [0])
            await gate.arrival()
            for compiled, value, priority in [(two, 1, 0), (three, 2, 0), (three, 3, 5), (one, 4, 3), (one, 5, -1)]:
                await call_in_order(tasks, compiled.infer, [value], priority=priority)
            gate.open_wide()
    assert gate.runs == [[0], [3], [4], [1], [2], [5]]


async def test_a_lower_priority_waits_for_the_cores():
    urgent, idle = OnTheCores(), OnTheCores(shut=False)
    with compile_on({"A": urgent}, threads=1) as first, compile_on({"A": idle}, threads=1) as second:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, first.infer, [1, 2], priority=1)
            await urgent.arrival()
            await call_in_order(tasks, second.infer, [3])
            urgent.let_one_pass()
            assert (await urgent.arrival(), idle.runs) == ([2], [])
            urgent.open_wide()
    assert idle.runs == [[3]]


@pytest.mark.parametrize(
    ("dtype", "kind"), [(np.uint8, np.asarray), (np.float64, np.asarray), (np.uint8, memoryview)]
)
async def test_waiting_callers_hold_no_converted_copy(dtype, kind):
    gate, frame = Gate(), np.ones(1 << 18, dtype)
    model = ha.Model(ops.reduce_sum(ops.parameter(["n"])))
    with compile_on({"A": gate}, model, max_in_flight=1) as compiled:
        async with anyio.create_task_group() as tasks:
            Caller(tasks, compiled.infer, frame)
            await gate.arrival()
            tracemalloc.start()
            callers = [Caller(tasks, compiled.infer, kind(frame)) for _ in range(20)]
            await anyio.wait_all_tasks_blocked()
            held = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            gate.open_wide()
        with pytest.raises(ha.InputError, match="does not fit"):
            await compiled.infer(np.full(1 << 18, 1e300))
    assert held < 4 * frame.size
    assert [caller.outcome for caller in callers] == [[frame.size]] * 20


async def test_the_window_of_map_follows_the_size_of_its_frames():
    taken = []

    def frames():
        for size in [1] + [1 << 21] * 30:
            taken.append(size)
            yield np.ones(size, np.float32)

    with ha.compile_model(ha.Model(ops.parameter(["rows"]) + 1.0), threads=1) as compiled:
        async for _ in compiled.map(frames()):
            assert len(taken) <= 8
            taken.pop()


def test_trio_may_be_a_guest_on_asyncio():
    async def host():
        loop, done = asyncio.get_running_loop(), asyncio.Future()
        trio.lowlevel.start_guest_run(
            gather,
            compiled.infer,
            list(map(row, range(20))),
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=True,
        )
        own = await compiled.infer(row(7))
        return [each[0] for each in (own, *(await done).unwrap())]

    with ha.compile_model(doubling_chain(None)) as compiled:
        assert asyncio.run(host()) == [14, *range(0, 40, 2)]


@pytest.mark.parametrize("executor", ["auto", "immediate"])
def test_the_process_exits_cleanly_while_daemon_threads_run_a_cheap_model(executor):
    source = f"""
        import contextlib
        compiled = ha.compile_model(ha.Model(ops.parameter(["n"]) + 1.0), executor={executor!r})
        busy = threading.Event()
        def call():
            with contextlib.suppress(ha.ClosedError):
                for turn in range(10**9):
                    compiled.infer_sync(X[0])
                    if turn == 300:
                        busy.set()
        for _ in range(3):
            threading.Thread(target=call, daemon=True).start()
        busy.wait()
    """
    assert [ending(each) for each in [program(source) for _ in range(4)]] == [(0, "", "")] * 4


def test_a_callback_that_is_pending_at_exit_runs():
    source = """
        requests = [heavy().create_infer_request() for _ in range(3)]
        for request in requests:
            request.set_callback(lambda request, _: os.write(1, b"."))
            request.start_async(X)
    """
    assert ending(program(source)) == (0, "...", "")


async def test_a_benchmark_leaves_the_counters_of_a_service_alone():
    with ha.compile_model(doubling_chain(None)) as compiled:
        await gather(compiled.infer, [row(1)] * 100)
        result = await ha.benchmark(compiled, row(1), iterations=10, duration=None, warmup=0)
        assert result.stages[0].calls == result.count
        assert compiled.statistics().completed == compiled.statistics().stages[0].calls == 100 + result.count


async def test_state_may_stay_with_its_device():
    class Total(StateHandle):
        def __init__(self, array):
            self.array, self.was_rolled_back = array, False

        def to_array(self):
            return self.array.copy()

        def roll_back(self):
            self.was_rolled_back = True

    class Keeper(Gate):
        def compile(self, model, settings):
            def run(inputs, cancel):
                given.append(inputs[1])
                if inputs[0] < 0:
                    raise ValueError("negative input")
                total = inputs[0] + (inputs[1].array if isinstance(inputs[1], Total) else inputs[1])
                return [Total(total), -total]

            return run

    x, total, given = ops.parameter([1], name="x"), ops.parameter([1], name="total"), []
    following = ops.add(x, total, name="following")
    model = ha.Model([ops.neg(following), following], [x, total])
    model.make_stateful({"total": "following"})
    with compile_on({"A": Keeper()}, model) as compiled:
        request = compiled.create_infer_request()
        assert [(await request.infer(row(step)))[0] for step in (1, 2)] == [-1, -3]
        with pytest.raises(ha.StageError):
            await request.infer(row(-1))
        assert [each.was_rolled_back for each in given[1:]] == [False, True]
        assert request.query_state()[0].state.tolist() == [3]
