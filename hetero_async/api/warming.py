"""Paying for first runs before the first request does."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import anyio.lowlevel
import numpy as np

from ..compiling.stage import CompiledStage
from ..device import Cancel
from ..errors import InputError
from ..graph.types import STRING, OptionalType, Port, TensorType, smallest_shape
from ..planning.legs import runs_user_code
from ..scheduling.route import Route
from .awaiting import in_thread
from .parts import Parts
from .stage import Stage


async def warm_up(parts: Parts, inputs: Any) -> None:
    plan, dispatcher, values = parts.plan, parts.dispatcher, parts.reader.read(inputs)
    blobs = {port.name: value for port, value in zip(plan.inputs, values, strict=False)}
    blobs |= {plan.inputs[slot.input_index].name: slot.initial_for(values) for slot in plan.states}
    blobs |= {
        plan.inputs[i].name: np.array(True) for slot in plan.states if (i := slot.fresh_input_index) is not None
    }
    await anyio.lowlevel.checkpoint()
    returned: dict[tuple[str, ...], list[Any]] = {}
    for route, stages in parts.routes:
        await _warm_route(parts, route, stages, blobs, returned)
    if parts.caching and parts.caching.route:
        await _attempt(parts, dispatcher.stages[0], partial(parts.caching.route.queues[0].leg.rehearse, values))


async def _warm_route(
    parts: Parts, route: Route, stages: Sequence[Stage], blobs: dict[str, Any], returned: dict[Any, list[Any]]
) -> None:
    """`returned` has what the user's functions gave, so that each is called only once."""
    for leg, queue in zip(route.legs, route.queues, strict=True):
        for compiled in queue.leg.stages:
            stage, own = stages[compiled.plan.index], compiled.plan
            stage_inputs = stage.arrange(blobs)
            if own.nodes in returned:
                blobs = blobs | dict(zip(own.writes, returned[own.nodes], strict=True))
            else:
                blobs = await stage.infer(blobs)
            if runs_user_code(own):
                returned[own.nodes] = [blobs[blob] for blob in own.writes]
                break
            await _attempt(parts, compiled, partial(_prime, compiled, stage_inputs))
        else:
            await _attempt(
                parts, compiled, partial(queue.leg.sharing.rehearse, [blobs[blob] for blob in leg.reads])
            )


async def _attempt(parts: Parts, stage: CompiledStage, work: Callable[[], object]) -> None:
    try:
        await in_thread(work)
    except Exception as error:
        parts.dispatcher.check_open()
        raise stage.error("failed", error) from error


def _prime(stage: CompiledStage, inputs: Sequence[Any]) -> None:
    """Build what a crowd would need, have it checked, and run every stream once."""
    stage.order("crowd")
    stage.await_orders()
    for variant in stage.variants("lone", "crowd"):
        if stage.device.needs_verifying:
            variant.call(inputs, Cancel())
        variant.prime(inputs, stage.workers.pool)


def random_inputs(ports: Sequence[Port], seed: int = 0, like: Mapping[str, int] | None = None) -> dict[str, Any]:
    """Open sizes are 1, unless `like` has their name. Integers are 0 or 1, which suits indices and masks alike."""
    generator = np.random.default_rng(seed)
    return {port.name: _random(port, generator, like or {}) for port in ports}


def _random(port: Port, generator: np.random.Generator, like: Mapping[str, int]) -> Any:
    if isinstance(port.type, OptionalType):
        return None
    if not isinstance(port.type, TensorType) or port.shape is None or port.dtype is None:
        raise InputError(f"no random value can be made for input {port}: give one")
    least = zip(port.shape, smallest_shape(port.shape), strict=True)
    shape = [dim if isinstance(dim, int) else like.get(str(dim), max(low, 1)) for dim, low in least]
    if port.dtype == STRING:
        return np.full(shape, "text", STRING)
    if port.dtype.kind in "biu":
        return (generator.integers(0, 2, shape) if np.prod(shape) > 1 else np.ones(shape)).astype(port.dtype)
    return generator.random(shape).astype(port.dtype)
