"""Doing the slow first runs before the first real call."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anyio.lowlevel
import numpy as np

from ..compiling.stage import CompiledStage
from ..device import Cancel
from ..errors import InputError, StageError
from ..graph.types import Port
from ..inventing import blaming_invention, invent, invent_for, notice
from ..planning.legs import runs_user_code
from ..planning.plan import Leg
from ..scheduling.queue import Queue
from .awaiting import in_thread
from .parts import Parts
from .stage import Stage

_log = logging.getLogger("hetero_async")


async def warm_up(parts: Parts, inputs: Any) -> None:
    if inputs is not None:
        return await _warm_on(parts, inputs)
    if any(map(runs_user_code, parts.plan.stages)):
        return await _warm_between_functions(parts)
    invented = await in_thread(partial(invent_for, parts.plan, blank_bytes=True))
    _log.info("Warming up. %s", notice(invented, "warm_up(inputs)"))
    with blaming_invention(invented, "warm_up(inputs)"):
        return await _warm_on(parts, invented)


async def _warm_on(parts: Parts, inputs: Any) -> None:
    plan, dispatcher, values = parts.plan, parts.dispatcher, parts.reader.read(inputs)
    blobs = {port.name: value for port, value in zip(plan.inputs, values, strict=False)}
    blobs |= {plan.inputs[slot.input_index].name: slot.initial_for(values) for slot in plan.states}
    blobs |= {
        plan.inputs[i].name: np.array(True) for slot in plan.states if (i := slot.fresh_input_index) is not None
    }
    await anyio.lowlevel.checkpoint()
    returned: dict[tuple[str, ...], list[Any]] = {}  # so that each of the user's functions is called only once
    for route, stages in parts.routes:
        known = blobs
        for leg, queue in zip(route.legs, route.queues, strict=True):
            first = queue.leg.stages[0].plan
            if not runs_user_code(first):
                known = await _warm_leg(parts, leg, queue, stages, known)
                continue
            if first.nodes not in returned:
                results = await stages[first.index].infer(known)
                returned[first.nodes] = [results[blob] for blob in first.writes]
            known = known | dict(zip(first.writes, returned[first.nodes], strict=True))
    if parts.caching and parts.caching.route:
        await _attempt(parts, dispatcher.stages[0], partial(parts.caching.route.queues[0].leg.rehearse, values))


async def _warm_between_functions(parts: Parts) -> None:
    """The user's functions may have effects, so they get no invented inputs. Each other leg gets its own."""
    parts.dispatcher.check_open()
    await anyio.lowlevel.checkpoint()
    for route, stages in parts.routes:
        for leg, queue in zip(route.legs, route.queues, strict=True):
            plans = [stage.plan for stage in queue.leg.stages]
            if any(map(runs_user_code, plans)):
                continue
            types = {blob: port.type for own in plans for blob, port in zip(own.reads, own.inputs, strict=True)}
            ports, chain = (
                [Port(blob, types[blob]) for blob in leg.reads],
                [(own.model, own.reads) for own in plans],
            )
            try:
                await _warm_leg(
                    parts, leg, queue, stages, await in_thread(partial(invent, ports, chain, blank_bytes=True))
                )
            except (InputError, StageError) as error:
                _log.info("stage %d is not warm; warm_up(inputs) takes real inputs: %s", plans[0].index, error)


async def _warm_leg(
    parts: Parts, leg: Leg, queue: Queue, stages: Sequence[Stage], blobs: dict[str, Any]
) -> dict[str, Any]:
    for compiled in queue.leg.stages:
        stage = stages[compiled.plan.index]
        inputs, blobs = stage.arrange(blobs), await stage.infer(blobs)
        await _attempt(parts, compiled, partial(_prime, compiled, inputs))
    await _attempt(parts, compiled, partial(queue.leg.sharing.rehearse, [blobs[blob] for blob in leg.reads]))
    return blobs


async def _attempt(parts: Parts, stage: CompiledStage, work: Callable[[], object]) -> None:
    try:
        await in_thread(work)
    except Exception as error:
        parts.dispatcher.check_open()
        raise stage.error("failed", error) from error


def _prime(stage: CompiledStage, inputs: Sequence[Any]) -> None:
    """Build what concurrent calls would need, have it checked, and run every stream once."""
    stage.order("crowd")
    stage.await_orders()
    for variant in stage.variants("lone", "crowd"):
        if stage.device.needs_verifying:
            variant.call(inputs, Cancel())
        variant.prime(inputs, stage.workers.pool)
