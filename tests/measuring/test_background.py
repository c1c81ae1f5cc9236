"""`placement="measured"` with no examples: it serves at once, and switches when it has measured."""

import asyncio
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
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
        await until(lambda: compiled.plan.forecast)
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
