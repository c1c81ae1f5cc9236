import asyncio
from contextlib import aclosing
from itertools import count, islice

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async.api import streaming
from hetero_devices.simulated import SimulatedDevice
from tests.scheduling.parts import Gate, compile_on, doubling_chain, row


async def slowly(frames):
    for frame in frames:
        await anyio.lowlevel.checkpoint()
        yield frame


@pytest.fixture(params=[iter, slowly])
def source(request):
    return request.param


@pytest.mark.parametrize("simulated", [False, True])
async def test_results_come_in_order_though_the_buffer_is_reused(source, simulated):
    def frames(buffer=row(0)):  # noqa: B008
        for index in range(300):
            buffer[0] = index
            yield buffer

    devices = {"A": SimulatedDevice(streams=3), "B": SimulatedDevice(streams=2)}
    with compile_on(devices) if simulated else ha.compile_model(doubling_chain(None, None)) as compiled:
        assert [each[0].item() async for each in compiled.map(source(frames()))] == list(range(0, 1200, 4))


async def test_an_endless_source_is_read_only_a_window_ahead(source):
    taken = count()
    async with compile_on({"A": Gate(shut=False)}, max_in_flight=3, max_queued=0) as compiled:
        async with aclosing(compiled.map(source(row(index) for index in taken))) as results:
            for index in range(10):
                assert (await anext(results))[0] == 2 * index
        assert next(taken) <= 10 + 3
    assert compiled.statistics().in_flight == 0


async def test_frames_overlap(source):
    gate = Gate(streams=2)

    async def let_through():
        await gate.arrival()
        await gate.arrival()
        gate.open_wide()

    with compile_on({"A": gate}) as compiled:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(let_through)
            assert [each[0] async for each in compiled.map(source([row(1), row(2)]))] == [2, 4]


async def test_a_result_does_not_wait_for_the_next_frame():
    seen = []
    answered = anyio.Semaphore(0)

    async def conversation():
        for index in range(3):
            yield row(index)
            await answered.acquire()

    with ha.compile_model(doubling_chain(None)) as compiled:
        async for outputs in compiled.map(conversation()):
            seen.append(outputs[0].item())
            answered.release()
    assert seen == [0, 2, 4]


@pytest.mark.parametrize(("third", "error"), [([[1]], ha.InputError), ([-1], ha.StageError), (None, OSError)])
async def test_an_error_comes_after_the_results_before_it(source, third, error):
    def frames():
        yield from ([1], [2])
        if third is None:
            raise OSError("the camera is unplugged")
        yield from (np.array(third), [4])

    seen = []
    async with compile_on({"A": Gate(shut=False)}) as compiled:
        with pytest.raises(error):
            async for outputs in compiled.map(source(frames())):
                seen.append(outputs[0].item())
    assert seen == [2, 4]


async def test_a_slow_source_does_not_hold_results_back(monkeypatch):
    taken, ahead = count(1), []
    monkeypatch.setattr(streaming, "perf_counter", count().__next__)  # a second for each frame
    with ha.compile_model(doubling_chain(None), executor="immediate") as compiled:
        async for outputs in compiled.map(row(ahead.append(n) or n) for n in islice(taken, 10)):
            assert outputs[0] == 2 * ahead[-1]


@pytest.mark.asyncio
async def test_a_source_that_is_cancelled_does_not_pass_for_one_that_ended():
    async def frames():
        yield [1]
        raise asyncio.CancelledError

    with ha.compile_model(doubling_chain(None)) as compiled, pytest.raises(ha.RequestError, match="cancelled"):
        async for _ in compiled.map(frames()):
            pass
