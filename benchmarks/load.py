"""What the benchmarks share: loops of callers, the event loop's lag, rounds taken in turn, and a Markdown table."""

import asyncio
import itertools
import random
import statistics
from time import perf_counter

from hetero_async.measuring.load import Load, Traffic

_FEWEST_ARRIVALS = 20


async def closed_loop(infer, requests, callers, seconds):
    """Requests per second, when each caller awaits `infer(request)` again as soon as it returns."""
    traffic = Traffic(lambda: infer, requests, Load(callers=callers, duration=seconds))
    await traffic.run()
    return traffic.latencies.count / traffic.seconds


async def open_loop(infer, requests, arrivals):
    """The latency of a request sent at each of `arrivals`, in seconds from now. It runs from when each was due."""

    async def call(request, due):
        await infer(request)
        return perf_counter() - due

    start, calls = perf_counter(), []
    for request, offset in zip(itertools.cycle(requests), arrivals):
        if (early := start + offset - perf_counter()) > 0:
            await asyncio.sleep(early)
        calls.append(asyncio.create_task(call(request, start + offset)))
    return await asyncio.gather(*calls)


def even_arrivals(rate, seconds):
    return [number / rate for number in range(max(_FEWEST_ARRIVALS, int(rate * seconds)))]


def poisson_arrivals(rate, seconds):
    """The same on every call, so that all contenders meet the same bursts."""
    generator = random.Random(0)
    return list(itertools.accumulate(generator.expovariate(rate) for _ in even_arrivals(rate, seconds)))


async def loop_lags(load):
    """How late a 1 ms timer is, each time that it fires while the coroutine `load` runs."""
    running, lags = asyncio.create_task(load), []
    while not running.done():
        due = perf_counter() + 0.001
        await asyncio.sleep(0.001)
        lags.append(perf_counter() - due)
    await running
    return lags


async def race(contenders, requests, callers, seconds=1.0, rounds=3):
    """The median rate of each `infer` function, by name, after one round that warms it up."""
    rates = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, infer in contenders.items():
            rates[name].append(await closed_loop(infer, requests, callers, seconds))
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def print_table(header, rows):
    """Rows are printed as they come."""
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
