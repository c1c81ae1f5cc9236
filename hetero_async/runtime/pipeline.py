"""The one core under every way of calling: it accepts calls, keeps their count, and ends each exactly once.

A call is outstanding from when it is accepted, and flying from when it boards at the door. It is released when
it is done and no flight carries it. One lock covers all of this; no stage or callback runs under it.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from numbers import Real
from time import perf_counter
from typing import Any, TypeAlias

from ..compiling.findings import Findings
from ..config import Options
from ..device import Cancel
from ..errors import ClosedError, HeteroError, InputError, Overloaded
from ..planning.plan import Plan
from ..threads import start_thread
from .boarding import Boarding
from .call import Call
from .flight import Flight
from .lane import Lane, Todo
from .mailbox import Action, running_mailbox
from .nesting import HELD, could_deadlock
from .recovery import recover
from .route import Route
from .station import Station, streams_of
from .waiting import Entry

Observer: TypeAlias = Callable[[Station, Flight, float, float], object]
"""Called on the thread that ran a stage, with the run's start and end."""

_BORROWED_SECONDS = 1e-3  # how long cheap stages may keep a thread that has other duties
_CALLS_PER_BATCHING_STREAM = 32


class Pipeline:
    def __init__(self, plan: Plan, stations: Sequence[Station], options: Options, findings: Findings) -> None:
        self.options = options
        self.findings = findings
        self.stations = stations
        self.lock = threading.Lock()
        self.observers: tuple[Observer, ...] = ()
        self.outstanding = self.flying = 0
        self.completed = self.failed = self.cancelled = self.rejected = 0
        self._undelivered = 0
        self.stalled: set[Boarding] = set()
        """Lanes that found no room, to be driven again when there is some."""
        self.held_back: set[Call] = set()
        """Accepted, but not yet queued."""
        self.refusal = ""
        """Why no call is accepted any more."""
        self.drops_queued = False
        self.on_idle: Action | None = None
        self._left_behind = 0

        self.slots = max(1, streams_of(stations) + (len(stations) > 1))
        """How many calls keep every stage busy, batching aside."""
        self.route = Route(self, plan.legs, [port.name for port in plan.inputs], plan.sources)
        self.lanes = list(self.route.lanes)
        self.batches = any(leg.batching for leg in plan.legs)
        per_slot = max(options.max_batch_size or 0, _CALLS_PER_BATCHING_STREAM * (8 if len(self.lanes) == 1 else 1))
        roomy = self.batches or self.route.needs_loop
        self.max_in_flight = options.max_in_flight or self.slots * (per_slot if roomy else 2)
        self._max_queued = math.inf if options.max_queued is None else options.max_queued

    @property
    def demand(self) -> int:
        """How many callers there are. Those about to be given their outputs will mostly call again."""
        return self.outstanding + self._undelivered

    def check_open(self) -> None:
        if self.refusal:
            raise ClosedError(self.refusal)

    def new_call(self, route: Route, priority: float) -> Call:
        if type(priority) is not int and not (isinstance(priority, Real) and math.isfinite(priority)):
            raise InputError(f"priority must be a number, not {priority!r}")
        call = Call(route, priority)
        if route.runs_user_code:
            call.context, call.home = copy_context(), running_mailbox()
        if (held := HELD.get()) and could_deadlock(held, self):
            call.aside = True
        return call

    def submit(self, call: Call, inputs: list[Any] | None, *, bounded: bool = False) -> None:
        """Accept a call, and queue it unless its inputs come later. Whoever queues a call must then `start` it.

        A `bounded` caller is never told Overloaded.
        """
        route = call.route
        try:
            with self.lock:
                if self.refusal and not (call.aside and self.outstanding and not self.drops_queued):
                    raise ClosedError(self.refusal)
                if self.outstanding >= self._max_queued and not (bounded or call.aside):
                    self._check_load()
                self.outstanding += 1
                if inputs is not None and route.door is not None and not call.aside:
                    route.door.offer(call, inputs if route.is_direct else route.enter(call, inputs))
                    return
                self.held_back.add(call)
            if inputs is not None:
                self.queue(call, inputs)
        except KeyboardInterrupt:
            recover(self, call)
            raise

    def _check_load(self) -> None:
        if self.outstanding >= max(self.options.max_in_flight or self.slots, self.flying) + self._max_queued:
            self.rejected += 1
            raise Overloaded(f"{self.outstanding} calls are under way, and max_queued is {self._max_queued}")

    def queue(self, call: Call, inputs: list[Any]) -> None:
        route = call.route
        if self.drops_queued:
            self.end(call, ClosedError(self.refusal))
        with self.lock:
            if call.done:
                return
            self.held_back.discard(call)
            values = inputs if route.is_direct else route.enter(call, inputs)
            if route.door is None:
                self._complete(call, values)
            elif call.aside:
                self._send(call, route.door, values)
                self.admit([(call, values, 1, 0.0)])
            else:
                route.door.offer(call, values)
        self._announce([call] if call.done else [])

    def start(self, call: Call, *, here: bool = True) -> None:
        if call.route.door is not None and not (call.admitted or call.is_expected):
            try:
                self.drive([call.route.door], here=here, until=call)
            except KeyboardInterrupt:
                recover(self, call)
                raise

    def drive(self, todo: Todo, *, here: bool = True, until: Call | None = None) -> None:
        """See that every lane's waiting calls will start: on this thread while that is cheaper, else on workers."""
        deadline = perf_counter() + _BORROWED_SECONDS
        while todo:
            lane = todo.pop()
            with self.lock:
                flight = lane.board_here(has_time=here)
                tickets = 0 if flight else lane.summon()
            for _ in range(tickets):
                lane.pool.submit(lane.serve)
            if flight:
                later: Todo = []
                lane.fly(flight, later)
                if until and until.route.door in later:
                    until = None  # it was stalled, so its callers are asleep
                # Otherwise the others at the door have callers of their own, who are about to start them.
                is_left = until and lane is until.route.door and (until.admitted or until.done)
                if lane.waiting.count and not is_left:
                    todo.append(lane)
                todo += later
                here = here and perf_counter() < deadline

    def admit(self, entries: list[Entry]) -> None:
        self.flying += len(entries)
        for entry in entries:
            entry[0].admitted = True
        route = entries[0][0].route
        for stop in route.side_doors:
            for call, *_ in entries:
                self._send(call, route.lanes[stop], route.leave(call, stop))

    def _send(self, call: Call, lane: Lane, values: list[Any]) -> None:
        if call.aside:
            _, costs, rows = lane.batcher.classify(values)
            flight = lane.launch([(call, values, rows, perf_counter())], rows, costs)
            flight.stays = True
            start_thread(partial(lane.carry, flight), "nested call")
        else:
            lane.offer(call, values)

    def land(self, lane: Lane, flight: Flight, outcome: list[list[Any]] | HeteroError | None, todo: Todo) -> None:
        """Take each call's outputs, the error of a lone call, or nothing if the flight was given up."""
        ended: list[Call] = []
        cancels: list[Cancel] = []
        with self.lock:
            if flight not in lane.flights:
                return  # a task on a loop that ended as its caller left
            lane.remove(flight)
            if flight.ticketed:
                lane.serving -= 1
                if lane.waiting.count:
                    todo.append(lane)
            results = outcome if isinstance(outcome, list) else None
            if results:
                idle = flight.idle_seconds
                flight.costs.observe(flight.rows, flight.seconds, under_load=flight.crowded, idle_seconds=idle)
            for index, entry in enumerate(flight.entries):
                call = entry[0]
                call.flights = () if len(call.flights) == 1 else tuple(f for f in call.flights if f is not flight)
                if call.done:
                    self._release(call)
                elif results:
                    if call.route.is_direct:
                        self._complete(call, results[index])
                    else:
                        self._pass_on(call, lane, results[index], todo)
                    ended.append(call)
                elif isinstance(outcome, HeteroError):
                    cancels += self._stop(call, outcome)
                    ended.append(call)
            if self.stalled:
                todo += self._unstall()
        self._announce(ended, cancels)

    def _pass_on(self, call: Call, lane: Lane, outputs: list[Any], todo: Todo) -> None:
        route = call.route
        for stop in route.advance(call, lane, outputs):
            if stop == len(route.lanes):
                self._complete(call, route.leave(call, stop))
            else:
                self._send(call, route.lanes[stop], route.leave(call, stop))
                if route.lanes[stop] not in todo:
                    todo.append(route.lanes[stop])

    def _complete(self, call: Call, outputs: list[Any]) -> None:
        call.outputs, call.done = outputs, True
        self._undelivered += 1
        self.outstanding -= 1
        self.flying -= call.admitted

    def deliver(self, call: Call) -> list[Any]:
        """The outputs of a call that is done, or its error. Only now is it complete: its caller might have left."""
        if call.error is not None:
            try:
                raise call.error
            finally:
                call.error = None  # else the traceback would hold the call, and the call the traceback
        self.completed += 1
        self._undelivered -= 1
        return call.outputs

    def end(self, call: Call, error: HeteroError | None = None) -> None:
        """Fail a call, or with no error give it up for a caller that has left. Running work ends unseen."""
        with self.lock:
            if call.done:
                if error is None and hasattr(call, "outputs"):
                    del call.outputs
                    self._undelivered -= 1
                    self.cancelled += 1
                return
            cancels = self._stop(call, error)
            todo = self._unstall()
        self._announce([call], cancels)
        self.drive(todo, here=False)

    def _stop(self, call: Call, error: HeteroError | None) -> list[Cancel]:
        call.error, call.done, call.staged = error, True, []
        self.held_back.discard(call)
        self.failed += error is not None
        self.cancelled += error is None
        for flight in call.flights:
            flight.waiters -= 1
        self._release(call)
        self._left_behind += 1
        if self._left_behind > self.outstanding:
            self._left_behind = 0
            for lane in self.lanes:
                if lane.waiting.count:
                    lane.waiting.sweep()
        return [flight.cancel for flight in call.flights if not flight.waiters]

    def _release(self, call: Call) -> None:
        if not call.flights:
            self.outstanding -= 1
            self.flying -= call.admitted

    def _unstall(self) -> Todo:
        lanes = list(self.stalled)
        self.stalled.clear()
        return lanes

    def _announce(self, calls: list[Call], cancels: Sequence[Cancel] = ()) -> None:
        """Wake those of the callers that are done and asleep, and each loop only once."""
        for cancel in cancels:
            cancel.request()
        mailboxes = set()
        for call in calls:
            if call.done and (wake := call.wake):
                call.mailbox.letters.append(wake)
                mailboxes.add(call.mailbox)
        if self.on_idle and not self.outstanding:
            self.on_idle()
        for mailbox in mailboxes:
            mailbox.ring()

    def safely(self, action: Action) -> None:
        """For the garbage collector, which may have interrupted this very thread while it held the lock."""
        if self.lock.locked():
            start_thread(action, "clean-up")
        else:
            action()
