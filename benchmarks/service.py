"""examples/service.py beside the same service on `asyncio.to_thread`, each in its own uvicorn on loopback.

The clients run on the same cores as the server, so they are as light as HTTP allows.
"""

import asyncio
import itertools
import json
import multiprocessing
import socket
from contextlib import AbstractAsyncContextManager, aclosing

import numpy as np
import uvicorn

from benchmarks.load import even_arrivals, open_loop, print_table, traffic
from benchmarks.peers import ort_session
from benchmarks.workloads import MIXED_LENGTHS
from examples.service import compile_minilm, create_app
from tests.models import minilm

WORDS = ["the", "river", "bread", "slowly", "green", "engine", "under", "seven", "music", "carries"]
SECONDS, ROUNDS, HEALTH_EVERY = 3.0, 3, 0.02


class ToThread(AbstractAsyncContextManager):
    def __init__(self):
        self.session = ort_session(str(minilm()))

    async def infer(self, inputs):
        return await asyncio.to_thread(self.session.run, None, inputs)

    async def __aexit__(self, *exception):
        pass


async def compile_peer():
    return ToThread()


def serve(listener, compile_model):
    config = uvicorn.Config(create_app(compile_model), log_level="warning", timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


class Client:
    """Keeps its connections alive, and opens another when all are busy."""

    def __init__(self, address):
        self.address, self.idle = address, []

    async def send(self, line, body=b""):
        reader, writer = self.idle.pop() if self.idle else await asyncio.open_connection(*self.address)
        head = (
            f"{line} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        writer.write(head.encode() + body)
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        answer = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        self.idle.append((reader, writer))
        return answer

    async def embed(self, body):
        return await self.send("POST /embed", body)

    async def aclose(self):
        for _, writer in self.idle:
            writer.close()


async def one_round(client, bodies, clients):
    """Requests per second; the median and p99 of their latency; and those of health checks meanwhile."""
    load, checks = await asyncio.gather(
        traffic(client.embed, bodies, callers=clients, duration=SECONDS),
        open_loop(client.send, ["GET /health"], even_arrivals(1 / HEALTH_EVERY, SECONDS)),
    )
    latencies = load.latencies.summary()
    return [load.latencies.count / load.seconds, latencies.p50, latencies.p99, checks.p50, checks.p99]


async def compare(addresses):
    generator = np.random.default_rng(0)
    bodies = [json.dumps({"text": " ".join(generator.choice(WORDS, n - 2))}).encode() for n in MIXED_LENGTHS]
    rows = []
    async with aclosing(Client(addresses[0])) as ours, aclosing(Client(addresses[1])) as peer:
        answers = [await asyncio.gather(*map(client.embed, bodies[:64])) for client in (ours, peer)]
        np.testing.assert_allclose(*([json.loads(a)["embedding"] for a in each] for each in answers), atol=1e-4)
        for clients, target in ((1, "level"), (64, "above 1")):
            rounds = [
                [await one_round(client, bodies, clients) for client in (ours, peer)] for _ in range(ROUNDS + 1)
            ]
            figures = np.median(rounds[1:], axis=0)
            for name, (rate, *times) in zip(("hetero-async", "to_thread"), figures, strict=True):
                ratio = [f"{rate / figures[1][0]:.2f}", target] if name == "hetero-async" else ["", ""]
                rows.append([clients, name, f"{rate:,.0f}", *ratio, *(f"{1e3 * each:.1f}" for each in times)])
    times = (" ".join(words) for words in itertools.product(("embed", "health"), ("p50 ms", "p99 ms")))
    print_table(["clients", "service", "requests/s", "ratio", "target", *times], rows)


def main():
    minilm()
    servers, addresses = [], []
    for compile_model in (compile_minilm, compile_peer):
        with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            servers.append(
                multiprocessing.get_context("spawn").Process(target=serve, args=(listener, compile_model))
            )
            servers[-1].start()
            addresses.append(listener.getsockname())
    try:
        asyncio.run(compare(addresses))
    finally:
        for server in servers:
            server.terminate()
            server.join()


if __name__ == "__main__":
    main()
