"""From a plan's stages to its legs, each with a proof or a refusal."""

from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve

from ...graph.model import Model
from ...graph.node import Node
from ...graph.python_op import PythonOp, calls_function
from ...graph.types import Bounds
from ..legs import form_legs
from ..plan import Batching, Leg, Plan, StagePlan
from .edits import Grow
from .facts import Refusal
from .lifting import Objection, lifted
from .padding import fills_by_blob, with_padding
from .python_stage import python_batching
from .search import Attempt, Chain, Link, Search

_NO_PADDING = "pad= has no effect"

_Verdict = tuple[Batching, Attempt | None] | str
"""A proof, which a Python stage does without, or a refusal."""


def plan_legs(plan: Plan, pad: Mapping[str, object], objection: Objection | None = None) -> Plan:
    """The plan with its legs, and a note wherever `pad` has no effect.

    `objection` is asked about a lifted model that has operators which the stage's own had not.
    """
    fills = fills_by_blob(plan, pad)
    prover = _Prover(plan, objection)
    kinds: list[int | None] = [None] * len(plan.stages)
    verdicts: dict[int, _Verdict] = {}
    for chain in form_legs(plan, kinds):
        for stages, verdict in prover.verdicts(chain):
            verdicts.update(dict.fromkeys(stages, verdict))
            for index in stages:
                kinds[index] = None if isinstance(verdict, str) else stages[0]
    plan = evolve(plan, legs=form_legs(plan, kinds))
    legs, notes = [], [note for note in plan.notes if not note.startswith(_NO_PADDING)]
    for leg in plan.legs:
        judged, why = _judged(plan, leg, verdicts[leg.stages[0]], fills)
        legs.append(judged)
        if why and not fills.keys().isdisjoint(leg.reads):
            notes.append(f"{_NO_PADDING} on stage {leg.stages[0]}: {why}")
    return evolve(plan, legs=tuple(legs), notes=tuple(notes))


def _judged(plan: Plan, leg: Leg, verdict: _Verdict, fills: Mapping[str, object]) -> tuple[Leg, str]:
    """With the reason why it is not padded."""
    if isinstance(verdict, str):
        return evolve(leg, refusal=verdict), "its calls cannot be stacked"
    batching, proof = verdict
    batching = evolve(batching, axes={blob: batching.axes[blob] for blob in (*leg.reads, *leg.writes)})
    if not (proof and fills):
        return evolve(leg, batching=batching), "a Python function is never given padding"
    try:
        return evolve(leg, batching=with_padding(batching, plan, leg, proof, fills)), ""
    except Refusal as refusal:
        return evolve(leg, batching=batching), str(refusal)


class _Prover:
    def __init__(self, plan: Plan, objection: Objection | None) -> None:
        self._plan, self._objection = plan, objection
        self._hints: dict[str, int] = {}

    def verdicts(self, chain: Leg) -> Iterator[tuple[Sequence[int], _Verdict]]:
        """The chain in runs of stages, each as long as one proof reaches."""
        stages = [self._plan.stages[index] for index in chain.stages]
        python = next(filter(calls_function, stages[0].model.get_ordered_ops()), None)
        if python is not None:
            yield chain.stages, _declared(stages[0], python)
            return
        last_read = {blob: position for position, stage in enumerate(stages) for blob in stage.reads}
        last_read |= dict.fromkeys(chain.writes, len(stages))
        links = [Link(stage.model, stage.reads, stage.writes) for stage in stages]
        pending = [range(len(stages))]
        while pending:
            if not (span := pending.pop()):
                continue
            attempt = Search(Chain(links, span, last_read, self._hints)).run()
            start, stop = span.start, span.stop
            if attempt.refusal is None:
                yield chain.stages[start:stop], self._accepted(stages[start:stop], links[start:stop], attempt)
            elif start < attempt.clean < stop:
                pending += [range(attempt.clean, stop), range(start, attempt.clean)]
            else:
                yield chain.stages[start : start + 1], str(attempt.refusal)
                pending.append(range(attempt.reached + 1, stop))
                pending += [range(position, position + 1) for position in range(attempt.reached, start, -1)]

    def _accepted(self, stages: Sequence[StagePlan], links: Sequence[Link], proof: Attempt) -> _Verdict:
        axes = {blob: fact.axis for blob, fact in proof.blobs.items()}
        batched = {blob: axis for blob, axis in axes.items() if axis is not None}
        self._hints |= batched
        declared = [v.shape[batched[blob]] for blob, v in proof.entered.items() if v.shape and blob in batched]
        if not any(isinstance(size, int | Bounds) for size in declared):
            return Batching(axes), proof
        models: list[Model] = []
        grows = any(isinstance(edit, Grow) for edits in proof.edits.values() for edit in edits)
        for stage, link in zip(stages, links, strict=True):
            models.append(lifted(link.model, [proof.blobs[blob] for blob in link.reads], proof.edits))
            is_new = grows or link.model is not stage.model
            if is_new and self._objection and (why := self._objection(models[-1], stage.device)):
                return f"the batch size is fixed, and to take more rows {stage.device} would have to run {why}"
        return Batching(axes, tuple(models)), proof


def _declared(stage: StagePlan, node: Node) -> _Verdict:
    if not isinstance(node, PythonOp):
        return str(Refusal("calls a Python function in its body", node))
    try:
        return python_batching(stage, node), None
    except Refusal as refusal:
        return str(refusal)
