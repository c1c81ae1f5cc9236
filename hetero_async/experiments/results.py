"""What one measurement and a sweep found, as figures, text, files and notebook views."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs
from attrs import field, frozen

from ..graph.names import printable
from ..measuring.samples import Durations
from ..planning.describing import counted, duration
from ..report.charts import Bar, Point, draw_bars, draw_curves
from ..report.markup import Canvas, block, colours_of, tag
from ..report.saving import AnyPath, save
from ..report.tables import csv_table, html_table, text_table
from ..scheduling.statistics import StageStatistics

SUFFIXES = (".json", ".csv", ".svg", ".html")
LOAD_AXES = ("callers", "rate")


class Report(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """Flat rows, as in the CSV file, and as `pandas.DataFrame` takes them. Times are in seconds."""

    @abstractmethod
    def _sentences(self) -> list[str]: ...

    @abstractmethod
    def _table(self) -> list[list[str]]: ...

    @abstractmethod
    def _picture(self) -> Canvas: ...

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def to_csv(self) -> str:
        records = self.records()
        columns = list(dict.fromkeys(column for record in records for column in record))
        return csv_table([columns, *([record.get(column) for column in columns] for record in records)])

    def to_svg(self) -> str:
        return self._picture().svg()

    def to_html(self) -> str:
        sentences = (tag("div", sentence) for sentence in self._sentences())
        return str(
            block(self._picture().html(), html_table(self._table()), *sentences, style="font-family:sans-serif")
        )

    def save(self, path: AnyPath) -> None:
        """In the format that the name ends in: .json, .csv, .svg or .html."""
        writers = self.to_json, self.to_csv, self.to_svg, lambda: f'<meta charset="utf-8">{self.to_html()}'
        save(path, dict(zip(SUFFIXES, writers, strict=True)))

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return "\n".join([text_table(self._table()), *map(printable, self._sentences())])


@frozen(repr=False, kw_only=True)
class BenchmarkResult(Report):
    model: str
    callers: int
    """At a fixed rate: how many calls were allowed to be under way."""
    rate: float | None
    count: int
    seconds: float
    rejected: int
    """Calls that met `Overloaded`."""
    unserved: int
    """At a fixed rate: arrivals that still waited when the run was given up."""
    latency: Durations
    loop_lag: Durations
    stages: tuple[StageStatistics, ...]
    bottleneck: str
    settings: Mapping[str, Any] = field(factory=dict)
    """In a sweep: its value on each axis."""
    invented: str = ""
    """The inputs' names and types, if none were given."""

    @property
    def throughput(self) -> float:
        """Calls answered per second."""
        return self.count / self.seconds

    def to_dict(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {
            "throughput": self.throughput,
            "latency": self.latency.to_dict(),
            "loop_lag": self.loop_lag.to_dict(),
            "stages": [attrs.asdict(stage) for stage in self.stages],
            "settings": _plain(self.settings),
        }

    def summary(self) -> dict[str, Any]:
        """The figures of the whole model, as one flat row."""
        names = ("callers", "rate", "throughput", "count", "seconds", "rejected", "unserved")
        return {
            **_plain(self.settings),
            **{name: getattr(self, name) for name in names},
            **{f"latency_{name}": value for name, value in self.latency.to_dict().items()},
            "loop_lag_p99": self.loop_lag.p99,
            "bottleneck": self.bottleneck,
        }

    def records(self) -> list[dict[str, Any]]:
        whole = {"model": self.model, **self.summary()}
        return [whole | _stage_record(stage) for stage in self.stages] or [whole]

    def _sentences(self) -> list[str]:
        latency, lag = self.latency, self.loop_lag
        lines = [
            f"{self.throughput:,.1f} requests/s ({_load(self)}; {self.count:,} in {duration(self.seconds)})",
            f"latency p50 {duration(latency.p50)}, p95 {duration(latency.p95)}, p99 {duration(latency.p99)}",
            f"event-loop lag p50 {duration(lag.p50)}, p99 {duration(lag.p99)}, worst {duration(lag.max)}",
        ]
        return [*lines, *_losses(self), self.bottleneck, *_invention(self)]

    def _table(self) -> list[list[str]]:
        header = ["stage", "device", "busy", "run", "wait", "wait p99", "batch", "bytes in", "bytes out"]
        return [header, *map(_stage_cells, self.stages)]

    def _picture(self) -> Canvas:
        fills = colours_of(stage.device for stage in self.stages)
        bars = [Bar(f"stage {s.index} on {s.device}", s.utilisation, fills[s.device]) for s in self.stages]
        return draw_bars(f"How busy each stage was at {self.throughput:,.1f} requests/s", bars)


@frozen
class Failure:
    """A configuration that could not be measured."""

    settings: Mapping[str, Any]
    error: Exception


@frozen(repr=False)
class SweepResult(Report):
    """Also a sequence of its results."""

    results: Sequence[BenchmarkResult]
    failures: Sequence[Failure] = ()

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, index: int) -> BenchmarkResult:
        return self.results[index]

    def __iter__(self) -> Iterator[BenchmarkResult]:
        return iter(self.results)

    @property
    def best(self) -> BenchmarkResult:
        """The one with the highest throughput."""
        return max(self.results, key=lambda result: result.throughput)

    def to_dict(self) -> dict[str, Any]:
        failures = [{"settings": _plain(each.settings), "error": str(each.error)} for each in self.failures]
        return {"results": [result.to_dict() for result in self], "failures": failures}

    def records(self) -> list[dict[str, Any]]:
        failures = [{**_plain(each.settings), "error": str(each.error)} for each in self.failures]
        return [*(result.summary() for result in self), *failures]

    def _sentences(self) -> list[str]:
        lines = [f"{_spelt(result.settings)}: {loss}" for result in self for loss in _losses(result)]
        lines += [f"{_spelt(each.settings)} failed: {' '.join(str(each.error).split())}" for each in self.failures]
        return [
            *lines,
            f"Fastest: {_spelt(self.best.settings) or _load(self.best)}. {self.best.bottleneck}",
            *_invention(self.best),
        ]

    def _table(self) -> list[list[str]]:
        rows = [[*self[0].settings, "requests/s", "p50", "p95", "p99", "loop lag p99"]]
        for result in self:
            times = result.latency.p50, result.latency.p95, result.latency.p99, result.loop_lag.p99
            rows.append([*map(str, result.settings.values()), f"{result.throughput:,.1f}", *map(duration, times)])
        return rows

    def _picture(self) -> Canvas:
        curves: defaultdict[str, list[Point]] = defaultdict(list)
        for result in self:
            name = _spelt({axis: value for axis, value in result.settings.items() if axis not in LOAD_AXES})
            if result.count:
                curves[name].append(Point(_load(result), result.throughput, result.latency.p50, result.latency.p99))
        return draw_curves(curves)


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value if isinstance(value, int | float | None) else str(value) for key, value in settings.items()}


