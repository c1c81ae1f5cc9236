"""The default: good for one caller and for many, within one budget for the whole process."""

from attrs import evolve

from hetero_async.plugin import Demand, Executor, Workers, thread_budget

from .pool import shared_pool
from .streams import StreamsExecutor


class AutoExecutor(Executor):
    """All models and devices that compute on the cores share one worker per core. An accelerator has its own."""

    name = "auto"

    def workers(self, demand: Demand) -> Workers:
        device, budget = demand.device, demand.threads or thread_budget()
        if demand.may_block:  # it must hold up no other model
            return StreamsExecutor().workers(demand)
        if device.streams is not None:
            streams = demand.streams or device.streams
            return Workers(shared_pool((id(device), streams), demand.name, streams), streams)
        if demand.streams or demand.pin_threads:
            return evolve(StreamsExecutor().workers(demand), inline="cheap")
        pool = shared_pool(("cores", budget), "CPU", budget, shares_cores=True)
        if demand.performance_hint == "latency":
            return Workers(pool, streams=1, threads=budget, inline="cheap")
        lone_threads = budget if budget > 1 and demand.performance_hint is None else None
        return Workers(pool, streams=budget, threads=1, lone_threads=lone_threads, inline="cheap")
