"""`bench`."""

import asyncio
import sys
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import click

from ..api.compiled import CompiledModel
from ..core import Core
from ..experiments.measuring import Experiment, axis_of
from ..experiments.results import SUFFIXES, SweepResult
from ..formats import save_model
from ..graph.model import Model
from ..graph.names import printable
from ..inventing import blaming_invention, listed, notice
from ..measuring.load import Load
from ..report.markup import Markup
from ..report.profiling import ProfilingInfo
from ..report.saving import check_target
from .arguments import REMEDY, model_source
from .bench_inputs import frames_per_call, reshape, samples_for
from .bench_options import HINTS, PARAMETERS
from .bench_report import FamiliarReport, counter_lines, save_counters

_DEFAULT_SECONDS = 10.0
_LOG_EVERY = 5.0
_MOST_SHOWN = 4
_INTERRUPTED = 130
_SWEPT = ("devices", "executor", "streams", "threads", "max_batch_size", "callers", "rate")


class _Progress:
    """On standard error: one line that is rewritten on a terminal, else a line now and then."""

    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._logged = perf_counter()

    def __call__(self, share: float, calls: int) -> None:
        line = f"{share:.0%} done, {calls:,} calls"
        if self._on_terminal:
            click.echo(f"\r\x1b[K{line}", nl=False, err=True)
        elif perf_counter() - self._logged >= _LOG_EVERY:
            self._logged = perf_counter()
            click.echo(line, err=True)

    def clear(self) -> None:
        if self._on_terminal:
            click.echo("\r\x1b[K", nl=False, err=True)


@click.command(params=PARAMETERS)
def bench(**given: Any) -> None:
    """Measure MODEL under load, with benchmark_app's flags. Lists of values are swept in every combination."""
    flags = _settled(SimpleNamespace(**given))
    settings, core = _settings(flags), Core()
    source = model_source(flags.model)
    model = source.clone() if isinstance(source, Model) else core.read_model(source)
    reshape(model, flags.shape, flags.batch_size)
    if flags.iterations == 0:
        options = {name: value for name, value in settings.items() if name not in ("callers", "rate")}
        core.compile_model(model, options.pop("devices", None), options).close()
        _info("The model compiles, and -niter 0 asks for no more")
        return
    samples, invented = samples_for(model, flags.data_shape, flags.inputs, flags.lengths)
    if flags.measures:
        settings["example_inputs"] = samples
    frames = frames_per_call(model, samples)
    kinds = list(dict.fromkeys(listed(each, len(each)) for each in samples))
    _info(*(f"Inputs: {types}" for types in kinds[:_MOST_SHOWN]))
    if kinds[_MOST_SHOWN:]:
        _info(f"And {len(kinds) - _MOST_SHOWN} more sets of shapes")
    made_up = {name: value for name, value in samples[0].items() if name in invented}
    if made_up:
        _info(notice(made_up, f"{REMEDY}, or sizes with --lengths or -data_shape"))
    _info(f"Model batch size: {frames:g}")

    counters: list[ProfilingInfo] = []

    def inspect(compiled: CompiledModel) -> None:
        if compiled.options.profiling:
            counters.extend(compiled.create_infer_request().get_profiling_info())
        if flags.exec_graph_path:
            save_model(compiled.get_runtime_model(), flags.exec_graph_path)

    load = Load(
        duration=flags.duration, iterations=flags.iterations, warmup=flags.warmup, blocking=flags.api == "sync"
    )
    experiment, status = Experiment(samples, load, progress := _Progress()), 0
    try:
        with blaming_invention(made_up, REMEDY):
            asyncio.run(experiment.sweep(core, model, settings, inspect))
    except KeyboardInterrupt:
        status = _INTERRUPTED
    finally:
        progress.clear()
    if status:
        _info(
            f"Interrupted{'. This is what was measured' if experiment.results else ' before anything was measured'}"
        )
    if experiment.results and not flags.sweeps:
        _info(f"Compile model took {experiment.compile_seconds * 1e3:.2f} ms")
    if experiment.results:
        _report(flags, SweepResult(experiment.results, experiment.failures), frames, counters)
    raise SystemExit(status or int(bool(experiment.failures)))


