"""Whether a plan from a file holds together, so that nothing which runs it can wait for a blob that never comes."""

from collections.abc import Iterable

from ...errors import ModelError
from ...planning.plan import Leg, Plan


def check_wiring(plan: Plan) -> None:
    _require([stage.index for stage in plan.stages] == list(range(len(plan.stages))), "its stages are misnumbered")
    _require(len(plan.sources) == len(plan.outputs), "an output has no source")
    listed = sorted(index for leg in plan.legs for index in leg.stages)
    _require(
        listed == list(range(len(plan.stages))) and all(leg.stages for leg in plan.legs), "its legs miss a stage"
    )
    blobs = [*(port.name for port in plan.inputs), *(blob for stage in plan.stages for blob in stage.writes)]
    _require(len(set(blobs)) == len(blobs), "two blobs have one name")
    ready = {port.name for port in plan.inputs}
    for leg in plan.legs:
        _require_blobs(leg.reads, ready)
        _check_leg(plan, leg)
        ready.update(leg.writes)
    _require_blobs((source for source in plan.sources if isinstance(source, str)), ready)
    inputs, outputs = range(len(plan.inputs)), range(len(plan.outputs))
    for slot in plan.states:
        fits = slot.input_index in inputs and slot.fresh_input_index in (None, *inputs)
        fits = fits and slot.output_index in outputs and slot.fresh_output_index in (None, *outputs)
        _require(fits, f"variable {slot.variable_id!r} has no port")
    if lone := plan.lone:
        is_same_model = (lone.inputs, lone.outputs) == (plan.inputs, plan.outputs)
        _require(is_same_model and lone.lone is None, "its plan for lone calls is of another model")
        check_wiring(lone)


def _check_leg(plan: Plan, leg: Leg) -> None:
    ready = set(leg.reads)
    for stage in (plan.stages[index] for index in leg.stages):
        _require(len(stage.reads) == len(stage.model.inputs), f"an input of stage {stage.index} has no source")
        _require(bool(stage.nodes), f"stage {stage.index} has no nodes")
        _require_blobs(stage.reads, ready)
        ready.update(stage.writes)
    _require_blobs(leg.writes, ready)
    if leg.batching:
        _require(leg.batching.axes.keys() >= {*leg.reads, *leg.writes}, "a batched blob has no axis")
        _require(
            leg.batching.lifted is None or len(leg.batching.lifted) == len(leg.stages), "a batch lacks a stage"
        )


def _require_blobs(wanted: Iterable[str], ready: set[str]) -> None:
    for blob in wanted:
        _require(blob in ready, f"nothing writes the blob {blob!r} before it is read")


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise ModelError(fault)
