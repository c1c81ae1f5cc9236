import os
import threading

import anyio
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.testing import ExecutorContract
from hetero_async.threads import thread_budget
from hetero_devices.simulated import SimulatedDevice
from hetero_executors import StreamsExecutor
from tests.scheduling.parts import Gate, call_in_order, compile_on, doubling_chain, gather, row


class TestExecutors(ExecutorContract):
    @pytest.fixture(
        params=["auto", "immediate", "streams", "exclusive", StreamsExecutor(3, pin_threads=True)], ids=str
    )
    def executor(self, request):
        return request.param


class Spy(ha.Device, ha.Program):
    """A device on the cores, which records how it is compiled and where it runs."""

    def __init__(self, failing_runner=None):
        self.compiled, self.made_on, self.ran_on, self.cores = [], [], [], []
        self._failing_runner = failing_runner

    def decline(self, node):
        return None

    def compile(self, model, settings):
        self.compiled.append((settings.streams, settings.threads))
        return self

    def runner(self):
        self.made_on.append(maker := threading.current_thread())
        self.cores.append(os.sched_getaffinity(0))
        if len(self.made_on) == self._failing_runner:
            raise MemoryError("no room for this stream")

        def run(inputs, cancel):
            self.ran_on.append((maker, threading.current_thread()))
            return [inputs[0] * 2]

        return run


def test_each_stream_initialises_and_keeps_its_own_runner():
    spy = Spy()
    with compile_on({"A": spy}, executor="streams", streams=3, threads=6) as compiled:
        assert len(set(spy.made_on)) == 3
        anyio.run(gather, compiled.infer, [row(1)] * 50)
    assert spy.compiled == [(3, 2)]
    assert all(maker is user for maker, user in spy.ran_on)


def test_a_worker_that_fails_to_initialise_fails_the_compile_and_leaves_no_thread():
    spy = Spy(failing_runner=2)
    with pytest.raises(ha.StageError, match="no room for this stream"):
        compile_on({"A": spy}, executor="streams", streams=3)
    assert not any(thread.is_alive() for thread in spy.made_on)


def test_pinned_streams_get_a_core_each():
    spy, cores = Spy(), os.sched_getaffinity(0)
    compile_on({"A": spy}, streams=len(cores), threads=len(cores), pin_threads=True).close()
    assert sorted(map(sorted, spy.cores)) == [[core] for core in sorted(cores)]
    assert os.sched_getaffinity(0) == cores


@pytest.mark.parametrize("executor", ["auto", "streams", "exclusive"])
def test_fifty_stages_on_two_devices_have_two_pools(executor):
    before = set(threading.enumerate())
    devices = {"A": SimulatedDevice(), "B": SimulatedDevice()}
    with compile_on(devices, doubling_chain(*"AB" * 25), executor=executor) as compiled:
        assert len(compiled.stages) == 50
        assert compiled.infer_sync(row(1))[0] == 2.0**50
        assert len(set(threading.enumerate()) - before) == 2


def test_models_share_one_worker_per_core():
    before = set(threading.enumerate())
    models = [ha.compile_model(doubling_chain(None), device, threads=3) for device in ["ORT", "NUMPY"] * 3]
    assert len(set(threading.enumerate()) - before) == 3
    for compiled in models:
        compiled.close()
    assert set(threading.enumerate()) <= before


def test_immediate_runs_on_the_thread_that_made_the_stage_ready():
    first, second, third = (Gate(shut=False) for _ in range(3))
    executor = {"a": "immediate", 1: "streams", "CPU": "immediate"}
    with compile_on({"A": first, "B": second, "C": third}, executor=executor) as compiled:
        compiled.infer_sync(row(1))
        assert [stage.executor.name for stage in compiled.stages] == ["immediate", "streams", "immediate"]
    assert first.threads == {threading.current_thread()}
    assert third.threads == second.threads != first.threads


async def test_exclusive_is_one_queue_for_every_model():
    gate = Gate(streams=4)
    with compile_on({"A": gate}, executor="exclusive") as one, compile_on({"A": gate}, executor="exclusive") as two:
        async with anyio.create_task_group() as tasks:
            await call_in_order(tasks, one.infer, [1])
            await gate.arrival()
            for compiled, value in [(one, 2), (one, 3), (two, 4), (one, 5), (two, 6)]:
                await call_in_order(tasks, compiled.infer, [value])
            gate.open_wide()
    assert gate.runs == [[1], [2], [3], [4], [5], [6]]
    assert len(gate.threads) == 1


@pytest.mark.parametrize(
    ("hint", "builds"), [(None, [(1, 4), (4, 1)]), ("latency", [(1, 4)]), ("throughput", [(4, 1)])]
)
async def test_a_lone_call_gets_every_core_and_a_crowd_one_each(hint, builds):
    spy, never_cheap = Spy(), ha.Model(ops.non_zero(ops.parameter([1])))
    with compile_on({"A": spy}, never_cheap, threads=4, performance_hint=hint) as compiled:
        await compiled.infer(row(1))
        assert spy.compiled == builds[:1]
        await gather(compiled.infer, [row(1)] * 16)
        compiled.parts.dispatcher.stages[0].await_orders()
    assert spy.compiled == builds


async def test_auto_runs_only_measured_cheap_work_on_the_loop():
    spy, here = Spy(), threading.current_thread()
    with compile_on({"A": spy}) as compiled:
        while not spy.ran_on or spy.ran_on[-1][1] is not here:
            await compiled.infer(row(1))
        await compiled.infer(row(1, 2))
    assert spy.ran_on[0][1] is not here
    assert spy.ran_on[-1][1] is not here


async def test_auto_keeps_a_stage_whose_size_depends_on_values_off_the_loop():
    spy = Spy()
    with compile_on({"A": spy}, ha.Model(ops.non_zero(ops.parameter([1])))) as compiled:
        for _ in range(50):
            await compiled.infer(row(1))
    assert threading.current_thread() not in {user for _, user in spy.ran_on}


def test_the_budget_follows_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "7,2")
    assert thread_budget() == 7


@pytest.mark.parametrize(
    ("executor", "message"),
    [("stream", "did you mean 'streams'"), ({5: "streams"}, "stage 5"), ({"OTR": "auto"}, "OTR")],
)
def test_a_wrong_executor_choice_is_named(executor, message):
    with pytest.raises(ha.HeteroError, match=message):
        ha.compile_model(doubling_chain(None), "NUMPY", executor=executor)
