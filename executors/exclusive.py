"""One call at a time on each device, across the whole process."""

from hetero_async.plugin import Demand, Executor, Workers, thread_budget

from .pool import shared_pool


class ExclusiveExecutor(Executor):
    """One worker and one queue per device, shared by every model."""

    name = "exclusive"

    def workers(self, demand: Demand) -> Workers:
        pool = shared_pool((self.name, demand.name), demand.name, 1)
        return Workers(pool, threads=demand.threads or thread_budget(), strict_order=True)
