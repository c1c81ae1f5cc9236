"""Carrying a flight through a chain of stages, from one pool's worker straight to the next."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import Context
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

import anyio

from ..compiling.sharing import Calls
from ..compiling.variant import RunsAlone
from ..device import Cancel
from ..errors import DeviceError, RequestError
from ..graph.arrays import size_of
from ..planning.plan import Leg
from .boarding import Boarding
from .call import Call
from .flight import Flight, Step, lay_out
from .nesting import HELD
from .station import Station

if TYPE_CHECKING:
    from .pipeline import Pipeline

Todo: TypeAlias = list[Any]
"""Lanes that may have calls to start. Passing it around keeps a long pipeline from becoming a deep stack."""

_WEIGH_EVERY = 64


class Lane(Boarding):
    def __init__(self, pipeline: Pipeline, leg: Leg, stations: Sequence[Station], *, is_door: bool) -> None:
        super().__init__(pipeline, leg, stations, is_door=is_door)
        self.side_doors: Sequence[Lane] = ()
        self._steps, self._leaving = lay_out(stations, leg.reads, leg.writes)
        # An immediate stage may find itself on any of the model's workers.
        holding = pipeline.stations if self.always_here else stations
        self._held = frozenset([pipeline, *(s.workers.pool for s in holding if s.workers.inline != "always")])

    def serve(self) -> None:
        """What a ticket tells a worker to do."""
        with self.pipeline.lock:
            flight = self.board_worker()
        if flight is not None:
            self.carry(flight)

    def carry(self, flight: Flight) -> None:
        todo: Todo = []
        flight.handed_over = False
        self.fly(flight, todo)
        self.pipeline.drive(todo)

    def fly(self, flight: Flight, todo: Todo) -> None:
        """Run steps until the flight lands or passes to another pool."""
        steps, entries = self._steps, flight.entries
        step, results = steps[flight.step], None
        if self.side_doors and not flight.step:
            self.pipeline.drive([*self.side_doors])
        try:
            if not flight.step:
                flight.values = entries[0][1] if len(entries) == 1 else self.batcher.join(entries)
            is_trial = len(entries) > 1 and (self.sharing.is_due or self.sharing.refusal)
            while not flight.cancel.requested:
                if (is_trial and self._is_borrowed(flight)) or not self._run(step, flight):
                    flight.stays = False
                    return self._hand_over(flight, step, todo)
                if flight.step == len(steps):
                    outputs = [flight.values[position] for position in self._leaving]
                    results = [outputs] if len(entries) == 1 else self.batcher.part(outputs, entries, flight.rows)
                    calls = [entry[1] for entry in entries] if is_trial else ()
                    if is_trial and not self.sharing.passes(
                        self._run_apart, calls, results, self.batcher.own_inputs
                    ):
                        raise RunsAlone
                    break
                step = steps[flight.step]
                workers = step.station.workers
                if not (flight.stays or workers.pool is flight.pool or workers.inline == "always"):
                    return self._hand_over(flight, step, todo)
        except BaseException as error:
            self._fail(flight, step.station, error, todo)
            if isinstance(error, KeyboardInterrupt) and flight.pool is None:
                self.pipeline.drive([*todo, self], here=False)
                raise
        else:
            self.pipeline.land(self, flight, results, todo)
        return None

    def _is_borrowed(self, flight: Flight) -> bool:
        return flight.stays and not flight.entries[0][0].aside

    def _run_apart(self, calls: Calls) -> Calls:
        entries: Any = [(None, list(values), self.batcher.classify(list(values))[2], 0.0) for values in calls]
        values = list(calls[0]) if len(calls) == 1 else self.batcher.join(entries)
        for step in self._steps:
            station = step.station
            variant = station.lone if len(calls) == 1 else station.lifted or station.crowd or station.lone
            values += variant.call([values[position] for position in step.reads], Cancel(len(calls)))
        outputs = [values[position] for position in self._leaving]
        return [outputs] if len(calls) == 1 else self.batcher.part(outputs, entries, sum(e[2] for e in entries))

    def _run(self, step: Step, flight: Flight) -> bool:
        station = step.station
        if len(flight.entries) > 1 and station.lifted:
            build = station.lifted
        elif flight.crowded and station.crowd:
            build = station.crowd
        else:
            build = station.lone
            if flight.crowded and not flight.stays:  # cheap work gains nothing from a build of its own
                station.order("crowd")
                flight.crowded = False  # so that its time is not taken for the crowd's
        values = flight.values
        inputs = [values[position] for position in step.reads]
        start = perf_counter()
        if self.runs_user_code:
            outputs = self._context_of(flight.entries[0][0]).run(build.call, inputs, flight.cancel)
        else:
            try:
                outputs = build.run(inputs, flight.cancel)
            except Exception as error:
                if self._is_borrowed(flight):
                    return False
                outputs = build.run_carefully(inputs, flight.cancel, error)
        self._finish_step(step, flight, inputs, outputs, start)
        return True

    def _finish_step(self, step: Step, flight: Flight, inputs: list[Any], outputs: Any, start: float) -> None:
        end, values, meter = perf_counter(), flight.values, step.station.meter
        values += outputs
        if len(values) != step.writes.stop:
            raise ValueError(f"it returned {len(outputs)} outputs, not {step.writes.stop - step.writes.start}")
        for position in step.drops:
            values[position] = None
        if not len(meter.log) % _WEIGH_EVERY:
            meter.weigh(len(flight.entries), size_of(inputs), size_of(outputs))
        meter.log.append((flight.ready, start, end))
        for observer in self.pipeline.observers:
            observer(step.station, flight, start, end)
        flight.ready = [end] * len(flight.entries)
        flight.seconds += end - start
        flight.step += 1

    def _context_of(self, call: Call) -> Context:
        context = call.context.copy()
        context.run(HELD.set, context.get(HELD, frozenset()) | self._held)
        return context

    def _hand_over(self, flight: Flight, step: Step, todo: Todo) -> None:
        if flight.ticketed:
            with self.pipeline.lock:
                flight.ticketed = False
                self.serving -= 1
            todo.append(self)
        flight.pool, flight.handed_over = step.station.workers.pool, True
        flight.pool.submit(partial(self.carry, flight))

    def _fail(self, flight: Flight, station: Station, error: BaseException, todo: Todo) -> None:
        """A batch is run again in halves, until each error has one owner."""
        entries = flight.entries
        if len(entries) == 1 or isinstance(error, DeviceError):  # a lost device is no caller's fault
            self.pipeline.land(self, flight, station.error("failed", error), todo)
            return
        with self.pipeline.lock:
            entries = [entry for entry in entries if not entry[0].done]
            parts = filter(None, (entries[: len(entries) // 2], entries[len(entries) // 2 :]))
            halves = [self.launch(part, sum(entry[2] for entry in part), flight.costs) for part in parts]
        self.pipeline.land(self, flight, None, todo)
        for half in halves:
            half.pool = self.pool
            self.pool.submit(partial(self.carry, half))


class LoopLane(Lane):
    """An `async def` stage. Each call is a task on its caller's loop, and occupies no worker."""

    is_async = True

    def __init__(self, pipeline: Pipeline, leg: Leg, stations: Sequence[Station], *, is_door: bool) -> None:
        super().__init__(pipeline, Leg(leg.stages, leg.reads, leg.writes), stations, is_door=is_door)
        self.always_here, self._most_flights = True, float("inf")
        self._held = frozenset([pipeline])

    def fly(self, flight: Flight, todo: Todo) -> None:
        call, flight.values = flight.entries[0][:2]
        todo += self.side_doors
        # The loop may never run again, so a cancelled call must not need it to give its slot back.
        flight.cancel.interrupt = partial(self._land, flight, None)
        if flight.cancel.requested:
            self._land(flight, None)
        elif call.home is None or not call.home.is_open():
            self._land(flight, RequestError("the model has an async stage, but the call's event loop has ended"))
        else:
            call.home.post(partial(self._spawn, flight, call))

    def _spawn(self, flight: Flight, call: Call) -> None:
        if call.done or (home := call.home) is None:
            return
        ended = anyio.Event()

        def end() -> None:
            ended.set()
            if flight in self.flights:
                self._land(flight, self.stations[0].error("failed", InterruptedError("its task was cancelled")))

        def interrupt() -> None:
            home.post(cancel_task)
            self._land(flight, None)

        call.errands += (ended,)
        cancel_task = home.spawn(partial(self._await, flight), self._context_of(call), end)
        flight.cancel.interrupt = interrupt
        if flight.cancel.requested:
            cancel_task()

    async def _await(self, flight: Flight) -> None:
        step, start = self._steps[0], perf_counter()
        inputs = [flight.values[position] for position in step.reads]
        try:
            self._finish_step(step, flight, inputs, await step.station.lone.call(inputs, flight.cancel), start)
        except (anyio.get_cancelled_exc_class(), GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:
            self._land(flight, step.station.error("failed", error))
        else:
            self._land(flight, [[flight.values[position] for position in self._leaving]])

    def _land(self, flight: Flight, outcome: Any) -> None:
        todo: Todo = []
        flight.cancel.interrupt = None
        self.pipeline.land(self, flight, outcome, todo)
        self.pipeline.drive(todo)
