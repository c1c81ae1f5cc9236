"""The proof that calls may share a run."""

from collections.abc import Mapping

from ..legs import form_legs
from ..plan import Leg, Plan


def plan_legs(plan: Plan, pad: Mapping[str, object]) -> tuple[Leg, ...]:
    return form_legs(plan, [False] * len(plan.stages))
