"""Requests as independent streams of a stateful model, and loops that only cancelling can end."""

import asyncio
import random

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.graph.test_features_on_devices import DEVICES
from tests.models import parse

STREAMS, STEPS, WIDTH = 100, 8, 16
W, U = np.random.default_rng(0).standard_normal((2, WIDTH, WIDTH), np.float32) / 4


def recurrent():
    text = f"""g (float[b, {WIDTH}] x, float[b, {WIDTH}] h) => (float[] y, float[] h_out) {{
        a = MatMul(x, w) c = MatMul(h, u) s = Add(a, c) h_out = Tanh(s) y = Softmax(h_out) }}"""
    model = ha.read_model(parse(text, w=W, u=U))
    model.make_stateful({"h": "h_out"})
    return model


@pytest.mark.asyncio
@pytest.mark.parametrize("executor", ["auto", "streams"])
@pytest.mark.parametrize("device", DEVICES)
async def test_interleaved_streams_with_cancelled_steps_each_match_their_solo_run(device, executor):
    frames = np.random.default_rng(1).standard_normal((STREAMS, STEPS, 1, WIDTH), np.float32)

    async def stream(number):
        """The frames whose steps returned, and what they returned."""
        rng, request, taken = random.Random(number), compiled.create_infer_request(), []
        for frame in frames[number]:
            step = asyncio.create_task(request.infer(frame))
            if rng.random() < 0.3:
                for _ in range(rng.randrange(4)):
                    await asyncio.sleep(0)
                step.cancel()
            await asyncio.wait([step])
            if not step.cancelled():
                taken.append((frame, step.result()["y"]))
        return taken

    with ha.compile_model(recurrent(), device, cuts=["s"], executor=executor) as compiled:
        streams = await asyncio.gather(*map(stream, range(STREAMS)))
    assert STREAMS * STEPS / 2 < sum(map(len, streams)) < STREAMS * STEPS
    for taken in streams:
        hidden = np.zeros((1, WIDTH))
        for frame, output in taken:
            hidden = np.tanh(frame @ W + hidden @ U)
            np.testing.assert_allclose(output, np.exp(hidden) / np.exp(hidden).sum(), atol=1e-5)


@pytest.mark.asyncio
async def test_the_steps_of_different_streams_share_a_run():
    sizes = []

    def watch(rows):
        sizes.append(len(rows))
        return rows

    model = recurrent()
    model = ha.Model(ops.python(watch, model.output(), model.output(), rowwise=True), sinks=model.sinks)
    frames = np.random.default_rng(2).standard_normal((8, 1, WIDTH), np.float32)
    with ha.compile_model(model, "NUMPY", max_batch_size=8, max_batch_delay=60) as compiled:
        requests = [compiled.create_infer_request() for _ in frames]
        for _ in range(2):
            await asyncio.gather(*(each.infer(frame) for each, frame in zip(requests, frames, strict=True)))
    assert sizes == [8, 8]
    states = [request.query_state()[0].state for request in requests]
    np.testing.assert_allclose(states, np.tanh(frames @ W + np.tanh(frames @ W) @ U), atol=1e-5)


@pytest.mark.asyncio
async def test_state_can_be_read_set_and_reset():
    frame, hidden = np.ones((1, WIDTH), np.float32), np.full((1, WIDTH), 0.5, np.float32)
    with ha.compile_model(recurrent(), "NUMPY") as compiled:
        with pytest.raises(ha.HeteroError, match="create_infer_request"):
            await compiled.infer(frame)
        request = compiled.create_infer_request()
        (variable,) = request.query_state()
        assert variable.name == "h"
        variable.state = hidden
        await request.infer(frame)
        np.testing.assert_allclose(variable.state, np.tanh(frame @ W + hidden @ U), atol=1e-5)
        variable.reset()
        await request.infer(frame)
        np.testing.assert_allclose(variable.state, np.tanh(frame @ W), atol=1e-5)


@pytest.mark.asyncio
@pytest.mark.parametrize("device", DEVICES)
async def test_cancelling_a_runaway_loop_frees_its_worker(device):
    limit, value = ops.parameter([], "i64"), ops.parameter([1])
    following = value + 1
    loop = ops.loop(limit)
    loop.set_body(ha.Model(following))
    loop.set_merged_input(value, [0.0], following)
    model = ha.Model(loop.get_iter_value(following))
    with ha.compile_model(model, device, streams=1, max_in_flight=1) as compiled:
        for _ in range(2):
            assert (await compiled.infer(3))[0].tolist() == [3]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(compiled.infer(-1), 0.1)
        assert (await compiled.infer(5))[0].tolist() == [5]
