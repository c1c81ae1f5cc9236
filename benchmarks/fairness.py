"""Latency: of a quick model beside a slow one, and of each model alone at half load."""

import argparse
import asyncio
from statistics import median

from benchmarks import peers
from benchmarks.contenders import (
    CONTENDERS,
    LEARNING_SECONDS,
    OURS,
    PEERS,
    SETTLING_SECONDS,
    best_peer,
    medians,
    percentiles,
    started,
)
from benchmarks.load import closed_loop, even_arrivals, open_loop, poisson_arrivals, print_table
from benchmarks.workloads import WORKLOADS, sentences, whisper_encoder

SLOW_CALLERS = 4
QUICK_RATE = 10
"""Calls a second. It is fixed, so that the slow model gives up the same work to each contender's quick one."""
FULL_LOAD = {"wide-perceptron": 64, "minilm-mixed": 64, "resnet-50": 4}
"""The callers that it takes to reach each workload's capacity."""
MOST_ARRIVALS = 8000
"""A second. Each is a new task on the contender's loop, so at twice this rate the load itself fills that loop."""


async def beside_a_slow_model(seconds, rounds):
    quick, slow, arrivals = sentences([12] * 16), whisper_encoder(), even_arrivals(QUICK_RATE, seconds)
    pairs = {name: (CONTENDERS[name](quick), CONTENDERS[name](slow)) for name in (OURS, "to_thread")}

    async def one_round(infer_quick, infer_slow):
        await asyncio.sleep(SETTLING_SECONDS)
        quick_alone = await open_loop(infer_quick, quick.requests, even_arrivals(4 * QUICK_RATE, 0.5))
        slow_alone = await closed_loop(infer_slow, slow.requests, SLOW_CALLERS, seconds)
        slow_beside, quick_beside = await asyncio.gather(
            closed_loop(infer_slow, slow.requests, SLOW_CALLERS, max(seconds, arrivals[-1])),
            open_loop(infer_quick, quick.requests, arrivals),
        )
        return 1e3 * quick_alone.p50, 1e3 * quick_beside.p50, slow_alone, slow_beside

    for infer_quick, infer_slow in pairs.values():  # first calls compile and check, alone and in a crowd
        for infer, workload in ((infer_quick, quick), (infer_slow, slow)):
            await infer(workload.requests[0])
            await closed_loop(infer, workload.requests, SLOW_CALLERS, 1)
    results = {name: [] for name in pairs}
    for _ in range(rounds + 1):
        for name, pair in pairs.items():
            results[name].append(await one_round(*pair))
    figures = {name: [*map(median, zip(*each[1:], strict=True))] for name, each in results.items()}
    print(f"MiniLM at {QUICK_RATE} calls a second, and {SLOW_CALLERS} callers of Whisper's encoder:\n")
    print_table(
        ["Contender", "MiniLM's median alone, ms", "Beside Whisper", "Whisper's calls/s alone", "Beside MiniLM"],
        [(name, *(f"{figure:.2f}" for figure in each)) for name, each in figures.items()],
    )
    print(f"\nBeside Whisper, ours is {figures[OURS][1] / figures['to_thread'][1]:.2f}x. Target: at most 1.25x.\n")


def at_half_load(label, names, seconds, rounds):
    with started([OURS, *names], WORKLOADS[label][0]()) as processes:
        medians(processes, 1, "rate", FULL_LOAD[label], LEARNING_SECONDS)  # warms them up
        rates = medians(processes, 1, "rate", FULL_LOAD[label], 0.5)
        rate = min(rates[best_peer(rates) or OURS] / 2, MOST_ARRIVALS)
        percentiles(processes, 1, poisson_arrivals(rate, seconds))  # and so does this, at this load
        figures = percentiles(processes, rounds, poisson_arrivals(rate, seconds))
    best = [min((figures[name][at] for name in figures.keys() & PEERS), default=None) for at in range(2)]
    for name, each in figures.items():
        ratios = [f"{mine / least:.2f}x" if least else "" for mine, least in zip(each, best, strict=True)]
        yield label, f"{rate:,.0f}", name, f"{each[0]:.2f}", f"{each[1]:.2f}", *ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["beside", "half-load"], help="by default, both")
    parser.add_argument("--workloads", nargs="+", default=FULL_LOAD, choices=FULL_LOAD, help="for half-load")
    parser.add_argument("--peers", nargs="+", default=peers.ON_ORT, choices=PEERS, help="for half-load")
    parser.add_argument("--seconds", type=float, help="of each round; by default 4 beside, and 1 at half load")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.part != "half-load":
        asyncio.run(beside_a_slow_model(arguments.seconds or 4, arguments.rounds))
    if arguments.part != "beside":
        print("Milliseconds, with Poisson arrivals at half the best peer's capacity. Our target: at most 1.1x.\n")
        print_table(
            ["Workload", "Arrivals/s", "Contender", "p50", "p99", "p50 to the best peer's", "p99 to it"],
            (
                row
                for label in arguments.workloads
                for row in at_half_load(label, arguments.peers, arguments.seconds or 1, arguments.rounds)
            ),
        )


if __name__ == "__main__":
    main()
