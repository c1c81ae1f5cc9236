"""Times by node, from what each stage's runtime says of its kernels."""

from collections.abc import Container, Iterator, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import TypeAlias

from attrs import evolve, frozen

from ..device import KernelReport
from ..graph.node import Node, is_computing
from ..planning.plan import Plan, StagePlan

StageKernels: TypeAlias = Sequence[Sequence[KernelReport]]
"""For each stage of a plan, what its runtime reports, or else `whole_stage`."""


class Status(StrEnum):
    EXECUTED = "EXECUTED"
    NOT_RUN = "NOT_RUN"
    """It is part of another node's kernel, or its kernel has not been timed."""
    OPTIMIZED_OUT = "OPTIMIZED_OUT"
    """No kernel does its work: the runtime folded it into a constant or found it needless."""


@frozen
class ProfilingInfo:
    node_name: str
    node_type: str
    status: Status
    stage: int
    device: str
    exec_type: str = ""
    """The runtime's name for the implementation."""
    order: int | None = None
    """The `execOrder` of its kernel in the runtime model."""
    seconds: float = 0.0
    """The mean of one run."""
    runs: int = 0
    fused_into: str | None = None
    """The node whose time includes this one's."""

    @property
    def real_time(self) -> timedelta:
        return timedelta(seconds=self.seconds)


def profiling_info(plan: Plan, kernels: StageKernels) -> list[ProfilingInfo]:
    """An entry for each node of each stage and for each kernel that a runtime added, in order of execution."""
    infos: list[ProfilingInfo] = []
    order = len(plan.inputs)
    for stage, reported in zip(plan.stages, kernels, strict=True):
        settled = stage_kernels(stage, reported)
        infos += _stage_infos(stage, settled, order)
        order += len(settled)
    return infos


def stage_kernels(stage: StagePlan, reported: Sequence[KernelReport]) -> list[KernelReport]:
    """With origins among the stage's own nodes."""
    names = {node.name for node in _nodes(stage)}
    return [evolve(kernel, origins=tuple(dict.fromkeys(_unlowered(kernel.origins, names)))) for kernel in reported]


def whole_stage(stage: StagePlan, runs: int = 0, seconds: float = 0.0) -> KernelReport:
    """Stands for the kernels of a device that reports none."""
    nodes = _nodes(stage)
    name, layer_type = (nodes[0].name, nodes[0].op_type) if len(nodes) == 1 else (stage.model.name, "Subgraph")
    inputs, origins = tuple(port.name for port in stage.inputs), tuple(node.name for node in nodes)
    return KernelReport(name, layer_type, "", origins, inputs, stage.writes, runs=runs, seconds=seconds)


def _nodes(stage: StagePlan) -> list[Node]:
    return [node for node in stage.model.get_ordered_ops() if is_computing(node)]


def _unlowered(origins: Sequence[str], names: Container[str]) -> Iterator[str]:
    """The parts that a node is lowered to are named "<node>/<part>"."""
    for name in origins:
        while name and name not in names:
            name = name.rpartition("/")[0]
        if name:
            yield name


def _stage_infos(stage: StagePlan, kernels: Sequence[KernelReport], first_order: int) -> list[ProfilingInfo]:
    types = {node.name: node.op_type for node in _nodes(stage)}
    leaders = [_leader(kernel, types) for kernel in kernels]
    leading = set(leaders)
    infos: dict[str | int, ProfilingInfo] = {}
    for order, (kernel, leader) in enumerate(zip(kernels, leaders, strict=True), first_order):
        name, op_type = (kernel.name, kernel.layer_type) if leader is None else (leader, types[leader])
        blank = ProfilingInfo(
            name, op_type, Status.NOT_RUN, stage.index, stage.device, kernel.implementation, order
        )
        key = order if leader is None else leader
        info = infos.setdefault(key, blank)
        if kernel.runs:  # a lowered node may lead several kernels
            seconds = info.seconds + kernel.seconds / kernel.runs
            infos[key] = evolve(info, status=Status.EXECUTED, seconds=seconds, runs=max(info.runs, kernel.runs))
        for fused in kernel.origins:
            if fused not in leading:
                infos.setdefault(fused, evolve(blank, node_name=fused, node_type=types[fused], fused_into=name))
    for name, op_type in types.items():
        infos.setdefault(name, ProfilingInfo(name, op_type, Status.OPTIMIZED_OUT, stage.index, stage.device))
    return list(infos.values())


def _leader(kernel: KernelReport, types: dict[str, str]) -> str | None:
    """The node that a kernel's time goes to: one of the type that the kernel is named for, or else the first."""
    alike = (name for name in kernel.origins if types[name] in kernel.layer_type)
    return next(alike, next(iter(kernel.origins), None))
