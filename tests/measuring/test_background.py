"""`placement="measured"` with no examples: it serves at once, and switches when it has measured."""

import asyncio
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from attrs import evolve

import hetero_async as ha
from hetero_async import ops
from hetero_async.api.assemble import compile_plan
from hetero_async.measuring import background
from hetero_devices.simulated import SimulatedDevice
from tests.measuring.devices import Paced, chain, core_with
from tests.models import parse

X = np.linspace(-1, 1, 8, dtype=np.float32)[None]
MEASURED = {"placement": "measured", "measure_seconds": 60}


def slow_then_fast():
    return core_with(SLOW=Paced(0.004), FAST=Paced())


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def measuring_threads():
    return [thread for thread in threading.enumerate() if "measuring" in thread.name]


@pytest.mark.asyncio
async def test_it_switches_under_load_without_dropping_or_changing_a_call():
    async with slow_then_fast().compile_model(chain(["Neg"]), "SLOW,FAST", **MEASURED) as compiled:
        old = weakref.ref(compiled.parts.dispatcher.stages[0].variants()[0])
        assert compiled.stages[0].device == "SLOW" and "until its first calls" in str(compiled.plan)
        request, recorder, answered = compiled.create_infer_request(), compiled.recorder(), []

        async def call(number):
            later = 0
            while (later := later + (compiled.stages[0].device == "FAST")) < 5:
                x = X + number + len(answered)
                np.testing.assert_array_equal((await request.infer(x))[0], -x)
                answered.append(number)

        await asyncio.wait_for(asyncio.gather(*map(call, range(6))), 60)
        statistics = recorder.statistics()
        assert (statistics.completed, statistics.failed) == (len(answered), 0)
        assert statistics.stages[0].device == "FAST" and statistics.stages[0].calls >= 24
        assert "measured FAST" in str(compiled.plan) and "until" not in str(compiled.plan)
        await until(lambda: old() is None)


@pytest.mark.asyncio
async def test_a_python_function_sees_only_the_real_calls_and_a_held_stage_goes_on():
    seen = []

    def double(array):
        seen.append(array[0, 0])
        return array * 2

    first = ops.neg(ops.parameter([-1, 8], np.float32, name="x"))
    model = ha.Model(ops.abs(ops.python(double, [first], first), name="y"))
    async with slow_then_fast().compile_model(model, "SLOW,FAST", **MEASURED) as compiled:
        held = compiled.stages[0]
        for number in range(8):
            x = np.full((1, 8), number, np.float32)
            (await compiled.infer(x))[0][:] = x[:] = np.nan  # the examples must be copies
        await until(lambda: compiled.stages[0].device == "FAST")
        assert (await compiled.infer(X + 9))[0][0, 0] == 16
        assert seen == [-number for number in range(9)]
        assert len(await held.infer({"x": X})) == 2


@pytest.mark.asyncio
async def test_a_stream_keeps_its_state_across_the_switch():
    model = ha.read_model(
        parse("g (float[8] x, float[8] s) => (float[8] y, float[8] t) { y = Add(x, s) t = Abs(y) }")
    )
    model.make_stateful({"s": "t"})
    async with slow_then_fast().compile_model(model, "SLOW,FAST", **MEASURED) as compiled:
        request, count, later = compiled.create_infer_request(), 0, 0
        async with asyncio.timeout(60):
            while (later := later + (compiled.stages[0].device == "FAST")) < 3:
                assert (await request.infer(np.ones(8, np.float32)))[0][0] == (count := count + 1)


@pytest.mark.asyncio
async def test_the_cache_keeps_the_measured_plan(tmp_path):
    core, options = slow_then_fast(), MEASURED | {"cache_dir": tmp_path}
    async with core.compile_model(chain(["Neg"]), "SLOW,FAST", **options) as compiled:
        await asyncio.gather(*(compiled.infer(X) for _ in range(8)))
        await until(lambda: not measuring_threads())
    with core.compile_model(chain(["Neg"]), "SLOW,FAST", **options) as compiled:
        assert compiled.loaded_from_cache and compiled.stages[0].device == "FAST"


@pytest.mark.asyncio
@pytest.mark.parametrize("is_dropped", [False, True])
async def test_the_models_end_stops_the_measuring(is_dropped):
    begun = threading.Event()

    class Endless(SimulatedDevice):
        def compile(self, model, settings):
            begun.set()
            return super().compile(model, settings)

    core = core_with(A=Paced(), B=Endless(seconds_per_node=3600))
    models = [core.compile_model(chain(["Neg"]), "A,B", placement="measured", measure_seconds=3600)]
    for _ in range(8):
        await models[0].infer(X)
    await until(begun.is_set)
    if is_dropped:
        models.clear()
        await until(lambda: not measuring_threads())
    else:
        await models[0].aclose()
        assert not measuring_threads()


