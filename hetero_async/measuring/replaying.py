"""Running a plan again and again without calling the user's functions."""

from typing import Any

from attrs import evolve

from ..graph.types import UNKNOWN, Port
from ..planning.legs import runs_user_code
from ..planning.plan import Plan
from .examples import Example


def replayable(plan: Plan) -> Plan:
    """The same stages, with no state and no leg through a function. What those return is input, and what they
    read is output."""
    theirs = [stage for stage in plan.stages if runs_user_code(stage)]
    if not theirs:
        return evolve(plan, states=(), lone=None)
    legs = tuple(leg for leg in plan.legs if plan.stages[leg.stages[0]] not in theirs)
    wanted = {blob for stage in theirs for blob in stage.reads} | {s for s in plan.sources if isinstance(s, str)}
    sources = tuple(blob for leg in legs for blob in leg.writes if blob in wanted)
    return evolve(
        plan,
        inputs=(*plan.inputs, *(port for stage in theirs for port in stage.outputs)),
        outputs=tuple(Port(blob, UNKNOWN) for blob in sources),
        sources=sources,
        legs=legs,
        states=(),
        lone=None,
    )


def replayed_inputs(plan: Plan, example: Example) -> dict[str, Any]:
    """For `replayable(plan)`."""
    blobs = {port.name: value for port, value in zip(plan.inputs, example.values, strict=True)}
    for stage in filter(runs_user_code, plan.stages):
        blobs.update(zip(stage.writes, example.user_calls[stage.nodes[0]].outputs, strict=True))
    return blobs
