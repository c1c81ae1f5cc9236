"""Whether a leg's calls are worth packing. It is worked out on demand, so that compiling does not wait for it."""

from collections.abc import Sequence

import numpy as np

from ...graph.build.nodes import make
from ...graph.model import Model
from ...graph.node import Node, Parameter, is_computing
from ...graph.traits import is_random
from ...graph.types import TensorType
from ..batching.facts import Refusal
from ..legs import runs_user_code
from ..plan import Leg, StagePlan
from ..weights import weights_read
from .dividing import divide
from .rewriting import Packing, packed
from .sizes import Hint, Link, follow_chain, hints_about

_LEAST_BYTES_UNSTACKED = 1 << 15
"""Where calls cannot be stacked, each takes a turn of every loop. Only weights can pay for that."""


def packing_of(model: Model, hints: Sequence[Hint] = (), *, only_products: bool = False) -> Packing | None:
    """None if it has no work to share."""
    try:
        division = divide(model, hints)
    except Refusal:
        return None
    return packed(division) if (division.shares_products if only_products else division.shares_work) else None


def hints_by_stage(leg: Leg, stages: Sequence[StagePlan]) -> list[list[Hint]]:
    if len(stages) == 1:
        return [[]]
    links = [Link(model, each.reads, each.writes) for model, each in zip(_models(leg, stages), stages, strict=True)]
    facts, _ = follow_chain(links)
    return [hints_about(map(facts.__getitem__, link.model.inputs)) for link in links]


def _models(leg: Leg, stages: Sequence[StagePlan]) -> Sequence[Model]:
    return (leg.batching and leg.batching.lifted) or [stage.model for stage in stages]


def added_operators() -> Model:
    """A small packed model. A device must take it, to be given any other."""
    x = Parameter(TensorType(np.float32, (None, None, 2))).outputs[0]
    return packed(divide(Model(make("Transpose", make("Identity", x), perm=(1, 0, 2))))).model


def length_axes(leg: Leg, stages: Sequence[StagePlan]) -> list[list[int]]:
    """For each blob that enters the leg, the axes that vary, apart from the batch's."""
    if runs_user_code(stages[0]):
        return [[] for _ in leg.reads]
    shapes = {blob: v.shape or () for each in stages for blob, v in zip(each.reads, each.model.inputs, strict=True)}
    return [
        [axis for axis, dim in enumerate(shapes.get(blob, ())) if not isinstance(dim, int) and axis != rows]
        for blob in leg.reads
        for rows in [leg.batching.axes[blob] if leg.batching else 0]
    ]


def refusal_of(leg: Leg, stages: Sequence[StagePlan]) -> str:
    """Why calls of different lengths are not to share a run of a leg that has length axes. Empty if they are.

    It reads on from "because of".
    """
    shares_work, shared = False, 0
    obstacles: dict[Node, tuple[int, Refusal]] = {}
    for model, hints in zip(_models(leg, stages), hints_by_stage(leg, stages), strict=True):
        if random := next(filter(is_random, model.all_nodes()), None):
            return _blaming(Refusal("draws random numbers", random))
        try:
            division = divide(model, hints)
        except Refusal as refusal:
            order = model.get_ordered_ops()
            weights = weights_read(order, set(filter(is_computing, order)))
            obstacles[refusal.node or order[0]] = sum(weights.values()), refusal
        else:
            shares_work, shared = shares_work or division.shares_work, shared + division.shared_weights
            for node, weight in division.own_weights.items():
                obstacles[node] = weight, Refusal("is not known to treat each position alone", node)
    is_enough = leg.batching or shared >= _LEAST_BYTES_UNSTACKED
    if shares_work and is_enough and shared >= sum(weight for weight, _ in obstacles.values()):
        return ""
    return (
        _blaming(max(obstacles.values(), key=lambda each: each[0])[1]) if obstacles else "having no work to share"
    )


def _blaming(refusal: Refusal) -> str:
    return f"{refusal.culprit}, which {refusal.reason}"
