"""Workers of a model's own."""

from attrs import frozen

from hetero_async.plugin import Demand, Executor, Options, Workers, thread_budget, usable_cores

from .pool import ThreadPool

_BLOCKED_STREAMS = 60
"""How many more Python functions may run at once. A thread is added only while all the others are in one."""


@frozen
class StreamsExecutor(Executor):
    """`streams` workers per device, with `threads // streams` threads each. The options fill any gaps."""

    name = "streams"

    streams: int | None = None
    threads: int | None = None
    pin_threads: bool = False

    def __attrs_post_init__(self) -> None:
        Options(streams=self.streams, threads=self.threads, pin_threads=self.pin_threads)  # the same rules hold

    def workers(self, demand: Demand) -> Workers:
        budget = self.threads or demand.threads or thread_budget()
        usual = demand.device.streams or (1 if demand.performance_hint == "latency" else budget)
        streams = self.streams or demand.streams or usual
        threads = max(1, budget // streams)
        cores = deal_cores(streams, threads) if self.pin_threads or demand.pin_threads else ()
        grows = demand.may_block and not (self.streams or demand.streams or cores)
        most = streams + _BLOCKED_STREAMS if grows else None
        pool = ThreadPool(demand.name, most or streams, cores, started=streams)
        return Workers(pool, streams, threads, most_streams=most)


def deal_cores(streams: int, threads: int) -> list[list[int]]:
    cores = usable_cores()
    return [[cores[(stream * threads + each) % len(cores)] for each in range(threads)] for stream in range(streams)]
