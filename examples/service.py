"""Sentence embeddings over HTTP, with MiniLM.

pip install fastapi uvicorn prometheus_client huggingface_hub tokenizers
python examples/service.py
curl localhost:8000/embed -H 'Content-Type: application/json' -d '{"text": "hello"}'
"""

from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import numpy as np
import uvicorn
from fastapi import Body, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from huggingface_hub import hf_hub_download
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from tokenizers import Tokenizer

import hetero_async as ha

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
CLIENT_LEFT = 499


async def compile_minilm():
    path = await anyio.to_thread.run_sync(hf_hub_download, REPOSITORY, "onnx/model.onnx")
    # Sentences of any length share runs. `max_queued` turns a flood into quick refusals.
    compiled = await ha.compile_model_async(path, max_queued=256)
    await compiled.warm_up()
    return compiled


def create_app(compile_model=compile_minilm, deadline=5.0):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    @asynccontextmanager
    async def lifespan(app):
        async with await compile_model() as app.state.model:  # on leaving, the accepted calls finish
            yield

    app = FastAPI(lifespan=lifespan)

    async def answer(text):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = dict(zip(INPUTS, (ids, np.ones_like(ids), np.zeros_like(ids)), strict=True))
        try:
            with anyio.fail_after(deadline):
                outputs = await app.state.model.infer(inputs)
        except ha.Overloaded:
            return JSONResponse({"detail": "overloaded"}, 503, {"Retry-After": "1"})
        except TimeoutError:
            return JSONResponse({"detail": f"no answer within {deadline} s"}, 504)
        mean = outputs[0][0].mean(axis=0)
        return JSONResponse({"embedding": (mean / np.linalg.norm(mean)).tolist()})

    @app.post("/embed")
    async def embed(text: Annotated[str, Body(embed=True, max_length=10_000)], request: Request):
        response = Response(status_code=CLIENT_LEFT)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_on_disconnect, request, tasks.cancel_scope)
            response = await answer(text)
            tasks.cancel_scope.cancel()
        return response

    @app.exception_handler(RequestValidationError)
    async def refuse(request, error):  # the default repeats the input, and fails if that is not valid Unicode
        return JSONResponse({"detail": [each["msg"] for each in error.errors()]}, 422)

    @app.get("/health")
    async def health():
        return {"status": "ok"}

    @app.get("/metrics")
    async def metrics():
        return Response(generate_latest(Metrics(app.state.model.statistics())), media_type=CONTENT_TYPE_LATEST)

    return app


async def cancel_on_disconnect(request, scope):
    """The server does not cancel a handler whose client has gone."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


class Metrics:
    def __init__(self, statistics):
        self.statistics = statistics

    def collect(self):
        now = self.statistics
        calls = CounterMetricFamily("model_calls", "Calls by how they ended.", labels=["outcome"])
        for outcome in ("completed", "failed", "cancelled", "rejected"):
            calls.add_metric([outcome], getattr(now, outcome))
        yield calls
        yield GaugeMetricFamily("model_in_flight", "Calls that have started.", now.in_flight)
        yield GaugeMetricFamily("model_queued", "Calls that wait to start.", now.queued)
        for name, meaning, read in (
            ("calls", "Calls that a stage has run.", lambda stage: stage.calls),
            ("runs", "Batches that a stage has run.", lambda stage: stage.runs),
            ("run_seconds", "Time that a stage has run for.", lambda stage: stage.runs * stage.run.mean),
            (
                "wait_seconds",
                "Time that calls have waited for a stage.",
                lambda stage: stage.calls * stage.wait.mean,
            ),
        ):
            family = CounterMetricFamily(f"model_stage_{name}", meaning, labels=["stage", "device"])
            for stage in now.stages:
                family.add_metric([str(stage.index), stage.device], read(stage))
            yield family


if __name__ == "__main__":
    uvicorn.run(create_app(), host="127.0.0.1", port=8000)
