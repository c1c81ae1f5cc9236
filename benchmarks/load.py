"""What the benchmarks share: load from the library's one driver, rounds taken in turn, and a Markdown table."""

import asyncio
import itertools
import random
import statistics
import threading

from hetero_async.measuring.load import Load, Traffic

_FEWEST_ARRIVALS = 20


async def traffic(infer, requests, **load):
    await (finished := Traffic(lambda: infer, requests, Load(**load))).run()
    return finished


async def closed_loop(infer, requests, callers, seconds):
    """Requests per second, when each caller awaits `infer(request)` again as soon as it returns."""
    finished = await traffic(infer, requests, callers=callers, duration=seconds)
    return finished.latencies.count / finished.seconds


async def loop_lag(infer, requests, callers, seconds):
    """How late a timer is at p99, under the same load."""
    return (await traffic(infer, requests, callers=callers, duration=seconds)).lags.summary().p99


async def open_loop(infer, requests, arrivals):
    """The latencies of calls at `arrivals`, in seconds from now. Each runs from when it was due."""
    count = len(arrivals)
    load = {"rate": count / arrivals[-1], "arrivals": arrivals, "callers": count, "iterations": count}
    return (await traffic(infer, requests, **load)).latencies.summary()


def even_arrivals(rate, seconds):
    return [number / rate for number in range(max(_FEWEST_ARRIVALS, int(rate * seconds)))]


def poisson_arrivals(rate, seconds):
    """The same on every call, so that all contenders meet the same bursts."""
    generator = random.Random(0)
    return list(itertools.accumulate(generator.expovariate(rate) for _ in even_arrivals(rate, seconds)))


async def race(contenders, requests, callers, seconds=1.0, rounds=3):
    """The median rate of each `infer` function, by name, after one round that warms it up."""
    rates = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, infer in contenders.items():
            rates[name].append(await closed_loop(infer, requests, callers, seconds))
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


async def background_work():
    """Waits until we have built our variants and moved spare weights to disk."""
    while any(thread.name.endswith("builder") for thread in threading.enumerate()):
        await asyncio.sleep(0.05)


def print_table(header, rows):
    """Rows are printed as they come."""
    for cells in itertools.chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, cells)), "|", flush=True)
