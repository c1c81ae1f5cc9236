"""Stages with heavy weights, and the memory that an actor needs for them. Linux only."""

import asyncio
import re
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hetero_async as ha
from hetero_async import ops

from .parts import inside, replicas_of


class Held(NamedTuple):
    """In MiB: what is the actor's alone, and the pages of the object store that it has read."""

    private: float
    shared: float


def lookup(mib, batch):
    """A model, one request and its answer. The request reads the table's last row too."""
    table = np.empty((mib * 256, 1024), np.float32)
    table[:] = np.arange(len(table))[:, None]
    rows = np.linspace(0, len(table) - 1, 8).astype(np.int64)[None]
    return ha.Model(ops.gather(table, ops.parameter([batch, 8], np.int64))), rows, table[rows]


def products(mib, batch):
    rng, width = np.random.default_rng(0), 2048 if mib >= 16 else 512
    request = rng.standard_normal((1, width), np.float32)
    value, answer = ops.parameter([batch, width]), request
    for _ in range((mib << 20) // (4 * width * width)):
        matrix = (rng.random((width, width), np.float32) - 0.5) * np.float32((12 / width) ** 0.5)
        value, answer = ops.tanh(value @ matrix), np.tanh(answer @ matrix)
    return ha.Model(value), request, answer


def weigh(workload, mib, device, *, batch="batch", cached=False):
    """Beyond what an actor with a light stage holds. A fixed batch size needs a second program for crowds."""
    light = _held(*workload(1, batch), device)
    with tempfile.TemporaryDirectory() as folder:
        heavy, options = workload(mib, batch), {"cache_dir": folder} if cached else {}
        if cached:
            ha.compile_model(heavy[0], device, executor="ray", **options).close()
        return Held(*np.subtract(_held(*heavy, device, **options), light).tolist())


def _held(model, request, answer, device, **options):
    async def serve(compiled):
        await compiled.warm_up()
        for callers in (1, 16):
            for outputs in await asyncio.gather(*[compiled.infer(request) for _ in range(callers)]):
                np.testing.assert_allclose(outputs[0], answer, atol=1e-4)

    with ha.compile_model(model, device, executor="ray", **options) as compiled:
        assert compiled.loaded_from_cache == bool(options)
        asyncio.run(serve(compiled))
        return inside(replicas_of(compiled)[0], held_here)


def held_here():
    """Once memory has been given back, which happens in the background."""
    while any(thread.name == "hetero-async builder" for thread in threading.enumerate()):
        time.sleep(0.05)
    kib = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
    return Held(int(kib["RssAnon"]) / 1024, int(kib["RssShmem"]) / 1024)
