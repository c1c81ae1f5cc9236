"""What the streams of one compiled model have in common: a limit on memory, and perhaps caches in place."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from attrs import evolve, frozen

from ..compiling.gate import Undecided
from ..compiling.in_place import InPlace
from ..compiling.narrowing import gist
from ..graph.transform.stateless import StateSlot
from ..graph.types import TensorType
from ..planning.batching.facts import Refusal
from ..planning.caching import cached_model, has_caches
from ..planning.plan import Leg, Plan
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.route import Route
from ..scheduling.steps import StepRunner
from ..threads import memory_budget
from .cache_memory import CacheMemory
from .state import state_ports

_STATE, _NEXT_STATE = "the caches", "the caches, grown"


@frozen
class Caching:
    memory: CacheMemory
    position_bytes: int
    """What a stream's state holds for each position along its open axes."""
    open_axes: Sequence[tuple[int, int]]
    """Each input and axis whose size may be how many positions a call adds."""
    in_place: InPlace | None = None
    route: Route | None = None
    refusal: str = ""

    def first_bytes(self, inputs: Sequence[Any]) -> int:
        """A guess at what a stream's first call will add, which stands until that has run."""
        sizes = (inputs[position].shape[axis] for position, axis in self.open_axes)
        return self.position_bytes * max(sizes, default=1)

    def describe(self, is_profiled: bool) -> str:
        """Empty for a model whose state is no cache."""
        refusal = self.in_place.refusal if self.in_place else self.refusal
        if self.in_place and is_profiled:
            refusal = "a profile is of the model's own nodes"
        return f"copied in each step, since {refusal}" if refusal else "grows in place" if self.in_place else ""


def caching_for(dispatcher: Dispatcher, plan: Plan) -> Caching:
    memory = CacheMemory(dispatcher.options.cache_memory or memory_budget() / 2)
    dispatcher.on_closing = memory.lift
    own = enumerate(plan.inputs[: len(plan.inputs) - state_ports(plan.states)[0]])
    shapes = [(position, port.shape or ()) for position, port in own if isinstance(port.type, TensorType)]
    open_axes = [(at, axis) for at, shape in shapes for axis, size in enumerate(shape) if not isinstance(size, int)]
    caching = Caching(memory, sum(map(_position_bytes, plan.states)), open_axes)
    if not has_caches(plan.states):
        return caching
    try:
        variant = _in_place(dispatcher, plan)
    except Refusal as refusal:
        return evolve(caching, refusal=str(refusal))
    count = len(plan.states)
    reads = (*(port.name for port in plan.inputs[:-count]), _STATE)
    writes = (*map(str, plan.sources[:-count]), _NEXT_STATE)
    route = dispatcher.add_route(
        dispatcher.stages, [Leg((0,), reads, writes)], reads, writes, partial(StepRunner, variant)
    )
    return evolve(caching, in_place=variant, route=route)


def _position_bytes(slot: StateSlot) -> int:
    fixed = [size for size in slot.type.shape or () if isinstance(size, int)]
    return 0 if slot.type.is_static else math.prod(fixed) * slot.initial.itemsize


def _in_place(dispatcher: Dispatcher, plan: Plan) -> InPlace:
    sources = {each for each in plan.sources if isinstance(each, str)}
    if len(plan.stages) != 1 or len(sources.intersection(plan.stages[0].writes)) < len(plan.sources):
        raise Refusal("one stage does not make all the outputs")
    (stage,) = dispatcher.stages
    if not stage.device.updates_in_place:
        raise Refusal(f"{stage.plan.device} does not update tensors in place")
    settings = evolve(stage.settings, threads=stage.most_threads, streams=1, profiling=False)
    (leg,), run_leg = dispatcher.route.legs, dispatcher.route.queues[0].leg.run_alone

    def run_plain(values: list[Any]) -> list[Any]:
        blobs = {port.name: value for port, value in zip(plan.inputs, values, strict=True)}
        blobs |= zip(leg.writes, run_leg([blobs[blob] for blob in leg.reads]), strict=True)
        return [blobs[str(source)] for source in plan.sources]

    try:
        stage.in_place = InPlace(stage.context, cached_model(plan), settings, run_plain)
    except Undecided as undecided:
        raise Refusal("has needs that cannot be checked before the run", undecided.node) from None
    except (MemoryError, Refusal):
        raise
    except Exception as error:  # a runtime's errors have no base in common
        raise Refusal(f"the rewritten model failed to compile: {gist(error)}") from None
    return stage.in_place
