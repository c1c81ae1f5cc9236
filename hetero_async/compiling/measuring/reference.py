"""The examples, what the user's functions made of them, and whether a candidate's stages are right on them."""

import inspect
from collections.abc import Mapping, Sequence
from time import perf_counter, thread_time
from typing import Any, NamedTuple

import anyio

from ...device import Cancel
from ...errors import DeviceError
from ...planning.plan import StagePlan
from ..auditing import Audit
from ..closeness import mismatch
from ..hosts import REFERENCE
from ..self_check import Deadline
from ..variant import Variant
from .bench import Bench, RunError

_MOST_SPENT = 0.3
"""Past this share of the budget, the examples that nothing has run yet are given up."""
_AUDIT_SHARE = 0.02
"""Once a stage's comparison has taken this share of the budget, it goes on to no further example."""


class Disagreement(Exception):
    pass


class Run(NamedTuple):
    inputs: Sequence[Any]
    outputs: Sequence[Any]


class UserCall(NamedTuple):
    outputs: Sequence[Any]
    seconds: float
    core_seconds: float


class Reference:
    """A user's function is called once for each example, and no more."""

    def __init__(self, examples: list[list[Any]], bench: Bench) -> None:
        self.examples = examples
        self.timed = list(range(len(examples)))
        """The examples that are worth their time."""
        self.user_calls: dict[tuple[str, int], UserCall] = {}
        """By node name and example."""
        self._bench, self._begun = bench, 0
        self._right: dict[tuple[tuple[str, ...], int], Sequence[Any]] = {}
        """Outputs that need no second comparison, by the nodes that made them and by example."""

    def call_user(self, stage: StagePlan, example: int, inputs: Sequence[Any]) -> Sequence[Any]:
        if (key := (stage.nodes[0], example)) not in self.user_calls:
            variant = self._bench.build(stage.device, stage.model, 1)
            self.user_calls[key] = self._bench.first_run(lambda cancel: self._call(variant, inputs, cancel))
        return self.user_calls[key].outputs

    def _call(self, variant: Variant, inputs: Sequence[Any], cancel: Cancel) -> UserCall:
        async def finish(pending: Any) -> Any:
            with anyio.fail_after(self._bench.seconds_left):
                return await pending

        start, core_start = perf_counter(), thread_time()
        outputs = variant.call(inputs, cancel)
        outputs = anyio.run(finish, outputs) if inspect.isawaitable(outputs) else outputs
        return UserCall(outputs, perf_counter() - start, thread_time() - core_start)

    def has_run(self, example: int) -> None:
        if example >= self._begun and self._bench.spent > _MOST_SPENT:
            del self.examples[example + 1 :]
        self._begun = max(self._begun, example + 1)

    def check(self, stage: StagePlan, runs: Mapping[int, Run]) -> None:
        """Raises Disagreement if the stage is wrong on one of the examples, judged from its own inputs."""
        bench, audit, start = self._bench, None, self._bench.spent
        hosts = bench.hosts(stage.device)
        tolerance = hosts.own.tolerance(stage.model.get_ordered_ops())
        for example, (inputs, outputs) in runs.items():
            right = self._right.get((stage.nodes, example))
            if right is not None and not mismatch(list(outputs), list(right), tolerance):
                continue
            if stage.device != REFERENCE:
                if audit and bench.spent - start > _AUDIT_SHARE:
                    return
                deadline = Deadline(bench.seconds_left / 2, bool)
                settings = bench.settings(stage.device, bench.arrangement(stage.device, crowded=True).threads)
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
