"""A real uvicorn and a real client, on loopback."""

import asyncio
import socket
from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

import hetero_async as ha
from examples.service import INPUTS, compile_minilm, create_app
from hetero_async import ops
from tests.models import minilm, ort_outputs, tokenize
from tests.scheduling.parts import PATIENCE, Gate, compile_on

pytestmark = pytest.mark.asyncio


@asynccontextmanager
async def serving(compile_model, **settings):
    minilm("tokenizer.json")
    server = uvicorn.Server(uvicorn.Config(create_app(compile_model, **settings), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=address, timeout=120, trust_env=False) as client:
                await client.get("/health")
                yield client
        finally:
            server.should_exit = True
            await running


@asynccontextmanager
async def serving_gated(deadline=PATIENCE, **options):
    """With a model of the same inputs, whose runs wait at a gate."""
    ids, mask, kinds = (ops.parameter([1, "length"], np.int64, name=name) for name in INPUTS)
    gate, model = Gate(), ha.Model(ops.unsqueeze(ops.cast(ids * mask + kinds, to=1), [2]))
    compiled = compile_on({"GATE": gate}, model, max_in_flight=1, **options)

    async def compile_model():
        return compiled

    async with serving(compile_model, deadline=deadline) as client:
        try:
            yield client, gate, compiled
        finally:
            gate.open_wide()


def embed(client, text="hello"):
    return asyncio.create_task(client.post("/embed", json={"text": text}))


async def metrics(client):
    families = text_string_to_metric_families((await client.get("/metrics")).text)
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


async def until_metric(client, name, value):
    async with asyncio.timeout(PATIENCE):
        while (await metrics(client))[name] != value:
            await asyncio.sleep(0.005)


async def test_concurrent_sentences_get_the_embeddings_that_they_would_get_alone():
    texts = [f"{'very ' * (n % 5)}good bread, loaf {n}" for n in range(12)]
    expected = np.array([ort_outputs(minilm(), tokenize([text]))[0][0].mean(axis=0) for text in texts[:3]])
    async with serving(compile_minilm, deadline=120) as client:
        responses = await asyncio.gather(*(embed(client, text) for text in texts))
        assert (await embed(client, "long " * 2000)).status_code == 200
    embeddings = [response.json()["embedding"] for response in responses]
    np.testing.assert_allclose(embeddings[:3], expected / np.linalg.norm(expected, axis=1)[:, None], atol=1e-4)


async def test_a_full_queue_answers_503_while_health_and_accepted_calls_go_on():
    async with serving_gated(max_queued=1) as (client, gate, _):
        accepted = [embed(client), embed(client)]
        await until_metric(client, "model_queued", 1)
        refused = await embed(client)
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert (await client.get("/health")).status_code == 200
        gate.open_wide()
        assert [response.status_code for response in await asyncio.gather(*accepted)] == [200, 200]
        counts = await metrics(client)
    assert (counts["model_calls_total completed"], counts["model_calls_total rejected"]) == (2, 1)
    assert counts["model_stage_calls_total GATE 0"] == 2


async def test_a_missed_deadline_answers_504():
    async with serving_gated(deadline=0.05) as (client, _, _):
        assert (await embed(client)).status_code == 504
        assert (await metrics(client))["model_calls_total cancelled"] == 1


async def test_the_call_of_a_client_that_left_never_runs():
    async with serving_gated() as (client, gate, _):
        first = embed(client)
        await gate.arrival()
        leaver = embed(client)
        await until_metric(client, "model_queued", 1)
        leaver.cancel()
        await until_metric(client, "model_calls_total cancelled", 1)
        gate.open_wide()
        assert (await first).status_code == (await embed(client)).status_code == 200
        assert len(gate.runs) == 2


async def test_bad_bodies_are_refused_and_shutting_down_closes_the_model():
    async with serving_gated() as (client, _, compiled):
        for body in (b"{", b"{}", b'{"text": 3}', b'{"text": "\\ud800"}', b'{"text": "%s"}' % (b"x" * 10_001)):
            response = await client.post("/embed", content=body, headers={"Content-Type": "application/json"})
            assert response.status_code == 422, body
    with pytest.raises(ha.ClosedError):
        compiled.create_infer_request()