@pytest.mark.asyncio
async def test_the_cache_does_not_keep_a_measurement_that_found_nothing(tmp_path):
    core, options = slow_then_fast(), MEASURED | {"cache_dir": tmp_path, "measure_seconds": 1e-6}
    for _ in range(2):
        async with core.compile_model(chain(["Neg"]), "SLOW,FAST", **options) as compiled:
            await asyncio.gather(*(compiled.infer(X) for _ in range(8)))
            await until(lambda: not measuring_threads())
            assert not compiled.loaded_from_cache and "nothing could be measured" in str(compiled.plan)


def test_no_candidate_joins_a_model_on_a_device_with_a_memory_limit():
    options = MEASURED | {"device_properties": {"SLOW": {"memory_limit": "1 MB"}}}
    with slow_then_fast().compile_model(chain(["Neg"]), "SLOW,FAST", **options) as compiled:
        compiled.infer_sync(X)
        assert not measuring_threads() and "not measured, as memory_limit" in str(compiled.plan)


async def switching(monkeypatch, meanwhile):
    """A model whose new plan shares SLOW's workers. `meanwhile` is called as that plan is compiled."""
    model, is_reached = ha.read_model(chain(["Neg", "Abs"])), threading.Event()
    next(node for node in model.get_ordered_ops() if node.name == "t1").affinity = "SLOW"
    core = core_with(SLOW=Paced({"t1": 0, "t2": 0.01}), FAST=Paced())
    compiled = core.compile_model(model, "SLOW,FAST", performance_hint="latency", **MEASURED)

    def compile_after(*arguments, **keywords):
        meanwhile(compiled)
        is_reached.set()
        return compile_plan(*arguments, **keywords)

    monkeypatch.setattr(background, "compile_plan", compile_after)
    monkeypatch.setattr(background, "_PATIENCE_SECONDS", 0)
    await compiled.infer(X)
    await until(is_reached.is_set)
    return compiled


@pytest.mark.asyncio
async def test_a_model_closes_while_its_new_plan_is_warmed_on_its_workers(monkeypatch):
    compiled = await switching(monkeypatch, ha.CompiledModel.close)
    await asyncio.wait_for(compiled.aclose(), 30)
    assert not measuring_threads()


@pytest.mark.asyncio
async def test_profiling_that_is_switched_on_meanwhile_reaches_the_new_plan(monkeypatch):
    async with await switching(monkeypatch, lambda model: model.set_property({"PERF_COUNT": True})) as compiled:
        await until(lambda: not measuring_threads())
        assert compiled.get_property("DEVICE_PROPERTIES")["FAST"]["PERF_COUNT"]


@pytest.mark.asyncio
@pytest.mark.parametrize("is_switched", [False, True])
async def test_a_call_keeps_its_turn_while_another_plan_has_a_queue(is_switched):
    """A's workers are held up, so its one call has not started when B's arrive."""
    order, go_on = [], threading.Event()
    devices = {name: Paced(alter=lambda output: (order.append(int(output[0, 0])), output)[1]) for name in "AB"}
    core, options = core_with(**devices), {"max_in_flight": 1, "max_batch_size": 1, "verify": False}
    a, b = (core.plan_model(chain(["Abs"]), names, **options) for names in ("A,B", "B,A"))
    async with core.compile_model(a if is_switched else evolve(b, lone=a)) as compiled:
        compiled.parts.dispatcher.stages[-1].workers.pool.submit(go_on.wait)
        requests = [compiled.create_infer_request() for _ in range(5)]
        try:
            requests[0].start_async(0 * X + 1)
            if is_switched:
                compiled.parts.switch(compile_plan(b, core.hosted_devices("B,A", b.options), b.options))
            for number in (2, 3, 4):
                requests[number].start_async(0 * X + number)
            await asyncio.wait_for(compiled.infer(0 * X, priority=1), 30)
            await asyncio.sleep(0.02)
        finally:
            go_on.set()
    assert order == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_the_process_ends_while_it_measures():
    script = """if True:
        import time, numpy, hetero_async as ha
        compiled = ha.compile_model("examples/digits.onnx", placement="measured", measure_seconds=600)
        for _ in range(8):
            compiled.infer_sync(numpy.zeros((1, 64), "f4"))
        time.sleep(0.5)"""
    start, ended = time.monotonic(), subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "") and time.monotonic() - start < 60
