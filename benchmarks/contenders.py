"""Us and the peers, each in a process of its own, and measured in turn."""

import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from statistics import median
from time import sleep

import numpy as np

import hetero_async as ha
from benchmarks import peers
from benchmarks.load import closed_loop, loop_lag, open_loop

OURS, MEASURED, ON_THE_LOOP = "ours", "ours, measured placement", "on the loop"
PEERS = peers.ON_ORT | peers.ON_OPENVINO
"""Those that can be the best peer. A run on the loop cannot, since it blocks the loop."""
CONTENDERS = {
    OURS: lambda workload: ha.compile_model(workload.source).infer,
    MEASURED: lambda workload: ha.compile_model(workload.source, example_inputs=workload.requests).infer,
    **PEERS,
    ON_THE_LOOP: peers.on_the_loop,
}
LEARNING_SECONDS = 3
"""A new load makes us build and check variants, and try batch sizes. The figures are of the time after that."""
SETTLING_SECONDS = 0.15  # some pools spin on after their last call, which would slow the next contender


class Contender:
    """Lives in a process of its own."""

    def __init__(self, make, workload):
        async def build():
            return (CONTENDERS[make] if isinstance(make, str) else make)(workload)

        self.loop, self.requests = asyncio.new_event_loop(), workload.requests
        self.infer = self.loop.run_until_complete(build())

    async def check(self, expected):
        found = await asyncio.gather(*map(self.infer, self.requests[: len(expected)]))
        for outputs, wanted in zip(found, expected, strict=True):
            for index, array in enumerate(wanted):
                unpadded = outputs[index][tuple(map(slice, array.shape))]
                np.testing.assert_allclose(unpadded, array, atol=1e-3 * np.abs(array).max())

    async def answers(self):
        return [[outputs[0]] for outputs in await asyncio.gather(*map(self.infer, self.requests))]

    async def rate(self, callers, seconds):
        return await closed_loop(self.infer, self.requests, callers, seconds)

    async def lag(self, callers, seconds):
        return await loop_lag(self.infer, self.requests, callers, seconds)

    async def latencies(self, arrivals):
        return await open_loop(self.infer, self.requests, arrivals)


def _set_up(make, workload):
    global contender
    contender = Contender(make, workload)


def _ask(method, *arguments):
    return contender.loop.run_until_complete(getattr(contender, method)(*arguments))


@contextmanager
def started(names, workload, inexact=None):
    """A process for each contender that can take the workload. Their answers are checked first and last.

    `inexact` has more, as the functions that make them by name. Their accuracy is for the caller to report.
    """
    spawn = multiprocessing.get_context("spawn")
    names = [name for name in names if name != "batched" or workload.batch_axes]
    if len({next(iter(each.values())).shape for each in workload.requests}) == 1:
        names = [name for name in names if name != "sorted"]
    makers = {name: name for name in names} | (inexact or {})
    processes = {name: ProcessPoolExecutor(1, spawn, _set_up, (make, workload)) for name, make in makers.items()}
    exact = {name: processes[name] for name in names}
    session = peers.ort_session(workload.source)
    expected = [session.run(None, each) for each in workload.requests[:4]]
    del session
    try:
        in_turn(exact, 1, "check", expected)
        yield processes
        in_turn(exact, 1, "check", expected)  # now that they batch
    finally:
        for process in processes.values():
            process.submit(os._exit, 0)  # some peers hang as they shut down


def in_turn(processes, rounds, method, *arguments):
    results = {name: [] for name in processes}
    for _ in range(rounds):
        for name, process in processes.items():
            sleep(SETTLING_SECONDS)
            results[name].append(process.submit(_ask, method, *arguments).result())
    return results


def medians(processes, rounds, method, *arguments):
    return {name: median(each) for name, each in in_turn(processes, rounds, method, *arguments).items()}


def percentiles(processes, rounds, arrivals):
    """Each contender's p50 and p99 of latency, in milliseconds."""
    rounds_of = in_turn(processes, rounds, "latencies", arrivals)
    return {name: 1e3 * np.median([(r.p50, r.p99) for r in each], 0) for name, each in rounds_of.items()}


def best_peer(figures, best=max, among=PEERS):
    """Its name, or None if none of them ran."""
    return best(figures.keys() & among, key=figures.get, default=None)
