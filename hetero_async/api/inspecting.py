"""Gathers what the stages of a compiled model report, for the reports that are made of it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..errors import RequestError
from ..graph.model import Model
from ..report.profiling import ProfilingInfo, StageKernels, profiling_info, whole_stage
from ..report.runtime_graph import runtime_model

if TYPE_CHECKING:
    from .compiled import CompiledModel


def runtime_model_of(compiled: CompiledModel) -> Model:
    return runtime_model(compiled.plan, _kernels(compiled))


def profiling_info_of(compiled: CompiledModel) -> list[ProfilingInfo]:
    if not compiled.options.profiling:
        raise RequestError("nodes are timed only on request: compile the model with profiling=True")
    return profiling_info(compiled.plan, _kernels(compiled))


def _kernels(compiled: CompiledModel) -> StageKernels:
    kernels = []
    # The figures of a plan for lone calls follow, and are left out.
    for stage, plan, measured in zip(
        compiled.stages, compiled.plan.stages, compiled.statistics().stages, strict=False
    ):
        runs = measured.runs if compiled.options.profiling else 0
        reported = stage.kernels()
        kernels.append([whole_stage(plan, runs, runs * measured.run.mean)] if reported is None else reported)
    return kernels
