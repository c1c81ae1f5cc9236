"""Grouping stages into chains that a call passes through without waiting for any other stage."""

from collections.abc import Hashable, Sequence

from ..graph.python_op import calls_function
from .plan import Leg, Plan, StagePlan


def form_legs(plan: Plan, kinds: Sequence[Hashable]) -> tuple[Leg, ...]:
    """The longest chains of stages of one kind each. A Python stage, which may wait on anything, stands alone."""
    parents = _direct_parents(plan.stages)
    children = [0] * len(parents)
    for parent in (parent for each in parents for parent in each):
        children[parent] += 1
    alone = [runs_user_code(stage) for stage in plan.stages]
    chains: list[list[int]] = []
    chain_of: dict[int, list[int]] = {}
    for index, (parent, *others) in enumerate(each or [index] for index, each in enumerate(parents)):
        follows = parent != index and not others and children[parent] == 1
        if follows and kinds[parent] == kinds[index] and not (alone[parent] or alone[index]):
            chain_of[index] = chain_of[parent]
        else:
            chains.append(chain_of.setdefault(index, []))
        chain_of[index].append(index)

    reads = [_entering([plan.stages[index] for index in chain]) for chain in chains]
    wanted = {blob for each in reads for blob in each} | {each for each in plan.sources if isinstance(each, str)}
    return tuple(
        Leg(tuple(chain), entering, tuple(b for index in chain for b in plan.stages[index].writes if b in wanted))
        for chain, entering in zip(chains, reads, strict=True)
    )


def runs_user_code(stage: StagePlan) -> bool:
    return stage.device == "PYTHON" or any(map(calls_function, stage.model.get_ordered_ops()))


def _entering(stages: Sequence[StagePlan]) -> tuple[str, ...]:
    written = {blob for stage in stages for blob in stage.writes}
    return tuple(dict.fromkeys(blob for stage in stages for blob in stage.reads if blob not in written))


def _direct_parents(stages: Sequence[StagePlan]) -> list[list[int]]:
    """For each stage, those that it reads from and does not already wait for through another."""
    writer = {blob: stage.index for stage in stages for blob in stage.writes}
    ancestors: list[int] = []  # bit sets
    direct = []
    for stage in stages:
        covered, parents = 0, []
        for parent in sorted({writer[blob] for blob in stage.reads if blob in writer}, reverse=True):
            if not covered >> parent & 1:
                parents.append(parent)
                covered |= ancestors[parent] | 1 << parent
        ancestors.append(covered)
        direct.append(parents)
    return direct
