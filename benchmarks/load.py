"""What the benchmarks share: a closed loop of callers, rounds taken in turn, and a Markdown table."""

import asyncio
import itertools
import statistics
from time import perf_counter


async def closed_loop(infer, requests, callers, seconds):
    """Requests per second, when each caller awaits `infer(request)` again as soon as it returns."""
    supply, start = itertools.cycle(requests), perf_counter()
    end = start + seconds

    async def caller():
        count = 0
        while perf_counter() < end:
            await infer(next(supply))
            count += 1
        return count

    return sum(await asyncio.gather(*(caller() for _ in range(callers)))) / (perf_counter() - start)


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
