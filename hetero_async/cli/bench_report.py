"""The lines and files that scripts written for benchmark_app read."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from attrs import frozen

from ..experiments.results import BenchmarkResult
from ..graph.names import printable
from ..report.profiling import ProfilingInfo
from ..report.saving import save
from ..report.tables import csv_table

_SECTIONS = {
    "cmd_options": "Command line parameters",
    "configuration_setup": "Configuration setup",
    "execution_results": "Execution results",
}
_COUNTER_COLUMNS = ("layerName", "execStatus", "layerType", "execType", "realTime (ms)", "cpuTime (ms)")


@frozen
class FamiliarReport:
    result: BenchmarkResult
    frames_per_call: float
    percentile: int
    api: str

    @property
    def _devices(self) -> list[str]:
        return list(dict.fromkeys(stage.device for stage in self.result.stages))

    @property
    def _frames_per_second(self) -> str:
        return f"{self.result.throughput * self.frames_per_call:.2f}"

    def closing_lines(self) -> list[str]:
        latency = self.result.latency
        scale, unit = (1e6, "us") if latency.mean < 1e-3 else (1e3, "ms")
        middle = "Median:        " if self.percentile == 50 else f"{self.percentile} percentile:     "
        times = {
            middle: latency.percentile(self.percentile),
            "Average:       ": latency.mean,
            "Min:           ": latency.min,
            "Max:           ": latency.max,
        }
        return [
            f"Execution Devices:{self._devices}",
            f"Count:            {self.result.count} iterations",
            f"Duration:         {self.result.seconds * 1e3:.2f} ms",
            "Latency:",
            *(f"   {label}{seconds * scale:.2f} {unit}" for label, seconds in times.items()),
            f"Throughput:   {self._frames_per_second} FPS",
        ]

    def save(self, folder: Path, options: Mapping[str, str], *, as_json: bool) -> Path:
        sections = dict(zip(_SECTIONS, (options, self._configuration(), self._figures()), strict=True))
        rows = [row for key, section in sections.items() for row in ([_SECTIONS[key]], *section.items(), [])]
        path = folder / f"benchmark_report.{'json' if as_json else 'csv'}"
        save(path, {".json": lambda: json.dumps(sections), ".csv": lambda: csv_table(rows, ";")})
        return path

    def _configuration(self) -> dict[str, str]:
        return {
            "topology": self.result.model,
            "target device": ",".join(self._devices),
            "API": self.api,
            "batch size": f"{self.frames_per_call:g}",
            "number of parallel infer requests": str(self.result.callers),
        }

    def _figures(self) -> dict[str, str]:
        latency = self.result.latency
        middle = "latency (ms)" if self.percentile == 50 else f"latency ({self.percentile} percentile) (ms)"
        return {
            "total execution time (ms)": f"{self.result.seconds * 1e3:.2f}",
            "total number of iterations": str(self.result.count),
            middle: f"{latency.percentile(self.percentile) * 1e3:.2f}",
            "avg latency": f"{latency.mean * 1e3:.2f}",
            "min latency": f"{latency.min * 1e3:.2f}",
            "max latency": f"{latency.max * 1e3:.2f}",
            "throughput": self._frames_per_second,
        }


def counter_lines(counters: Sequence[ProfilingInfo]) -> Iterator[str]:
    """The runtimes give one time for each kernel, which stands for both of benchmark_app's."""
    for name, status, kind, implementation, real, cpu in map(_counter_row, counters):
        yield printable(
            f"{name:<20} {status:<20} layerType: {kind:<20} execType: {implementation:<20} "
            f"realTime (ms): {real:<10} cpuTime (ms): {cpu:<10}"
        )
    yield f"Total time:     {_total(counters)} milliseconds"
    yield f"Total CPU time: {_total(counters)} milliseconds"


def save_counters(folder: Path, counters: Sequence[ProfilingInfo], report_type: str, *, as_json: bool) -> Path:
    rows, total = list(map(_counter_row, counters)), _total(counters)
    keys = ("name", "status", "node_type", "exec_type", "real_time", "cpu_time")
    nodes = [dict(zip(keys, row, strict=True)) for row in rows]
    times = {"nodes": nodes, "total_real_time": total, "total_cpu_time": total}
    kind = report_type.removesuffix("_counters")
    content = {
        "report_type": kind,
        **({"avg_performance": times} if kind == "average" else {"detailed_performance": [times]}),
    }
    table = [_COUNTER_COLUMNS, *rows, ("Total", "", "", "", total, total)]
    path = folder / f"benchmark_{report_type}_report.{'json' if as_json else 'csv'}"
    save(path, {".json": lambda: json.dumps(content, indent=4), ".csv": lambda: csv_table(table, ";")})
    return path


def _counter_row(info: ProfilingInfo) -> tuple[str, ...]:
    milliseconds = f"{info.seconds * 1e3:.3f}"
    return info.node_name, f"Status.{info.status}", info.node_type, info.exec_type, milliseconds, milliseconds


def _total(counters: Sequence[ProfilingInfo]) -> str:
    return f"{sum(info.seconds for info in counters) * 1e3:.3f}"
