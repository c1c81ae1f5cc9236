"""Gathers what the stages of a compiled model report, for the reports that are made of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import RequestError
from ..graph.model import Model
from ..planning.plan import Plan
from ..report.profiling import ProfilingInfo, StageKernels, profiling_info, whole_stage
from ..report.runtime_graph import runtime_model

if TYPE_CHECKING:
    from .compiled import CompiledModel


def runtime_model_of(compiled: CompiledModel) -> Model:
    return runtime_model(*_kernels(compiled))


def profiling_info_of(compiled: CompiledModel) -> list[ProfilingInfo]:
    if not compiled.options.profiling:
        raise RequestError("nodes are timed only on request: compile the model with profiling=True")
    return profiling_info(*_kernels(compiled))


def _kernels(compiled: CompiledModel) -> tuple[Plan, StageKernels]:
    """While profiling, those of the plan for lone calls if that has run most."""
    (plan, stages), *others = compiled.parts.compiled.by_plan()
    figures = compiled.statistics().stages if compiled.options.profiling else ()
    if others and len(figures) > len(stages) and figures[len(stages)].runs > figures[0].runs:
        figures, (plan, stages) = figures[len(stages) :], others[0]
    kernels = []
    for own, stage in zip(plan.stages, stages, strict=True):
        runs, mean = next(((each.runs, each.run.mean) for each in figures[own.index :]), (0, 0.0))
        reported = stage.kernels()
        kernels.append([whole_stage(own, runs, runs * mean)] if reported is None else reported)
    return plan, kernels
