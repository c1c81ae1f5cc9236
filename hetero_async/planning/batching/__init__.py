"""The proof that calls may share a run."""

from collections.abc import Iterable, Mapping

from ...graph.model import Model
from ...graph.node import Node
from ..legs import form_legs
from ..plan import Leg, Plan


def plan_legs(plan: Plan, pad: Mapping[str, object]) -> tuple[Leg, ...]:
    return form_legs(plan, [False] * len(plan.stages))


def set_apart(model: Model) -> Iterable[Node]:
    return ()
