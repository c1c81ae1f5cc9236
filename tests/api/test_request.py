import asyncio
import threading

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_devices.simulated import SimulatedDevice
from tests.scheduling.parts import Caller, Gate, call_in_order, compile_on, doubling_chain, gather, row


def accumulator():
    """The variable is read and written on A, and summed on B."""
    total = ops.read_value(row(0), "total")
    running = ops.parameter([1], name="x") + total
    assign = ops.assign(running, "total")
    total.node.affinity, running.node.affinity, assign.affinity = "ABA"
    return ha.Model(running, sinks=[assign])


async def test_two_hundred_callers_get_their_own_answers():
    devices = {"A": SimulatedDevice(streams=2), "B": SimulatedDevice()}
    with compile_on(devices, max_batch_size=None) as compiled:
        results = await gather(compiled.create_infer_request().infer, [row(index) for index in range(200)])
    assert [each["y"].item() for each in results] == [4 * index for index in range(200)]


async def test_the_stages_in_turn_reproduce_infer():
    with compile_on({"A": SimulatedDevice(), "B": SimulatedDevice()}, doubling_chain(*"ABA")) as compiled:
        assert compiled.blob_name_map == {"double_1_0_parameter": "double_0", "y_0_parameter": "double_1"}
        blobs = {"x": [1, 2]}
        for stage in compiled.stages:
            blobs = await stage.infer(blobs)
        assert list(blobs) == ["x", "double_0", "double_1", "y"]
        assert blobs["y"].tolist() == (await compiled.infer([1, 2]))["y"].tolist() == [8, 16]
        assert (await compiled.stages[2].infer({"y_0_parameter": [5]}))["y"] == 10
        with pytest.raises(ha.InputError, match="needs the blob 'double_0'"):
            await compiled.stages[1].infer({"x": [1]})


async def test_warm_up_runs_every_stream():
    gate = Gate(streams=3, shut=False)
    with compile_on({"A": gate}, executor="streams") as compiled:
        await compiled.warm_up([1])
    assert len(gate.threads) == 3


async def test_start_async_copies_its_inputs_and_calls_back_on_the_callers_loop():
    gate, heard = Gate(), []
    with compile_on({"A": gate}) as compiled:
        request, buffer = compiled.create_infer_request(), row(1)
        request.set_callback(
            lambda done, data: heard.append((done.results[0].item(), data, threading.get_ident())), 7
        )
        request.start_async(buffer)
        buffer[:] = 100
        with pytest.raises(ha.RequestError, match="busy"):
            request.start_async(buffer)
        gate.open_wide()
        assert await request.wait() is request.results is await request.wait()
        assert heard == [(2, 7, threading.get_ident())]
        assert request.get_tensor("y") == 2


async def test_a_callback_may_start_the_next_call():
    finished, heard = anyio.Event(), []

    def again(request, count):
        heard.append(request.results[0].item())
        return finished.set() if count == 50 else request.start_async(row(count), count + 1)

    with ha.compile_model(doubling_chain(None)) as compiled:
        request = compiled.create_infer_request()
        request.set_callback(again)
        request.start_async(row(0), 1)
        await finished.wait()
    assert heard == [2 * count for count in range(50)]


async def test_cancel_and_errors_reach_wait_and_free_the_request():
    gate = Gate()
    with compile_on({"A": gate}) as compiled:
        request = compiled.create_infer_request()
        request.start_async(row(1))
        request.cancel()
        with pytest.raises(ha.RequestError, match="cancelled"):
            await request.wait()
        gate.open_wide()
        request.start_async(row(-1))
        with pytest.raises(ha.StageError, match="negative"):
            await request.wait()
        assert request.results is None
        request.start_async(row(3))
        assert (await request.wait())[0] == 6


def test_start_async_needs_no_loop():
    called = threading.Event()
    with ha.compile_model(ha.Model(ops.neg(ops.parameter([2], name="x")))) as compiled:
        request = compiled.create_infer_request()
        request.get_tensor("x")[:] = [1, 2]
        request.set_callback(lambda request, data: called.set())
        request.start_async()
        assert called.wait(30)
        assert asyncio.run(request.wait())[0].tolist() == [-1, -2]
        request.set_tensor(0, row(3, 4))
        assert request.infer_sync()[0].tolist() == [-3, -4]


async def test_each_request_has_its_own_state():
    with compile_on({"A": SimulatedDevice(), "B": SimulatedDevice()}, accumulator()) as compiled:
        first, second = compiled.create_infer_request(), compiled.create_infer_request()
        for value, total in [(1, 1), (2, 3), (3, 6)]:
            outputs = await first.infer([value])
            assert list(outputs.values()) == [total]
            outputs[0].fill(-1)
        assert second.infer_sync([5])[0] == 5
        (variable,) = first.query_state()
        assert (variable.name, variable.state) == ("total", 6)
        variable.state = [10]
        first.start_async([1])
        assert (await first.wait())[0] == 11
        first.reset_state()
        assert [each[0] async for each in first.map([[1], [1]])] == [1, 2]
        with pytest.raises(ha.RequestError, match="create_infer_request"):
            await compiled.infer([1])
        with pytest.raises(ha.InputError, match="'total'"):
            variable.state = [1, 2]


async def test_stateful_calls_run_in_order_and_failed_or_cancelled_ones_change_nothing():
    gate = Gate(streams=3)
    with compile_on({"A": SimulatedDevice(), "B": gate}, accumulator()) as compiled:
        request = compiled.create_infer_request()
        async with anyio.create_task_group() as tasks:
            callers = await call_in_order(tasks, request.infer, [100, 1, -5, 200, 2, 3])
            await gate.arrival()
            with pytest.raises(ha.RequestError, match="would block"):
                request.infer_sync([1])
            for caller in callers[3], callers[0]:
                caller.cancel()
                await caller.ended()
            gate.open_wide()
            await compiled.aclose()
    assert [caller.outcome for caller in callers if not isinstance(caller.outcome, ha.StageError)] == [
        *(None, [1], None, [3], [6])
    ]


async def test_a_reset_during_a_call_is_the_later_word():
    gate = Gate()
    with compile_on({"A": SimulatedDevice(), "B": gate}, accumulator()) as compiled:
        request = compiled.create_infer_request()
        async with anyio.create_task_group() as tasks:
            Caller(tasks, request.infer, [5])
            await gate.arrival()
            request.reset_state()
            gate.open_wide()
        np.testing.assert_array_equal(request.query_state()[0].state, [0])


async def test_a_callback_that_always_starts_again_leaves_the_loop_its_turns():
    calls = []
    with ha.compile_model(doubling_chain(None)) as compiled:
        request = compiled.create_infer_request()
        request.set_callback(lambda request, data: calls.append(data) or request.start_async(row(1)))
        request.start_async(row(1))
        while len(calls) < 100:
            await anyio.lowlevel.checkpoint()
        request.set_callback(lambda request, data: None)
        await request.wait()


def test_a_call_whose_loop_ends_before_its_async_stage_fails_and_frees_its_slot():
    async def echo(x):
        return x

    async def start():
        request.start_async([1])

    gate, model = Gate(), ha.Model(ops.python(echo, [ops.neg(ops.parameter([1]))], outputs="float32[1]"))
    with compile_on({"A": gate}, model, max_in_flight=1) as compiled:
        request = compiled.create_infer_request()
        asyncio.run(start())
        gate.open_wide()
        assert compiled.infer_sync([2])[0] == -2
        with pytest.raises(ha.RequestError, match="loop has ended"):
            asyncio.run(request.wait())
