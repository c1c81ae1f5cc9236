"""The one owner of a model's lock, queues and counts. It runs nothing: its methods say what to do next."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from time import perf_counter
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from ..errors import ClosedError, Overloaded, RequestError
from . import policy
from .call import CANCELLED, DELIVERED, DONE, FAILED, HELD, QUEUED, RUNNING, Batch, Call
from .queue import Group, Queue, Request
from .wakers import Waker

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")


class Counts(NamedTuple):
    completed: int
    failed: int
    cancelled: int
    rejected: int
    in_flight: int
    queued: int


class Actions:
    """What is to be done once the lock is free."""

    wake: Sequence[Call] = ()
    interrupt: Sequence[Batch] = ()
    """Nobody waits for these any more."""
    unblocked: Sequence[Call] = ()
    """Parts to be queued."""
    start: Sequence[Batch] = ()
    """Batches to be handed to their pools."""
    dispatch: Sequence[Queue] = ()
    """Queues that may have calls to start."""
    is_drained = False
    """The model is closed, and its last call has ended."""


def _atomic(method: Callable[[Scheduler, *_Arguments], _Result]) -> Callable[[Scheduler, *_Arguments], _Result]:
    """A signal handler can raise between any two lines. Whoever takes the lock next repairs the state."""

    @wraps(method)
    def locked(self: Scheduler, *arguments: *_Arguments) -> _Result:
        with self._lock:
            if self._is_torn:
                self._rebuild()
            self._is_torn = True
            result = method(self, *arguments)
            self._is_torn = False
        return result

    return locked


class Scheduler:
    """A call is in flight from when its first batch starts, until it has ended and no batch carries it."""

    def __init__(self, max_in_flight: int | None, usual_in_flight: int, max_queued: int | None, slots: int) -> None:
        """Without `max_in_flight`, the queue that `max_queued` limits begins after `slots` calls."""
        self.refusal = ""
        """Why no call is accepted any more."""
        self._watches_memory = max_in_flight is None
        self._max_queued = math.inf if max_queued is None else max_queued
        self.max_in_flight, self._slots = max_in_flight or usual_in_flight, max_in_flight or slots
        self._lock = threading.Lock()
        self._queues: list[Queue] = []
        self._stalled: set[Queue] = set()
        self._accepted: set[Call] = set()
        self._in_flight: set[Call] = set()
        self._undelivered: set[Call] = set()
        """Their callers will mostly call again, so they count as demand."""
        self._completed = self._failed = self._cancelled = self._rejected = self._unswept = 0
        self._drops_queued = self._is_torn = False

    @_atomic
    def add_queues(self, queues: Iterable[Queue]) -> None:
        self._queues += queues

    def resize(self, usual_in_flight: int, slots: int) -> None:
        """For a model that has other stages from now on."""
        if self._watches_memory:
            self.max_in_flight, self._slots = usual_in_flight, slots

    @property
    def is_idle(self) -> bool:
        """It needs no lock: a wrong answer costs only speed."""
        return not (self._accepted or self._undelivered)

    @property
    def is_locked(self) -> bool:
        return self._lock.locked()

    # Accepting

    def submit(self, call: Call, first: Call | None, bounded: bool = False) -> bool:
        """Accept a call, and queue `first`: itself or its first part. True if that queue must now be dispatched.

        A `bounded` caller is never told Overloaded. This is the hot path, so it does without `_atomic`.
        """
        with self._lock:
            if self._is_torn:
                self._rebuild()
            if self.refusal and not (call.holder and self._accepted):
                raise ClosedError(self.refusal)
            if len(self._accepted) >= self._max_queued and not (bounded or call.holder):
                self._check_load()
            self._is_torn = True
            self._accepted.add(call)
            must_start = first is not None and first.queue.add(first)
            self._is_torn = False
        return must_start

    def _check_load(self) -> None:
        if len(self._accepted) >= max(self._slots, len(self._in_flight)) + self._max_queued:
            self._rejected += 1
            raise Overloaded(f"{len(self._accepted)} calls are under way, and max_queued is {self._max_queued}")

    @_atomic
    def enqueue(self, calls: Iterable[Call]) -> Actions:
        """For parts, and for calls that were accepted without their inputs."""
        actions = Actions()
        queues: dict[Queue, None] = {}
        batches: list[Batch] = []
        for call in calls:
            whole = call.whole or call
            if call.state > HELD or whole.state >= DONE:
                continue
            if self._drops_queued and whole not in self._in_flight:
                self._end([whole], ClosedError(self.refusal), actions)
            elif not whole.route.legs:
                actions.wake = self._complete([whole], [whole.staged[-1]])
            elif whole.skips_queues:
                call.queued_at = perf_counter()
                batches.append(self._start(call.queue, [call], call.rows))
            else:
                call.queue.add(call)
                queues[call.queue] = None
        actions.start, actions.dispatch = batches, list(queues)
        return self._noting_drain(actions)

    @_atomic
    def let_pass(self, call: Call, runs_on: Waker | None) -> Actions:
        """From now on, a nested call waits in no queue."""
        actions, waiting = Actions(), [piece for piece in _pieces_of(call) if piece.state == QUEUED]
        call.skips_queues, call.runs_on = True, runs_on
        actions.start = [self._start(piece.queue, [piece], piece.rows) for piece in waiting]
        actions.dispatch = [piece.queue for piece in waiting]  # which drops their entries
        return actions

    # Starting

    @_atomic
    def dispatch(self, queue: Queue, has_time: bool) -> Batch | Request | float | None:
        """A batch for the thread that asks, a request for workers, or the seconds for which to let a batch fill."""
        group = self._due(queue)
        if not isinstance(group, Group):
            return group
        demand = len(self._undelivered) + (len(self._accepted) if queue.workers else len(group))
        if queue.inline == "always" or (has_time and policy.is_cheap(queue, group, demand)):
            is_crowd = len(self._accepted) > 1
            batch = self._take(queue, group, queue.count, is_crowd and queue.can_merge and not queue.workers)
            batch.is_crowded = is_crowd and not batch.is_merged
            return batch
        return policy.request_for(queue, group)

    @_atomic
    def next_batch(self, queue: Queue, was_requested: bool) -> Batch | None:
        """For a worker."""
        if was_requested and queue.requested:
            queue.requested.pop()
        group = self._due(queue) if queue.workers < queue.most_workers else None
        if not isinstance(group, Group):
            queue.wastes_requests = queue.count > 0
            return None
        demand = len(self._accepted) + len(self._undelivered)
        policy.is_cheap(queue, group, demand)
        is_sparing = policy.spares_the_loop(queue, group, demand)
        merging = None if is_sparing else policy.merging_trial(queue, group, demand)
        is_merged = merging is not None and merging.is_on
        if queue.can_merge:
            queue.most_workers = 1 if is_merged or is_sparing else queue.streams
        batch = self._take(
            queue, group, demand if is_merged or is_sparing else policy.share_of(queue, demand), is_merged
        )
        batch.is_crowded = policy.is_crowd(queue, demand, group.costs, batch.rows) and not is_merged
        batch.thread, batch.has_worker, batch.merging, queue.workers = None, True, merging, queue.workers + 1
        if queue.count and not (queue.requested and queue.keeps_order) and (following := queue.first()):
            batch.request = policy.request_for(queue, following)
        return batch

    def _due(self, queue: Queue) -> Group | float | None:
        if (group := queue.first()) is None:
            return None
        if len(queue.batches) >= queue.most_batches or (queue.is_entrance and self._is_full(group[0])):
            self._stalled.add(queue)
            return None
        if (
            (queue.delay or queue.has_steps)
            and not self.refusal
            and (left := policy.seconds_to_fill(queue, group)) > 0
        ):
            return left
        return group

    def _is_full(self, oldest: Call) -> bool:
        if len(self._in_flight) >= (self._limit_for(oldest.queue) if oldest.queue.rivals else self.max_in_flight):
            return True
        return (
            self._watches_memory
            and oldest.whole is not None
            and any(map(policy.is_backed_up, oldest.route.queues[1:]))
        )

    def _limit_for(self, queue: Queue) -> int:
        """Places are kept for calls that are ahead at another entrance, or a busy worker would take them all.

        Not for those that nobody has started yet, which may take for ever.
        """
        started = (each for each in queue.rivals if each.requested or each.batches or each in self._stalled)
        return self.max_in_flight - sum(each.count for each in started if _rank(each) < _rank(queue))

    def _take(self, queue: Queue, group: Group, most_calls: int, is_merged: bool) -> Batch:
        limit = self._limit_for(queue) if queue.rivals else self.max_in_flight
        if queue.is_entrance and (room := limit - len(self._in_flight)) < most_calls:
            most_calls = room
        could_pack = group.costs.length and queue.count > (len(group) if queue.can_stack else 1) and most_calls > 1
        if queue.has_steps:
            batch = self._start(queue, *policy.take_steps(queue, most_calls))
        elif could_pack and queue.packing.is_on:
            batch = self._start(queue, *policy.take_packed(queue, group, most_calls))
            batch.is_packed = len(batch.calls) > 1 and not (queue.can_stack and _are_alike(batch.calls))
        else:
            most_rows = group.costs.most_rows if is_merged else group.costs.limit
            batch = self._start(queue, *queue.take(group, most_calls if queue.can_batch else 1, most_rows))
            if not queue.can_batch:
                batch.could_grow = bool(group) and min(most_calls, group.costs.limit) > 1
        if could_pack:
            batch.could_pack = True
        batch.is_merged = is_merged
        return batch

    def _start(self, queue: Queue, calls: list[Call], rows: int) -> Batch:
        batch = Batch(queue, calls, rows)
        for call in calls:
            call.state, call.batch = RUNNING, batch
        if calls[0].whole is None:
            self._in_flight.update(calls)
        elif queue.is_entrance:
            batch.unblocked = [part for call in calls for part in self._admit(call.whole or call)]
        queue.batches.add(batch)
        return batch

    def _admit(self, whole: Call) -> list[Call]:
        whole.state = RUNNING
        self._in_flight.add(whole)
        return whole.route.unblocked(whole, None)

    @_atomic
    def leave_worker(self, batch: Batch) -> None:
        """The batch goes on to another pool, so its first stage can take the next."""
        batch.queue.workers, batch.has_worker = batch.queue.workers - batch.has_worker, False

    # Ending

    @_atomic
    def finish(self, batch: Batch, outcome: list[list[Any]] | BaseException | None) -> Actions:
        """With each call's outputs, an error for them all, or None to run those that are left again, in halves."""
        actions, queue, calls = Actions(), batch.queue, batch.calls
        if batch not in queue.batches:
            return actions
        if type(outcome) is list:
            if batch.variant and not batch.is_packed:
                calls[0].costs.observe(batch.variant, batch.rows, batch.seconds, batch.is_crowded)
            if batch.variant and batch.is_crowded and calls[0].costs.length:
                positions = sum([call.rows * call.costs.length for call in calls])
                queue.packing.observe(positions, batch.seconds, batch.could_pack)
            if batch.merging:
                policy.observe_merging(queue, batch, len(self._accepted) + len(self._undelivered))
            if queue.has_steps:
                policy.expect_steps(queue, batch)
            if calls[0].whole is None:
                actions.wake = self._complete(calls, outcome)
            else:
                self._pass_on(queue, calls, outcome, actions)
        elif batch.cancel.requested:  # its callers have left, or the process is ending
            self._end([call.whole or call for call in calls], ClosedError(self.refusal), actions)
        elif isinstance(outcome, BaseException):
            self._end([call.whole or call for call in calls], outcome, actions)
        elif left := [call for call in calls if call.state == RUNNING]:
            halves = filter(None, (left[: len(left) // 2], left[len(left) // 2 :]))
            actions.start = [self._start(queue, half, sum(call.rows for call in half)) for half in halves]
            if batch.is_packed:
                queue.packing.observe(0, batch.seconds, had_choice=True)
                for half in actions.start:
                    half.is_packed = len(half.calls) > 1
        queue.batches.remove(batch)
        queue.workers -= batch.has_worker
        if actions.start or calls[0].whole:
            self._release([call.whole or call for call in calls])
        else:
            self._accepted.difference_update(calls)
            self._in_flight.difference_update(calls)
        batch.calls = batch.values = []  # a call keeps its last batch, which must not keep the others
        return self._noting_room(actions) if self._stalled or self.refusal else actions

    def _complete(self, calls: list[Call], results: Sequence[list[Any]]) -> list[Call]:
        """Returns those whose callers sleep."""
        sleeping, note = [], self._undelivered.add
        for call, outputs in zip(calls, results):  # noqa: B905  (it is the hot path)
            if call.state < DONE:
                note(call)
                call.outputs, call.state = outputs, DONE
                if call.waker:
                    sleeping.append(call)
        if calls[0].parts is not None:
            self._release(calls)
        return sleeping

    def _pass_on(self, queue: Queue, parts: list[Call], results: list[list[Any]], actions: Actions) -> None:
        unblocked: list[Call] = []
        through: list[Call] = []
        for part, outputs in zip(parts, results, strict=True):
            if part.state == RUNNING and (whole := part.whole):
                whole.route.pass_on(whole, queue, outputs)
                part.state, part.values = DONE, []
                if following := whole.route.unblocked(whole, queue):
                    unblocked += following
                elif whole.route.is_through(whole):
                    through.append(whole)
        actions.unblocked = unblocked
        actions.wake = self._complete(through, [whole.staged[-1] for whole in through]) if through else ()

    def deliver(self, call: Call) -> None:
        """Only now is a call complete, since its caller might have left. It needs no lock."""
        call.state, self._completed = DELIVERED, self._completed + (call.state == DONE)
        self._undelivered.discard(call)

    @_atomic
    def cancel(self, call: Call, error: BaseException | None = None) -> Actions:
        """Give a call up for a caller that has left, or fail it. Running work ends unseen."""
        actions = Actions()
        if call.state >= DONE and error is None:
            if call.state == DONE:
                call.state, self._cancelled = CANCELLED, self._cancelled + 1
            self._undelivered.discard(call)
        elif call in self._accepted:
            self._end([call], error, actions)
        return self._noting_room(actions)

    def _end(self, calls: list[Call], error: BaseException | None, actions: Actions) -> None:
        calls = [call for call in calls if call.state < DONE]
        for call in calls:
            if error is None:
                call.state, self._cancelled = CANCELLED, self._cancelled + 1
            else:
                self._undelivered.add(call)
                call.error, call.state, self._failed = error, FAILED, self._failed + 1
            for part in (call.parts or {}).values():
                part.state = max(part.state, CANCELLED)
        batches = {batch for call in calls for batch in _batches_of(call)}
        actions.interrupt = [batch for batch in batches if all(call.state >= DONE for call in batch.calls)]
        actions.wake = calls if error else ()
        self._release(calls)
        self._unswept += len(calls)
        if self._unswept > len(self._accepted):
            self._unswept = 0
            for queue in filter(lambda queue: queue.count, self._queues):
                queue.refill(list(queue.calls()))

    def _release(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if call.state >= DONE and not _batches_of(call):
                self._accepted.discard(call)
                self._in_flight.discard(call)
                if call.parts:
                    call.parts, call.staged = {}, []

    def refuse(self, refusal: str) -> None:
        """It needs no lock, so that a signal handler may call it. `close` must follow."""
        self.refusal = refusal

    @_atomic
    def close(self, drop_queued: bool) -> Actions:
        actions = Actions()
        self._drops_queued |= drop_queued
        if drop_queued:
            queued = list(self._accepted - self._in_flight)
            for call in queued:
                self._end([call], ClosedError("the compiled model was closed before the call started"), actions)
            actions.wake = queued
        self._stalled.update(self._queues)  # no batch waits to fill any more
        return self._noting_room(actions)

    def _noting_room(self, actions: Actions) -> Actions:
        actions.dispatch = [*actions.dispatch, *self._stalled]
        self._stalled.clear()
        return self._noting_drain(actions)

    def _noting_drain(self, actions: Actions) -> Actions:
        actions.is_drained = bool(self.refusal) and not self._accepted
        return actions

    # After an exception from a signal handler

    @_atomic
    def recover(self) -> Actions:
        """Take back the batches of this thread, and repeat whatever it may have been about to do."""
        actions = Actions()
        for queue in self._queues:
            queue.batches -= {batch for batch in queue.batches if batch.thread == threading.get_ident()}
            queue.requested = []  # requests that did reach a pool are merely extra
        self._rebuild()
        self._is_torn = True
        pieces = [piece for call in self._accepted for piece in _pieces_of(call)]
        orphans = [piece for piece in pieces if piece.state == RUNNING and not _batches_of(piece)]
        # A user's function may have run already, and must not run twice.
        lost = [
            piece.whole or piece for piece in orphans if piece.route.has_python and piece.queue.inline == "always"
        ]
        for call in lost:
            self._end([call], RequestError("the thread that ran the call was interrupted"), actions)
        actions.start = [self._start(each.queue, [each], each.rows) for each in orphans if each.state == RUNNING]
        actions.unblocked = [piece for piece in pieces if piece.state == HELD and piece.whole in self._in_flight]
        actions.wake = [call for call in self._undelivered.copy() if call.state >= DONE]
        live = (batch for queue in self._queues for batch in queue.batches)
        actions.interrupt = [batch for batch in live if all(call.state >= DONE for call in batch.calls)]
        self._stalled.update(self._queues)
        return self._noting_room(actions)

    def _rebuild(self) -> None:
        """Each call's state is the truth. Queues and counts follow from those."""
        for call in list(self._accepted):
            for part in (call.parts or {}).values() if call.state >= DONE else ():
                part.state = max(part.state, CANCELLED)
            if call.state < DONE and any(piece.state >= RUNNING for piece in _pieces_of(call)):
                self._in_flight.add(call)
                if call.parts is not None:
                    for queue in (None, *call.route.queues):
                        call.route.unblocked(call, queue)
                    if call.route.is_through(call):
                        self._complete([call], [call.staged[-1]])
        self._release(list(self._accepted | self._in_flight))
        waiting = [piece for call in self._accepted for piece in _pieces_of(call) if piece.state == QUEUED]
        for queue in self._queues:
            queue.refill([piece for piece in waiting if piece.queue is queue])
            queue.workers = sum(batch.has_worker for batch in queue.batches)
        self._is_torn = False

    def after_fork(self, refusal: str) -> None:
        """The threads that held the lock or ran the batches are gone."""
        self._lock, self.refusal, self._accepted, self._in_flight = threading.Lock(), refusal, set(), set()

    # Looking

    @_atomic
    def counts(self) -> Counts:
        load = len(self._in_flight), len(self._accepted) - len(self._in_flight)
        return Counts(self._completed, self._failed, self._cancelled, self._rejected, *load)

    @_atomic
    def waiting(self) -> list[tuple[Queue, int, int]]:
        """How many calls wait before which step of which leg."""
        found = [(queue, 0, sum(1 for _ in queue.calls())) for queue in self._queues]
        handed_over = (batch for queue in self._queues for batch in queue.batches if batch.is_waiting)
        return found + [(b.queue, b.step, sum(call.state < DONE for call in b.calls)) for b in handed_over]

    @_atomic
    def running(self) -> list[Batch]:
        return [batch for queue in self._queues for batch in queue.batches]


def _rank(queue: Queue) -> tuple[float, float]:
    return (-group[0].priority, group[0].queued_at) if (group := queue.first()) else (math.inf, math.inf)


def _pieces_of(call: Call) -> Iterable[Call]:
    """What waits in queues and runs in batches on this call's behalf."""
    return [call] if call.parts is None else list(call.parts.values())


def _batches_of(call: Call) -> list[Batch]:
    return [batch for piece in _pieces_of(call) if (batch := piece.batch) and batch in batch.queue.batches]


def _are_alike(calls: list[Call]) -> bool:
    return all(call.key == calls[0].key for call in calls)
