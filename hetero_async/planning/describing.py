"""A plan in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ..graph.node import is_computing

if TYPE_CHECKING:
    from .plan import Forecast, Leg, Plan, StagePlan

_LISTED = 4


def describe(plan: Plan) -> str:
    lines = [f"Plan for {plan.name!r} on HETERO:{','.join(plan.devices)}: {_extent(plan)}", *_plan_lines(plan)]
    if plan.lone:
        lines += [
            f"for a lone call, {_extent(plan.lone)} instead:",
            *(f"  {line}" for line in _plan_lines(plan.lone)),
        ]
    return "\n".join([*lines, *(f"note: {note}" for note in plan.notes)])


def _extent(plan: Plan) -> str:
    return counted(len(plan.stages), "stage") + f" in {plan.precision}" * bool(plan.precision)


def _plan_lines(plan: Plan) -> Iterator[str]:
    batching = {index: text for leg in plan.legs for text in [batching_of(plan, leg)] for index in leg.stages}
    for stage in plan.stages:
        yield from _stage_lines(stage, batching.get(stage.index))
        if forecast := plan.forecast:
            size = forecast.batch_sizes[stage.index]
            batches = f"; under load, in batches of about {size}" if size > 1 else ""
            yield f"  predicted {duration(forecast.stage_seconds[stage.index])}{batches}"
    if plan.cache:
        yield f"cache: {plan.cache}"
    if plan.forecast:
        yield from _forecast_lines(plan.forecast)


def _stage_lines(stage: StagePlan, batching: str | None) -> Iterator[str]:
    names = set(stage.nodes)
    kinds = Counter(n.op_type for n in stage.model.get_ordered_ops() if is_computing(n) and n.name in names)
    operators = _some([f"{count} {kind}" for kind, count in kinds.most_common()])
    yield f"stage {stage.index} on {stage.device}: {counted(len(stage.nodes), 'node')} ({operators})"
    if stage.reason:
        yield f"  cut       {stage.reason}"
    yield f"  nodes     {_some([repr(name) for name in stage.nodes])}"
    if stage.reads:
        blobs = [f"{blob}: {port.type}" for blob, port in zip(stage.reads, stage.inputs, strict=True)]
        yield f"  reads     {_some(blobs)}"
    yield f"  writes    {_some([str(port) for port in stage.outputs])}"
    if batching:
        yield f"  batching  {batching}"


def batching_of(plan: Plan, leg: Leg) -> str:
    from .packing import length_axes, refusal_of  # which needs the classes of a plan

    stages = [plan.stages[index] for index in leg.stages]
    if not any(length_axes(leg, stages)) or (plan.options and plan.options.max_batch_size == 1):
        return "yes" if leg.batching else f"no: {leg.refusal}"
    obstacle = f"what was found later: {leg.packing_refusal}" if leg.packing_refusal else refusal_of(leg, stages)
    if leg.batching and leg.batching.fills:
        return "yes, padded" if obstacle else "yes, padded, though the lengths could differ without pad="
    if not obstacle:
        return "yes, any length"
    return f"yes, equal shapes only, because of {obstacle}" if leg.batching else f"no: {leg.refusal}"


def _forecast_lines(forecast: Forecast) -> Iterator[str]:
    yield f"predicted latency: {duration(forecast.latency)}"
    if seconds := max(forecast.loads.values(), default=0):
        busiest = max(forecast.loads, key=forecast.loads.__getitem__)
        yield f"bottleneck: {busiest}, at {duration(seconds)} per request ({1 / seconds:,.1f} requests/s)"
    for device, streams in forecast.streams.items():
        yield f"streams: {streams} on {device}, which measured quicker than one for each core"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _some(items: Sequence[str]) -> str:
    if len(items) <= _LISTED + 1:
        return ", ".join(items)
    return f"{', '.join(items[:_LISTED])} and {len(items) - _LISTED} more"
