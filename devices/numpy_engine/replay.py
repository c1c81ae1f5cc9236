"""Runs one graph for one stream: kernel by kernel for new input shapes, and from a trace for familiar ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from attrs import define, field

from hetero_async.plugin import Array, Cancel, Node, delays_fork, pending_forks, yield_to_fork
from hetero_async.plugin.rewriting import is_pure

from ..kernels.steps import KernelError, Schedule, blamed, run_steps
from ..recordings import Recordings
from .arena import MemoryPlan, allocate, plan_memory
from .limits import Limits, limiter
from .tracing import Call, Diverged, Tape, Traced, View, found, mapped, untraced, views

PLANS = 32
"""How many input shapes a stream keeps a plan for."""
HELD_BYTES = 64 << 20
"""What those plans may hold in all: masks, position tables and whatever else follows from shapes alone."""
TRACED_STEPS = 4096
"""Packing is quadratic at worst, so the rest of a longer graph runs kernel by kernel."""

_SIGHTINGS_TO_EVICT = 16
_SMALL = 4096
_SMALL_PRODUCT = 1 << 17
"""BLAS starts no threads for operands of up to so many elements, or for a product of so many multiplications."""
_FEW_CALLS = 32

Observer: TypeAlias = Callable[[Node, Callable[..., Any]], Callable[..., Any]]
_Key: TypeAlias = tuple[Any, ...]


@define(eq=False)
class Plan:
    """A trace, and its calls bound to the stream's arena."""

    inputs: list[tuple[int, View]]
    calls: list[Call]
    results: list[Any]
    """The outputs, or if steps remain, the slots that they read."""
    memory: MemoryPlan
    held_bytes: int
    is_heavy: bool
    """Whether the calls are worth the few microseconds that the limiter takes."""
    bound: tuple[list[tuple[int, Array]], list[Callable[[], Any]], list[int], list[Any]] | None = field(
        default=None
    )


