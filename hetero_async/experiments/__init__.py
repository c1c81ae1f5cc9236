"""Putting load on a model, and saying where the time went. The machinery is imported on first use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..api.compiled import CompiledModel
from ..core import Core, default_core
from ..errors import ConfigError, InputError
from ..graph.model import Model
from ..planning.plan import Plan

if TYPE_CHECKING:
    from ..formats import ModelSource
    from ..measuring.load import Progress
    from .measuring import Experiment
    from .results import BenchmarkResult, SweepResult

DEFAULT_WARMUP = 0.5


async def benchmark(
    compiled: CompiledModel,
    inputs: Any = None,
    *,
    samples: Sequence[Any] | None = None,
    callers: int | None = None,
    rate: float | None = None,
    duration: float | None = None,
    iterations: int | None = None,
    warmup: float = DEFAULT_WARMUP,
    progress: Progress | None = None,
) -> BenchmarkResult:
    """Measure under `callers` who each await one call after another, or under `rate` arrivals per second.

    Every call takes `inputs`, or the next of `samples`, or else invented ones.
    """
    if not isinstance(compiled, CompiledModel):
        raise ConfigError(
            f"benchmark takes a compiled model, not a {type(compiled).__name__}: compile it, or sweep"
        )
    load = {"callers": callers, "rate": rate, "duration": duration, "iterations": iterations, "warmup": warmup}
    return await _experiment(inputs, samples, progress, **load).measure(compiled, {})


async def sweep(
    model: Model | ModelSource | Plan,
    inputs: Any = None,
    *,
    core: Core = default_core,
    samples: Sequence[Any] | None = None,
    duration: float | None = None,
    iterations: int | None = None,
    warmup: float = DEFAULT_WARMUP,
    progress: Progress | None = None,
    **settings: Any,
) -> SweepResult:
    """`benchmark` for every combination of the settings that are lists.

    The settings are `devices`, `callers`, `rate` and the options of `compile_model`.
    """
    if isinstance(model, CompiledModel):
        raise ConfigError("sweep compiles the model itself: give it the model, its path or its plan")
    experiment = _experiment(inputs, samples, progress, duration=duration, iterations=iterations, warmup=warmup)
    source = model if isinstance(model, Model | Plan) else await core.read_model_async(model)
    return await experiment.sweep(core, source, settings)


def _experiment(inputs: Any, samples: Sequence[Any] | None, progress: Progress | None, **load: Any) -> Experiment:
    from ..measuring.load import Load
    from .measuring import Experiment

    samples = [inputs] if samples is None else list(samples) if inputs is None else []
    if not samples:
        raise InputError("give either inputs, or samples: a list of the inputs of one or more calls")
    return Experiment(samples, Load(**load), progress)
