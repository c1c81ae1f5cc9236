"""Calling a model: from callers who wait for each answer, or at a rate that waits for none."""

import itertools
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from numbers import Integral, Real
from time import perf_counter
from typing import Any, Self, TypeAlias

import anyio
import anyio.abc
import anyio.to_thread
from attrs import Attribute, evolve, field, frozen

from ..api.awaiting import in_thread
from ..api.compiled import CompiledModel
from ..errors import ConfigError, Overloaded
from .samples import Samples

Progress: TypeAlias = Callable[[float, int], object]
"""Given the share of the work that is done, and how many calls the current measurement has counted."""

_Infer: TypeAlias = Callable[[Any], Awaitable[object]]

_DEFAULT_SECONDS = 3.0
_TICK = 0.01
_PROGRESS_EVERY = 0.2
_TIMER_SLACK = 0.002
_RETRY_SECONDS = 0.001
_LEAST_GRACE = 1.0


def _positive(kind: type, description: str, *, or_zero: bool = False) -> Any:
    def validate(load: object, option: "Attribute[Any]", value: Any) -> None:
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if not (value is option.default or (is_number and (0 < value < math.inf or (or_zero and value == 0)))):
            raise ConfigError(f"{option.name} must be {description}, not {value!r}")

    return validate


@frozen(kw_only=True)
class Load:
    callers: int | None = field(default=None, validator=_positive(Integral, "a positive integer"))
    rate: float | None = field(default=None, validator=_positive(Real, "a positive number of calls per second"))
    duration: float | None = field(default=None, validator=_positive(Real, "a positive number of seconds"))
    iterations: int | None = field(default=None, validator=_positive(Integral, "a positive integer"))
    warmup: float = field(default=0.0, validator=_positive(Real, "0 or more seconds", or_zero=True))
    blocking: bool = False
    """One thread calls `infer_sync`."""
    arrivals: Sequence[float] | None = None
    """With a rate: when each call is due, in seconds from the start. By default they are evenly spread."""


