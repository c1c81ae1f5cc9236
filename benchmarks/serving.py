"""`await compiled.infer(x)` with no options, against every other way to await a model.

Each contender has its own process. Rounds are taken in turn, and the figures are medians.
"""

import argparse
import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter, sleep

import numpy as np

import hetero_async as ha
from benchmarks import peers
from benchmarks.load import closed_loop, print_table
from benchmarks.workloads import WORKLOADS

OURS, MEASURED = "ours", "ours, measured placement"
PEERS = peers.ON_ORT | peers.ON_OPENVINO
CONTENDERS = {
    OURS: lambda workload: ha.compile_model(workload.source).infer,
    MEASURED: lambda workload: ha.compile_model(workload.source, example_inputs=workload.requests[:8]).infer,
    **PEERS,
}
LEVEL = 0.97
SETTLING_SECONDS = 0.15  # some pools spin on after their last call, which would slow the next contender


class Contender:
    """Lives in a process of its own."""

    def __init__(self, name, workload):
        async def build():
            return CONTENDERS[name](workload)

        self.loop, self.requests = asyncio.new_event_loop(), workload.requests
        self.infer = self.loop.run_until_complete(build())

    async def check(self, expected):
        found = await asyncio.gather(*map(self.infer, self.requests[: len(expected)]))
        for outputs, wanted in zip(found, expected, strict=True):
            for index, array in enumerate(wanted):
                unpadded = outputs[index][tuple(map(slice, array.shape))]
                np.testing.assert_allclose(unpadded, array, atol=1e-3 * np.abs(array).max())

    async def rate(self, callers, seconds):
        return await closed_loop(self.infer, self.requests, callers, seconds)

    async def latencies(self, rate, seconds):
        """Each is counted from when its request was due, so time spent waiting is included."""

        async def call(request, due):
            await self.infer(request)
            return perf_counter() - due

        start, calls = perf_counter(), []
        for number in range(max(20, int(rate * seconds))):
            due = start + number / rate
            if (early := due - perf_counter()) > 0:
                await asyncio.sleep(early)
            calls.append(asyncio.create_task(call(self.requests[number % len(self.requests)], due)))
        return await asyncio.gather(*calls)


def _set_up(name, workload):
    global contender
    contender = Contender(name, workload)


def _ask(method, *arguments):
    return contender.loop.run_until_complete(getattr(contender, method)(*arguments))


def in_turn(processes, rounds, method, *arguments):
    results = {name: [] for name in processes}
    for _ in range(rounds):
        for name, process in processes.items():
            sleep(SETTLING_SECONDS)
            results[name].append(process.submit(_ask, method, *arguments).result())
    return results


def race(label, names, seconds, rounds, latency_rows):
    build, *targets = WORKLOADS[label]
    workload, spawn = build(), multiprocessing.get_context("spawn")
    names = [name for name in names if name != "batched" or workload.batch_axes]
    processes = {name: ProcessPoolExecutor(1, spawn, _set_up, (name, workload)) for name in names}
    expected = [peers.ort_session(workload.source).run(None, each) for each in workload.requests[:4]]
    in_turn(processes, 1, "check", expected)
    for callers, target in zip((1, 64), targets, strict=True):
        in_turn(processes, 1, "rate", callers, seconds * (2 if callers > 1 else 0.5))
        rates = {name: median(each) for name, each in in_turn(processes, rounds, "rate", callers, seconds).items()}
        best = max(rates.keys() & PEERS, key=rates.get)
        rival = best if target else max(rates.keys() & peers.ON_ORT, key=rates.get)
        measured = f"{rates[MEASURED] / rates[best]:.2f}x ({best})" if MEASURED in rates else ""
        ratio = f"{rates[OURS] / rates[rival]:.2f}x"
        yield (
            label,
            callers,
            f"{rates[OURS]:,.0f}",
            f"{rates[rival]:,.0f} ({rival})",
            ratio,
            f"{target or LEVEL}x",
            measured,
        )
    in_turn(processes, 1, "check", expected)  # now that they batch
    if latency_rows is not None:
        latency_rows.append(latency_row(label, processes, rates[best] / 2, seconds, rounds))
    for process in processes.values():
        process.submit(os._exit, 0)  # some peers hang as they shut down


def latency_row(label, processes, rate, seconds, rounds):
    rounds_of = in_turn(processes, rounds, "latencies", rate, seconds)
    figures = {
        name: 1e3 * np.median([np.percentile(r, [50, 99]) for r in each], 0) for name, each in rounds_of.items()
    }
    cells = []
    for column in range(2):
        best = min(figures.keys() & PEERS, key=lambda name: figures[name][column])
        cells += [f"{figures[OURS][column]:.2f}", f"{figures[best][column]:.2f} ({best})"]
    return label, f"{rate:,.0f}", *cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", nargs="+", default=[MEASURED, *PEERS], choices=CONTENDERS)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-latency", action="store_true")
    arguments = parser.parse_args()
    names, latency_rows = [OURS, *arguments.peers], None if arguments.no_latency else []
    print_table(
        [
            "Workload",
            "Callers",
            "Requests/s",
            "Best peer",
            "Ratio",
            "Target",
            "With example_inputs, to the best of all",
        ],
        (
            row
            for label in arguments.workloads or WORKLOADS
            for row in race(label, names, arguments.seconds, arguments.rounds, latency_rows)
        ),
    )
    if latency_rows:
        print("\nMilliseconds, when requests arrive at half the best peer's top rate:\n")
        print_table(["Workload", "Arrivals/s", "Our p50", "Best peer's", "Our p99", "Best peer's"], latency_rows)


if __name__ == "__main__":
    main()