def _settled(flags: SimpleNamespace) -> SimpleNamespace:
    """Fills in the defaults that depend on other flags, and finds mistakes before any time is spent."""
    if (flags.model is None) == (flags.path_to_model is None):
        raise click.UsageError("give one model, as MODEL or with -m")
    flags.model = flags.model or flags.path_to_model
    if flags.duration is None and flags.iterations is None:
        flags.duration = _DEFAULT_SECONDS
    overlaps = bool(flags.rate) or any(count != 1 for count in flags.callers)
    if flags.api == "sync" and overlaps:
        raise click.UsageError("-api sync makes one call at a time, so it takes no --rate and no -nireq above 1")
    flags.api = flags.api or ("sync" if flags.hint == "latency" and not overlaps else "async")
    flags.files_counters = flags.report_type not in (None, "no_counters")
    flags.sweeps = any(len(getattr(flags, name)) > 1 for name in _SWEPT) or any(
        axis_of(name, value) for name, value in flags.options.items()
    )
    flags.measures = flags.options.get("placement") == "measured" or "tolerance" in flags.options
    if "example_inputs" in flags.options:
        raise click.UsageError("with --option placement=measured, the inputs of -i are the examples")
    flags.files_report = bool(flags.report_type or flags.report_folder or flags.json_stats)
    if flags.sweeps and (flags.perf_counts or flags.exec_graph_path or flags.files_report or flags.iterations == 0):
        raise click.UsageError("-pc, -exec_graph_path, -niter 0 and the reports take no sweep; -o saves a sweep")
    if flags.report_folder:
        flags.report_folder.mkdir(parents=True, exist_ok=True)
    for path in flags.outputs:
        check_target(path, *SUFFIXES)
    if flags.exec_graph_path:
        check_target(flags.exec_graph_path, ".xml", ".dot")
    return flags


def _settings(flags: SimpleNamespace) -> dict[str, Any]:
    lists = {name: list(getattr(flags, name)) for name in _SWEPT}
    return (
        {name: values if len(values) > 1 else values[0] for name, values in lists.items() if values}
        | {
            "performance_hint": HINTS.get(flags.hint),
            "cuts": flags.cuts,
            "cache_dir": flags.cache_dir,
            "profiling": flags.perf_counts or flags.files_counters,
            "precision": flags.infer_precision,
        }
        | dict(flags.options)
    )


def _report(flags: SimpleNamespace, sweep: SweepResult, frames: float, counters: list[ProfilingInfo]) -> None:
    whole = sweep if flags.sweeps else sweep.best
    familiar = FamiliarReport(sweep.best, frames, flags.latency_percentile, flags.api)
    if flags.perf_counts and counters:
        _info("Performance counts, as means over all requests")
        click.echo("\n".join(counter_lines(counters)))
    click.echo(f"\n{whole}\n")
    try:
        for path in flags.outputs:
            whole.save(path)
        folder = flags.report_folder or Path()
        if flags.files_counters and counters:
            path = save_counters(folder, counters, flags.report_type, as_json=flags.json_stats)
            _info(f"Performance counters report is stored to {path}")
        if flags.files_report:
            _info(f"Statistics report is stored to {familiar.save(folder, _typed(), as_json=flags.json_stats)}")
    finally:
        _info(*familiar.closing_lines())


def _typed() -> dict[str, str]:
    """The flags on the command line, by their short names."""
    context = click.get_current_context()
    typed = (
        p for p in PARAMETERS if context.get_parameter_source(p.name) is click.core.ParameterSource.COMMANDLINE
    )
    values = {Markup(parameter.opts[0]): context.params[parameter.name] for parameter in typed}
    return {name: ",".join(map(str, v)) if isinstance(v, list | tuple) else str(v) for name, v in values.items()}


def _info(*lines: str) -> None:
    click.echo("\n".join(f"[ INFO ] {printable(line)}" for line in lines))
