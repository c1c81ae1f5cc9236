import asyncio
import gc
import signal
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

import hetero_async as ha
from tests.scheduling.parts import Caller, Gate, call_in_order, compile_on, doubling_chain, gather, row

PRELUDE = """
import asyncio, os, sys, threading
import numpy as np
import hetero_async as ha
from hetero_async import ops

def heavy(devices="ORT", **options):
    value = ops.parameter(["n", 256])
    for _ in range(8):
        value = ops.tanh(ops.mat_mul(value, np.eye(256, dtype="f4")))
    return ha.compile_model(ha.Model(value), devices, **options)

X = np.ones((512, 256), "f4")
"""


def program(source):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, cwd=Path.home())


def ending(process):
    try:
        output, errors = process.communicate(timeout=200)
    finally:
        process.kill()
    return process.returncode, output, errors


async def test_aclose_refuses_new_calls_and_finishes_accepted_ones():
    gate = Gate()
    compiled = compile_on({"A": gate})
    async with anyio.create_task_group() as tasks:
        callers = await call_in_order(tasks, compiled.infer, [1, 2, 3])
        tasks.start_soon(compiled.aclose)
        tasks.start_soon(compiled.aclose)
        await anyio.wait_all_tasks_blocked()
        assert isinstance(await Caller(tasks, compiled.infer, [4]).ended(), ha.ClosedError)
        gate.open_wide()
    assert [caller.outcome for caller in callers] == [[2], [4], [6]]
    await compiled.aclose()
    assert not any(thread.is_alive() for thread in gate.threads)


async def test_close_fails_queued_calls_and_lets_a_running_one_finish():
    gate = Gate()
    compiled = compile_on({"A": gate})
    async with anyio.create_task_group() as tasks:
        running, *queued = await call_in_order(tasks, compiled.infer, [1, 2, 3])
        await gate.arrival()
        compiled.close()
        compiled.close()
        assert [type(await caller.ended()) for caller in queued] == [ha.ClosedError] * 2
        gate.open_wide()
    assert (running.outcome, gate.runs) == ([2], [[1]])
    for use in (compiled.create_infer_request, lambda: compiled.infer_sync([1])):
        with pytest.raises(ha.ClosedError):
            use()
    with pytest.raises(ha.ClosedError):
        await compiled.stages[0].infer({"x": [1]})


def test_one_model_serves_several_kinds_of_loop_at_once_and_in_turn():
    def serve(backend):
        results = anyio.run(gather, compiled.infer, [row(index) for index in range(100)], backend=backend)
        return [each[0].item() for each in results]

    with ha.compile_model(doubling_chain(None)) as compiled, ThreadPoolExecutor(4) as threads:
        assert list(threads.map(serve, ["asyncio", "trio"] * 6)) == [list(range(0, 200, 2))] * 12


def test_a_loop_closed_with_work_in_flight_loses_no_slot():
    gate, loop = Gate(), asyncio.new_event_loop()
    with compile_on({"A": gate}, max_in_flight=1) as compiled:
        tasks = [loop.create_task(compiled.infer([value])) for value in (1, 2)]
        loop.run_until_complete(asyncio.sleep(0))
        gate.arrival_sync()
        loop.set_exception_handler(lambda loop, context: None)
        loop.close()
        gate.open_wide()
        assert compiled.infer_sync([3])[0] == 6
        del tasks
        gc.collect()
        assert (compiled.statistics().in_flight, compiled.statistics().queued) == (0, 0)


def test_a_dropped_model_takes_its_threads_and_programs_with_it():
    gate = Gate(shut=False)
    compiled = compile_on({"A": gate})
    request, build = compiled.create_infer_request(), weakref.ref(compiled.parts.dispatcher.stages[0].variants()[0])
    del compiled
    assert request.infer_sync([1])[0] == 2
    del request
    (worker,) = gate.threads
    worker.join(30)
    assert not worker.is_alive()
    assert build() is None


