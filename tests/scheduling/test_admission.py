import json
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.scheduling.parts import Caller, Gate, call_in_order, compile_on, doubling_chain, gather, row


async def test_callers_wait_at_the_entrance():
    first, second = Gate(shut=False), Gate()
    with compile_on({"A": first, "B": second}, max_in_flight=2) as compiled:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, compiled.infer, range(10))
            await second.arrival()
            await first.arrival()
            await first.arrival()
            statistics = compiled.statistics()
            assert (statistics.in_flight, statistics.queued, len(first.runs)) == (2, 8, 2)
            second.open_wide()
    assert len(second.runs) == 10


async def test_a_full_queue_refuses_at_once_and_recovers():
    gate = Gate()
    with compile_on({"A": gate}, max_in_flight=1, max_queued=2) as compiled:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, compiled.infer, [1, 2, 3])
            with pytest.raises(ha.Overloaded):
                await compiled.infer(row(4))
            gate.open_wide()
        assert (await compiled.infer(row(5)))[0] == 10
        assert (compiled.statistics().rejected, compiled.statistics().completed) == (1, 4)


async def test_higher_priority_goes_first_and_equals_keep_their_order_whatever_their_shape():
    gate = Gate()
    with compile_on({"A": gate}) as compiled:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, compiled.infer, [0])
            await gate.arrival()
            for values, priority in [([1], 0), ([2, 2], 0), ([3], -1), ([4], 5), ([5], 0), ([6, 6], 5)]:
                Caller(tasks, compiled.infer, row(*values), priority=priority)
                await anyio.wait_all_tasks_blocked()
            gate.open_wide()
    assert [run[0] for run in gate.runs] == [0, 4, 6, 1, 2, 5, 3]


async def test_a_busy_model_does_not_starve_another_on_the_same_device():
    gate = Gate()
    with compile_on({"A": gate}) as busy, compile_on({"A": gate}) as quiet:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, busy.infer, [1] * 10)
            await call_in_order(tasks, quiet.infer, [2])
            gate.open_wide()
    assert gate.runs.index([2]) <= 1


async def test_calls_on_one_request_overlap_and_stages_overlap():
    first, second = Gate(streams=2), Gate()
    with compile_on({"A": first, "B": second}) as compiled:
        assert compiled.optimal_number_of_infer_requests == 4
        request = compiled.create_infer_request()
        async with anyio.create_task_group() as tasks:
            callers = await call_in_order(tasks, request.infer, [1, 2, 3])
            await first.arrival()
            await first.arrival()
            first.let_one_pass()
            await second.arrival()
            assert await first.arrival() == [3]
            first.open_wide()
            second.open_wide()
    assert [caller.outcome for caller in callers] == [[4], [8], [12]]


@pytest.mark.parametrize("forked_by", [None, "C"])
async def test_stages_with_no_path_between_them_run_at_once(forked_by):
    source = x = ops.parameter(["rows"])
    if forked_by:
        source = ops.identity(x)
        source.node.affinity = forked_by
    left, right = source + 1.0, source * 3.0
    joined = left - right
    left.node.affinity, right.node.affinity, joined.node.affinity = "ABC"
    gates = {"A": Gate(), "B": Gate(), "C": Gate(shut=False)}
    with compile_on(gates, ha.Model(joined), max_in_flight=1) as compiled:
        async with anyio.create_task_group() as tasks:
            callers = await call_in_order(tasks, compiled.infer, [2, 3])
            await gates["A"].arrival()
            await gates["B"].arrival()
            gates["A"].open_wide()
            gates["B"].open_wide()
    assert [caller.outcome for caller in callers] == [[-3], [-5]]


@pytest.mark.parametrize("through_python", [False, True])
def test_a_tensor_is_dropped_after_its_last_reader(through_python):
    seen, alive = [], []

    class Watcher(ha.Device):
        isolates_outputs = True

        def decline(self, node):
            return None

        def compile(self, model, settings):
            def run(inputs, cancel):
                alive.append([reference() is not None for reference in seen])
                seen.append(weakref.ref(output := inputs[0] * 2))
                return [output]

            return run

    model = doubling_chain(*"ABAB")
    if through_python:
        second = model.results[0].source.node.inputs[0].node
        second.inputs = [ops.python(np.copy, second.inputs[:1], outputs=["float32[rows]"])[0]] * 2
    with compile_on({"A": Watcher(), "B": Watcher()}, model) as compiled:
        compiled.infer_sync(row(1))
    assert alive[-1] == [False, False, True]


@pytest.mark.asyncio
async def test_waiting_callers_cost_memory_in_proportion_and_leave_none_behind():
    async def held_by(callers):
        gate = Gate()
        async with compile_on({"A": gate}) as compiled:
            tracemalloc.start()
            async with anyio.create_task_group() as tasks:
                for _ in range(callers):
                    tasks.start_soon(compiled.infer, row(1))
                await anyio.wait_all_tasks_blocked()
                held = tracemalloc.get_traced_memory()[0]
                tracemalloc.stop()
                tasks.cancel_scope.cancel()
            assert compiled.parts.dispatcher.route.queues[0].count <= 2
            gate.open_wide()
        return held

    assert await held_by(3000) < 12 * await held_by(300)


async def test_statistics_describe_each_stage_and_reset():
    with compile_on({name: Gate(shut=False) for name in "AB"}, max_batch_size=4) as compiled:
        await gather(compiled.infer, [row(1, 2)] * 30)
        figures = json.loads(compiled.statistics(reset=True).to_json())
        assert (figures["completed"], figures["failed"], figures["queued"]) == (30, 0, 0)
        for stage, device in zip(figures["stages"], "AB", strict=True):
            assert (stage["device"], stage["calls"], stage["bytes_in"], stage["bytes_out"]) == (device, 30, 8, 8)
            assert sum(int(size) * runs for size, runs in stage["batch_sizes"].items()) == 30
            assert 0 < stage["run"]["p50"] <= stage["run"]["p99"] <= stage["run"]["max"]
            assert 0 < stage["utilisation"] <= 1
        after = compiled.statistics()
        assert (after.completed, after.stages[0].runs, after.stages[0].wait.p99) == (0, 0, 0)


@pytest.mark.parametrize("priority", [None, "high", float("nan")])
def test_a_bad_priority_is_that_callers_error_alone(priority):
    with compile_on({"A": Gate(shut=False)}) as compiled:
        with pytest.raises(ha.InputError, match="priority"):
            compiled.infer_sync([1], priority=priority)
        assert compiled.infer_sync([1], priority=0.5)[0] == 2


async def test_large_tensors_do_not_pile_up_before_a_slow_stage_by_default():
    in_flight = []

    def look(x):
        in_flight.append(compiled.statistics().in_flight)
        return x[:, :1]

    wide = ops.tile(ops.parameter(["rows", 1]), [1, 1 << 18])
    model = ha.Model(ops.python(look, [wide], outputs="float32[rows,1]"))
    with ha.compile_model(model, "ORT", max_batch_size=2, threads=2, streams={"PYTHON": 1}) as compiled:
        await gather(compiled.infer, [[[1]]] * 60)
    assert max(in_flight) <= 12


def test_callers_on_several_loops_that_find_no_room_are_all_served():
    def serve(_):
        for _ in range(10):
            results = anyio.run(gather, compiled.infer, [row(index) for index in range(20)])
            assert [each[0] for each in results] == list(range(0, 40, 2))

    with (
        ha.compile_model(doubling_chain(None), "ORT", max_in_flight=1) as compiled,
        ThreadPoolExecutor(3) as threads,
    ):
        list(threads.map(serve, range(3)))
