"""Finding the first tensor in which a placement differs from a reference device."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import frozen

from ..compiling.auditing import Audit
from ..compiling.comparison import Difference, named
from ..errors import StageError
from ..planning.legs import runs_user_code
from ..planning.plan import Plan, StagePlan

Blobs: TypeAlias = Mapping[str, Any]


@frozen
class Fault:
    stage: StagePlan
    difference: Difference

    def __str__(self) -> str:
        nodes, tensor = self.difference.nodes, self.difference.tensor
        where = f"in stage {self.stage.index} on {self.stage.device}"
        if tensor is None:
            lines = [f"The run fails at {named(nodes)} {where}, and not on the reference:"]
        else:
            lines = [f"The first tensor that differs is {tensor.name!r}, from {tensor.node} {where}:"]
        lines.append(f"  {self.difference.detail}")
        if len(nodes) > 1:
            lines.append(f"Node by node the results agree, so the cause is a fusion or rewrite of {named(nodes)}.")
        return "\n".join(lines)


class Inspection:
    """Compares each stage from the inputs that it really got, so that a difference is not passed down the plan."""

    def __init__(
        self, plan: Plan, run: Callable[[StagePlan, Blobs], Blobs], audit: Callable[[StagePlan], Audit]
    ) -> None:
        self._plan, self._run, self._audit = plan, run, audit
        self.tensors = sum(len(stage.writes) for stage in plan.stages if not runs_user_code(stage))
        """How many are compared: the outputs, and those that pass between stages."""
        self.unchecked: set[str] = set()
        """The operators that the reference cannot run."""

    def first_fault(self, inputs: Sequence[Any]) -> Fault | None:
        blobs: Blobs = {port.name: value for port, value in zip(self._plan.inputs, inputs, strict=True)}
        for stage in self._plan.stages:
            given, failure = _taken(blobs, stage.reads), None
            try:
                blobs = self._run(stage, blobs)
            except StageError as error:
                failure = error
            if not runs_user_code(stage):
                audit = self._audit(stage)
                self.unchecked.update(node.qualified_type for node in audit.foreign)
                if difference := audit.difference(given, failure or _taken(blobs, stage.writes)):
                    return Fault(stage, difference)
            if failure:
                raise failure
        return None


def _taken(blobs: Blobs, names: Iterable[str]) -> list[Any]:
    return [blobs[name] for name in names]
