"""A plan with its stages compiled."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from attrs import frozen

from ..executor import Workers
from ..planning.plan import Plan
from .findings import Findings
from .stage import CompiledStage


@frozen(eq=False)
class CompiledPlan:
    plan: Plan
    stages: Sequence[CompiledStage]
    """The plan's own, and then those of its plan for lone calls."""
    workers: Mapping[Hashable, Workers]
    """Those that were started for it, by who may share them."""
    findings: Findings

    def by_plan(self) -> Iterator[tuple[Plan, Sequence[CompiledStage]]]:
        yield self.plan, self.stages[: len(self.plan.stages)]
        if self.plan.lone:
            yield self.plan.lone, self.stages[len(self.plan.stages) :]

    def close_stages(self) -> None:
        for stage in self.stages:
            stage.close()

    def close(self) -> None:
        self.close_stages()
        for each in self.workers.values():
            each.pool.release()
