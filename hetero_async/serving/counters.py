"""What has happened to one version of a model. The counts outlive a reload, so they never go backwards."""

from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from time import perf_counter_ns, time_ns
from typing import Any

from .. import Statistics

FAILURE_REASONS = ("REJECTED", "CANCELED", "BACKEND", "OTHER")
_REASON_BY_STATUS = {
    HTTPStatus.SERVICE_UNAVAILABLE: "REJECTED",
    None: "CANCELED",
    HTTPStatus.INTERNAL_SERVER_ERROR: "BACKEND",
}


class Counters:
    """Times are in nanoseconds."""

    def __init__(self) -> None:
        self.successes = self.success_time = self.input_time = self.output_time = self.rows = self.pending = 0
        self.failure_time = self.queue_time = self.compute_time = self._last_success = 0
        self.failures = dict.fromkeys(FAILURE_REASONS, 0)
        self.stages: dict[tuple[int, str], Counter[str]] = {}
        """By index and device: calls, runs, run_time and wait_time."""
        self.batches: Counter[int] = Counter()
        """How many runs of the first stage carried each number of calls."""
        self._readers: dict[Callable[[], Statistics], dict[Any, Counter[Any]]] = {}

    def succeed(self, rows: int, arrived: int, read: int, computed: int) -> None:
        self._last_success = now = perf_counter_ns()
        self.successes += 1
        self.rows += rows
        self.success_time += now - arrived
        self.input_time += read - arrived
        self.output_time += now - computed

    def fail(self, status: HTTPStatus | None, arrived: int) -> None:
        """The status is None if the client left."""
        self.failures[_REASON_BY_STATUS.get(status, "OTHER")] += 1
        self.failure_time += perf_counter_ns() - arrived

    # The library's figures

    def follow(self, reader: Callable[[], Statistics]) -> None:
        self._readers[reader] = {}

    def unfollow(self, reader: Callable[[], Statistics]) -> None:
        self.update()
        del self._readers[reader]

    def update(self) -> None:
        """Adds what each compiled model has done since it was last read."""
        for reader, seen in self._readers.items():
            for position, stage in enumerate(reader().stages):  # a plan for lone calls has stages of its own
                run_time, wait_time = (
                    round(stage.runs * stage.run.mean * 1e9),
                    round(stage.calls * stage.wait.mean * 1e9),
                )
                totals = Counter(calls=stage.calls, runs=stage.runs, run_time=run_time, wait_time=wait_time)
                new = _increase(seen, (position, stage.device), totals)
                self.stages.setdefault((stage.index, stage.device), Counter()).update(new)
                self.queue_time += new["wait_time"]
                self.compute_time += new["run_time"] * new["calls"] // (new["runs"] or 1)  # Triton counts per call
                if stage.index == 0:
                    self.batches += _increase(seen, position, Counter(stage.batch_sizes))

    def statistics(self) -> dict[str, Any]:
        """As Triton's extension has them."""
        self.update()
        runs, run_time = self.batches.total(), sum(stage["run_time"] for stage in self.stages.values())
        of_successes = {
            "success": self.success_time,
            "queue": self.queue_time,
            "compute_input": self.input_time,
            "compute_infer": self.compute_time,
            "compute_output": self.output_time,
        }
        return {
            "last_inference": self.successes and (time_ns() - perf_counter_ns() + self._last_success) // 10**6,
            "inference_count": self.rows,
            "execution_count": runs,
            "inference_stats": {
                **{name: _timer(self.successes, time) for name, time in of_successes.items()},
                "fail": _timer(sum(self.failures.values()), self.failure_time),
                **dict.fromkeys(("cache_hit", "cache_miss"), _timer(0, 0)),
            },
            "batch_stats": [
                {
                    "batch_size": size,
                    "compute_infer": _timer(count, run_time * count // runs),
                    **dict.fromkeys(("compute_input", "compute_output"), _timer(count, 0)),
                }
                for size, count in sorted(self.batches.items())
            ],
        }


def _increase(seen: dict[Any, Counter[Any]], key: object, totals: Counter[Any]) -> Counter[Any]:
    before, seen[key] = seen.get(key, Counter()), totals
    return totals - before


def _timer(count: int, nanoseconds: int) -> dict[str, int]:
    return {"count": count, "ns": nanoseconds}