class Traffic:
    """One stretch of load. It lasts until both its duration and its iterations are reached."""

    def __init__(self, new_line: Callable[[], Callable[[Any], Any]], samples: Sequence[Any], load: Load) -> None:
        """`new_line` gives the function that one caller calls. It is awaited, unless the load is blocking."""
        self.latencies, self.lags = Samples(), Samples()
        self.rejected = 0
        self.seconds = self.loop_seconds = 0.0
        self.callers = int(load.callers or 1)
        self._new_line, self._load = new_line, load
        self._next_inputs = itertools.cycle(samples).__next__
        self._duration = load.duration or (0.0 if load.iterations else _DEFAULT_SECONDS)
        self._iterations = load.iterations or 1
        self._sent = 0
        self._start = self._end = 0.0

    @classmethod
    def on(cls, compiled: CompiledModel, samples: Sequence[Any], load: Load) -> Self:
        """Each caller of a model with state has a request of its own."""

        def new_line() -> Callable[[Any], Any]:
            model = compiled.create_infer_request() if load.blocking or compiled.parts.plan.states else compiled
            return model.infer_sync if load.blocking else model.infer

        return cls(new_line, samples, evolve(load, callers=load.callers or _enough_callers(compiled, load)))

    @property
    def unserved(self) -> int:
        """Arrivals of a finished stretch that got neither an answer nor a refusal."""
        return self._arrivals(self._load.rate) - self.latencies.count - self.rejected if self._load.rate else 0

    def _arrivals(self, rate: float) -> int:
        return len(self._load.arrivals or ()) or max(self._iterations, math.ceil(self._duration * rate))

    async def run(self, progress: Progress | None = None) -> None:
        """If it is cancelled, the figures cover the time until then."""
        self._start, busy_before = perf_counter(), time.thread_time()
        self._end = self._start + self._duration
        failure: BaseException
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._watch, progress)
                await self._send()
                tasks.cancel_scope.cancel()
            return
        except ExceptionGroup as errors:
            failure = errors
        finally:
            self.seconds, self.loop_seconds = perf_counter() - self._start, time.thread_time() - busy_before
        while isinstance(failure, ExceptionGroup):  # every caller meets the same error
            failure = failure.exceptions[0]
        raise failure

    async def _watch(self, progress: Progress | None) -> None:
        reported = self._start
        while True:
            due = perf_counter() + _TICK
            await anyio.sleep(_TICK)
            self.lags.add(max(0.0, (now := perf_counter()) - due))
            if progress and now - reported >= _PROGRESS_EVERY:
                reported, timed = now, (now - self._start) / self._duration if self._duration else 1.0
                progress(min(1.0, timed, self._sent / self._iterations), self.latencies.count)

    async def _send(self) -> None:
        async with anyio.create_task_group() as callers:
            if self._load.rate:
                await self._arrive(self._load.rate, callers)
            elif self._load.blocking:
                await self._call_from_thread()
            else:
                for _ in range(self.callers):
                    callers.start_soon(self._call_repeatedly)

    def _may_send(self, now: float) -> bool:
        if now >= self._end and self._sent >= self._iterations:
            return False
        self._sent += 1
        return True

    async def _call_repeatedly(self) -> None:
        infer, next_inputs, may_send, note = self._new_line(), self._next_inputs, self._may_send, self.latencies.add
        while may_send(start := perf_counter()):
            try:
                await infer(next_inputs())
            except Overloaded:
                self.rejected += 1
                self._sent -= 1
                await anyio.sleep(_RETRY_SECONDS)
            else:
                note(perf_counter() - start)

    async def _call_from_thread(self) -> None:
        infer, wanted = self._new_line(), True

        def call_repeatedly() -> None:
            while wanted and self._may_send(start := perf_counter()):
                infer(self._next_inputs())
                self.latencies.add(perf_counter() - start)

        try:
            await in_thread(call_repeatedly)
        finally:
            wanted = False

    async def _arrive(self, rate: float, callers: anyio.abc.TaskGroup) -> None:
        """Latency runs from when a call was due, so it includes any wait for a free caller."""
        idle: list[_Infer] = []
        room = anyio.Semaphore(self.callers, fast_acquire=True)

        async def call(due: float) -> None:
            infer = idle.pop() if idle else self._new_line()
            try:
                await infer(self._next_inputs())
            except Overloaded:
                self.rejected += 1
            else:
                self.latencies.add(perf_counter() - due)
                if self._load.iterations is None and perf_counter() > given_up:
                    callers.cancel_scope.cancel()
            idle.append(infer)
            room.release()

        arrivals = self._arrivals(rate)
        given_up = self._end + max(self._duration, _LEAST_GRACE)  # else a backlog could take hours to clear
        while self._sent < arrivals:
            offset = self._load.arrivals[self._sent] if self._load.arrivals else self._sent / rate
            await _sleep_until(due := self._start + offset)
            await room.acquire()
            self._sent += 1
            callers.start_soon(call, due)
        await _sleep_until(self._end)


def _enough_callers(compiled: CompiledModel, load: Load) -> int:
    """At a fixed rate: one more than the model admits and queues, so that its own limits are the ones met."""
    if load.rate:
        return compiled.parts.dispatcher.scheduler.max_in_flight + (compiled.options.max_queued or 0) + 1
    return 1 if load.blocking else compiled.optimal_number_of_infer_requests


async def _sleep_until(moment: float) -> None:
    """A loop's timers are up to a millisecond late, which would count as latency. A thread's are not."""
    if (rough := moment - _TIMER_SLACK - perf_counter()) > 0:
        await anyio.sleep(rough)
    if moment > perf_counter():
        await anyio.to_thread.run_sync(lambda: time.sleep(max(0.0, moment - perf_counter())))
