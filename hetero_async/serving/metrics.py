"""Prometheus metrics, under Triton's names and our own.

prometheus_client is no use here, since it ends the name of every counter in `_total`, and Triton's have no suffix.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from .counters import Counters
from .model import ServedModel

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"

_PENDING = "nv_inference_pending_request_count"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(models: Iterable[ServedModel]) -> bytes:
    families = defaultdict[tuple[str, str], list[str]](list)
    for model in models:
        for number, counters in model.counters.items():
            for name, meaning, value, more_labels in _samples(counters):
                labels = {"model": model.name, "version": number, **more_labels}
                listed = ",".join(f'{key}="{text.translate(_ESCAPES)}"' for key, text in labels.items())
                families[name, meaning].append(f"{name}{{{listed}}} {value}\n")
    return "".join(
        f"# HELP {name} {meaning}\n# TYPE {name} {'gauge' if name == _PENDING else 'counter'}\n{''.join(lines)}"
        for (name, meaning), lines in families.items()
    ).encode()


def _samples(counters: Counters) -> Iterator[tuple[str, str, float, dict[str, str]]]:
    counters.update()
    yield "nv_inference_request_success", "Requests that were answered.", counters.successes, {}
    for reason, count in counters.failures.items():
        yield "nv_inference_request_failure", "Requests that failed.", count, {"reason": reason}
    yield "nv_inference_count", "Rows that were answered.", counters.rows, {}
    yield "nv_inference_exec_count", "Batches that were run.", counters.batches.total(), {}
    yield _PENDING, "Requests that are accepted and not yet answered.", counters.pending, {}
    for name, doing, time in (
        ("request", "in all", counters.success_time),
        ("queue", "waiting", counters.queue_time),
        ("compute_input", "reading inputs", counters.input_time),
        ("compute_infer", "in the model", counters.compute_time),
        ("compute_output", "writing outputs", counters.output_time),
    ):
        yield f"nv_inference_{name}_duration_us", f"Microseconds that requests spent {doing}.", time // 1000, {}
    for (index, device), totals in counters.stages.items():
        stage = {"stage": str(index), "device": device}
        yield "hetero_stage_calls_total", "Calls that a stage has run.", totals["calls"], stage
        yield "hetero_stage_runs_total", "Batches that a stage has run.", totals["runs"], stage
        yield "hetero_stage_run_seconds_total", "Time that a stage has run for.", totals["run_time"] / 1e9, stage
        yield "hetero_stage_wait_seconds_total", "Time that calls waited for it.", totals["wait_time"] / 1e9, stage