def _spelt(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{axis}={value}" for axis, value in settings.items())


def _load(result: BenchmarkResult) -> str:
    return f"{result.rate:,g}/s offered" if result.rate else counted(result.callers, "caller")


def _invention(result: BenchmarkResult) -> list[str]:
    sentence = f"These inputs were invented: {result.invented}. Give real ones with inputs= or samples=."
    return [sentence] if result.invented else []


def _losses(result: BenchmarkResult) -> list[str]:
    counts = {
        "refused as Overloaded": result.rejected,
        "still waiting at the end, and left out of the latencies": result.unserved,
    }
    return [f"{counted(count, 'call')} {fate}" for fate, count in counts.items() if count]


def _stage_cells(stage: StageStatistics) -> list[str]:
    times = map(duration, (stage.run.mean, stage.wait.mean, stage.wait.p99))
    sizes = f"{stage.mean_batch_size:.1f}", f"{stage.bytes_in:,.0f}", f"{stage.bytes_out:,.0f}"
    return [str(stage.index), stage.device, f"{stage.utilisation:.0%}", *times, *sizes]


def _stage_record(stage: StageStatistics) -> dict[str, Any]:
    names = ("device", "utilisation", "mean_batch_size", "bytes_in", "bytes_out")
    times = {"run_mean": stage.run.mean, "wait_mean": stage.wait.mean, "wait_p99": stage.wait.p99}
    return {"stage": stage.index, **{name: getattr(stage, name) for name in names}, **times}
