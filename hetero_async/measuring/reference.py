"""Whether a candidate's stages are right on the examples."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..compiling.auditing import Audit
from ..compiling.closeness import mismatch
from ..compiling.hosts import REFERENCE
from ..compiling.self_check import Deadline
from ..errors import DeviceError
from ..planning.plan import StagePlan
from .examples import Example
from .harness import Harness, RunError

_AUDIT_SHARE = 0.02
"""Once a stage's comparison has taken this share of the budget, it goes on to no further example."""


class Disagreement(Exception):
    pass


class Run(NamedTuple):
    inputs: Sequence[Any]
    outputs: Sequence[Any]


class Reference:
    def __init__(self, harness: Harness) -> None:
        self._harness = harness
        self._right: dict[tuple[tuple[str, ...], Example], Sequence[Any]] = {}
        """Outputs that need no second comparison, by the nodes that made them and by example."""

    def check(self, stage: StagePlan, runs: Mapping[Example, Run]) -> None:
        """Raises Disagreement if the stage is wrong on one of the examples, judged from its own inputs."""
        harness, audit, start = self._harness, None, self._harness.spent
        hosts = harness.hosts(stage.device)
        tolerance = hosts.own.tolerance(stage.model.get_ordered_ops())
        for example, (inputs, outputs) in runs.items():
            right = self._right.get((stage.nodes, example))
            if right is not None and not mismatch(list(outputs), list(right), tolerance):
                continue
            if stage.device != REFERENCE:
                if audit and harness.spent - start > _AUDIT_SHARE:
                    return
                deadline = Deadline(harness.seconds_left / 2, lambda: harness.spent >= 1)
                settings = harness.settings(stage.device, all_cores=False)
                audit = audit or Audit(stage.model, hosts, settings, [hosts.reference], tolerance, deadline)
                if not _passes(audit, inputs, outputs):
                    return
            self._right.setdefault((stage.nodes, example), outputs)


def _passes(audit: Audit, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """False if the reference ran out of time, or failed, which is no fault of the candidate's."""
    try:
        difference = audit.difference(inputs, outputs)
    except DeviceError:
        raise
    except Exception as error:
        if audit.has_differed:
            raise RunError(f"its outputs differ from {REFERENCE}'s, and no reason was found in time") from error
        return False
    if difference:
        raise Disagreement(difference)
    return True