@pytest.mark.parametrize(("device", "times"), [("ORT", 100), ("OPENVINO", 10)])
def test_models_dropped_in_mid_flight_leave_no_threads_and_the_process_exits_cleanly(device, times):
    source = f"""
        for turn in range({times}):
            request = heavy({device!r}, executor="streams" if turn % 2 else "auto").create_infer_request()
            request.start_async(X[:16])
            if turn % 3:
                asyncio.run(request.wait())
        print(threading.active_count() < 12)
        for request in [heavy({device!r}).create_infer_request() for _ in range(3)]:
            request.start_async(X)
    """
    assert ending(program(source)) == (0, "True\n", "")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_under_load_ends_the_process(stop):
    source = """
        compiled = heavy()
        async def caller(announces):
            for turn in range(10**9):
                await compiled.infer(X)
                if announces and turn == 1:
                    print("busy", flush=True)
        async def main():
            await asyncio.gather(*(caller(index == 0) for index in range(16)))
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            asyncio.run(main())
        except KeyboardInterrupt:
            print(compiled.infer_sync(X)[0].shape)
    """
    process = program(source)
    assert process.stdout.readline() == "busy\n"
    process.send_signal(stop)
    assert ending(process) == ((0, "(512, 256)\n", "") if stop == signal.SIGINT else (-stop, "", ""))


@pytest.mark.parametrize("device", ["ORT", "OPENVINO", "NUMPY"])
def test_after_a_fork_an_old_model_raises_at_once_and_a_new_one_works(device):
    source = f"""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        compiled = heavy({device!r})
        compiled.infer_sync(X)
        if not os.fork():
            try:
                asyncio.run(compiled.infer(X))
            except ha.ClosedError as error:
                print("compile it after the fork" in str(error), heavy({device!r}).infer_sync(X)[0].shape)
            asyncio.run(compiled.aclose())
            sys.exit(0)
        print(os.wait()[1], compiled.infer_sync(X)[0].shape)
    """
    assert ending(program(source)) == (0, "True (512, 256)\n0 (512, 256)\n", "")


def test_workers_forked_from_a_busy_server_each_compile_and_answer():
    source = """
        import multiprocessing, warnings
        from concurrent.futures import ProcessPoolExecutor
        warnings.simplefilter("ignore", DeprecationWarning)

        def serve(rows):
            with heavy() as own:
                return asyncio.run(own.infer(X[:rows]))[0].shape[0]

        compiled, stop = heavy(), threading.Event()
        def keep_busy():
            while not stop.is_set():
                compiled.infer_sync(X[:8])
        busy = threading.Thread(target=keep_busy)
        busy.start()
        with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as workers:
            print(list(workers.map(serve, range(1, 9))))
        stop.set()
        busy.join()
    """
    assert ending(program(source)) == (0, f"{list(range(1, 9))}\n", "")


def test_importing_the_package_imports_no_runtime_and_compiling_only_the_one_in_use():
    source = """
        heavyweights = {"onnxruntime", "openvino", "torch", "ray", "click", "rich", "trio"}
        print(sorted(heavyweights & set(sys.modules)), threading.active_count())
        heavy(None).infer_sync(X)
        print(sorted(heavyweights & set(sys.modules)))
    """
    assert ending(program(source)) == (0, "[] 1\n['onnxruntime']\n", "")


async def test_an_awaited_compile_leaves_the_loop_free_and_can_be_cancelled():
    entered, release = threading.Event(), threading.Event()

    class Slow(Gate):
        def compile(self, model, settings):
            entered.set()
            release.wait(30)
            return super().compile(model, settings)

    core = ha.Core()
    core.register_device("A", Slow(shut=False))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(core.compile_model_async, doubling_chain("A"))
        await anyio.to_thread.run_sync(entered.wait)
        tasks.cancel_scope.cancel()
    release.set()
    async with await core.compile_model_async(doubling_chain("A")) as compiled:
        assert (await compiled.infer([1]))[0] == 2


@pytest.mark.parametrize("executor", ["auto", "streams"])
def test_the_process_exits_while_an_abandoned_compile_goes_on(executor):
    source = f"""
        async def main():
            model = ha.Model(ops.neg(ops.parameter([1])))
            asyncio.create_task(ha.compile_model_async(model, executor={executor!r}))
            await asyncio.sleep(0)
        asyncio.run(main())
    """
    assert ending(program(source)) == (0, "", "")