class Replayer:
    """Its outputs share no memory with the arena. With `isolate`, they share none with anything."""

    def __init__(
        self, schedule: Schedule, limits: Limits, *, isolate: bool, trace: bool, observe: Observer | None = None
    ) -> None:
        self._schedule, self._limits, self._isolate, self._observe = schedule, limits, isolate, observe
        self._steps = schedule.steps
        if observe:
            self._steps = [step._replace(function=observe(step.op, step.function)) for step in self._steps]
        self._read = [position for position, _ in schedule.inputs]
        self._cut(min(len(self._steps), TRACED_STEPS) if trace else 0)
        self.arena = allocate(0)

    def _cut(self, end: int) -> None:
        """Trace only the steps before `end` from now on."""
        self._end, self._rest = end, self._steps[end:]
        read = {slot for step in self._rest for slot in step.inputs} | set(self._schedule.outputs)
        made = {slot for step in self._steps[:end] for slot in step.outputs}
        self._crossing = sorted(read & made) if self._rest else self._schedule.outputs
        self.plans = Recordings[Plan](PLANS, HELD_BYTES, sightings_to_evict=_SIGHTINGS_TO_EVICT)

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        try:
            key = tuple([(inputs[position].shape, inputs[position].dtype) for position in self._read])
        except AttributeError:  # a sequence, a map or an empty optional
            return self._finish(self._steps, self._schedule.load(inputs), inputs, cancel)
        if plan := self.plans.use(key):
            results = self._replay(plan, inputs, cancel)
        else:
            results = self._trace(key, inputs, cancel) if self._end and self.plans.is_due(key) else None
        if results is None:
            return self._finish(self._steps, self._schedule.load(inputs), inputs, cancel)
        if not self._rest:
            return results
        slots = self._schedule.load(inputs)
        for slot, value in zip(self._crossing, results, strict=True):
            slots[slot] = value
        return self._finish(self._rest, slots, inputs, cancel)

    def _finish(self, steps: Sequence[Any], slots: list[Any], inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        self._run_steps(steps, slots, cancel)
        outputs = [slots[slot] for slot in self._schedule.outputs]
        return _isolated(outputs, inputs) if self._isolate else outputs

    def _run_steps(self, steps: Sequence[Any], slots: list[Any], cancel: Cancel) -> None:
        limiter.hold(self._limits)
        try:
            run_steps(steps, slots, cancel)
        finally:
            limiter.release(self._limits)

    def _trace(self, key: _Key, inputs: Sequence[Any], cancel: Cancel) -> list[Any] | None:
        if any(dtype.hasobject for _, dtype in key):
            self._cut(0)
            return None
        tape = Tape()
        traced = {position: tape.adopt(np.array(inputs[position], order="C")) for position in self._read}
        steps = []
        for index, step in enumerate(self._steps[: self._end]):
            function: Any = partial(tape.run_kernel, index, self._schedule.steps[index].function, is_pure(step.op))
            steps.append(step._replace(function=self._observe(step.op, function) if self._observe else function))
        slots = self._schedule.load(traced)  # type: ignore[arg-type]
        try:
            self._run_steps(steps, slots, cancel)
        except KernelError as error:
            if not isinstance(error.__cause__, Diverged):
                raise
            self._cut(tape.step)
            return None
        results = [slots[slot] for slot in self._crossing]
        self.plans.keep(key, self._plan(traced, tape.calls, views(results)))
        return _copies(untraced(results))

    def _plan(self, traced: dict[int, Traced], calls: list[Call], results: list[Any]) -> Plan | None:
        operands = [[(call.arguments, call.keywords) for call in calls], results]
        touched, arrays = found(View, operands), found(np.ndarray, operands)
        buffers = {view.buffer for view in touched}
        inputs = [(position, x.view()) for position, x in traced.items() if x.buffer in buffers]
        copied = _bytes(found(View, [inputs, results]))
        if copied > max(16 * _SMALL, _bytes([*touched, *arrays]) / 8):
            return None  # copying into the arena and out of it would cost more than the plan saves
        weights = {id(_root(array)) for array in found(np.ndarray, self._schedule.initial)}
        held = {id(root): root.nbytes for root in map(_root, arrays) if id(root) not in weights}
        is_heavy = len(calls) > _FEW_CALLS or any(map(_is_heavy, calls))
        memory = plan_memory([view for _, view in inputs], calls, results)
        return Plan(inputs, calls, results, memory, sum(held.values()), is_heavy)

    def _bind(self, plan: Plan) -> Any:
        if plan.memory.size > self.arena.size:
            for other in self.plans.kept.values():
                other.bound = None
            self.arena = allocate(plan.memory.size)
        placed = partial(mapped, partial(plan.memory.place, self.arena), View)
        calls: list[Any] = [_bound(c.function, placed(c.arguments), placed(c.keywords)) for c in plan.calls]
        owners = [call.step for call in plan.calls]
        if self._observe:
            groups: list[list[Any]] = [[] for _ in range(self._end)]
            for owner, call in zip(owners, calls, strict=True):
                groups[owner].append(call)
            owners = list(range(self._end))
            calls = [self._observe(self._steps[at].op, partial(_call_all, groups[at])) for at in owners]
        plan.bound = placed(plan.inputs), calls, owners, placed(plan.results)
        return plan.bound

    @delays_fork
    def _replay(self, plan: Plan, inputs: Sequence[Any], cancel: Cancel) -> list[Any] | None:
        targets, calls, owners, results = plan.bound or self._bind(plan)
        for position, target in targets:
            target[...] = inputs[position]
        if plan.is_heavy:
            limiter.hold(self._limits)
        try:
            for call in calls:
                if cancel.requested:
                    raise InterruptedError
                if pending_forks:
                    yield_to_fork()
                call()
        except Diverged:
            self._cut(owners[calls.index(call)])
            return None
        except Exception as error:
            raise blamed(self._steps[owners[calls.index(call)]].op, error)  # noqa: B904  (it has its cause)
        finally:
            if plan.is_heavy:
                limiter.release(self._limits)
        return _copies(results)


def _bytes(operands: Sequence[Any]) -> int:
    return sum(math.prod(each.shape) * each.dtype.itemsize for each in operands)


def _is_heavy(call: Call) -> bool:
    if call.function is np.matmul:
        return bool(math.prod(call.keywords["out"].shape) * call.arguments[0].shape[-1] > _SMALL_PRODUCT)
    operands = [*found(View, call.arguments), *found(np.ndarray, call.arguments)]
    return not isinstance(call.function, np.ufunc) and any(math.prod(each.shape) > _SMALL for each in operands)


def _bound(function: Callable[..., Any], arguments: list[Any], keywords: dict[str, Any]) -> Callable[[], Any]:
    """On small arrays, a ufunc spends most of its time on keywords and on converting Python's numbers."""
    if not isinstance(function, np.ufunc):
        return partial(function, *arguments, **keywords)
    dtype = keywords["out"].dtype
    if dtype.char in "fd":
        arguments = [np.array(each, dtype) if type(each) in (int, float) else each for each in arguments]
    if len(keywords) > 1 or function in (np.maximum, np.minimum):  # these two insist on the keyword
        return partial(function, *arguments, **keywords)
    return partial(function, *arguments, keywords["out"])


def _call_all(calls: Sequence[Callable[[], Any]]) -> None:
    for call in calls:
        call()


def _root(array: Array) -> Array:
    return array.base if isinstance(array.base, np.ndarray) else array


def _isolated(outputs: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Copies all but the arrays that a kernel has just made. Constants are read-only, and so are copied."""
    taken = {id(array) for array in found(np.ndarray, list(inputs))}

    def isolate(x: Array) -> Array:
        is_new = x.flags.carray and x.flags.owndata and id(x) not in taken
        taken.add(id(x))
        return x if is_new else x.copy()

    return [mapped(isolate, np.ndarray, x) for x in outputs]


def _copies(values: Sequence[Any]) -> list[Any]:
    return [x.copy() if type(x) is np.ndarray else mapped(np.ndarray.copy, np.ndarray, x) for x in values]
