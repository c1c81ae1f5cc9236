"""No workers at all."""

from hetero_async.plugin import Demand, Executor, Pool, Task, Workers, thread_budget


class _ThisThread(Pool):
    def submit(self, task: Task) -> None:
        task()


class ImmediateExecutor(Executor):
    """Runs a stage on the thread that made it ready. At first that is the caller's, even an event loop's."""

    name = "immediate"

    def workers(self, demand: Demand) -> Workers:
        return Workers(_ThisThread(), threads=demand.threads or thread_budget(), inline="always")
