"""What to start next: which calls, how many, and on which thread. The scheduler asks while it holds its lock."""

import math
from bisect import insort
from time import perf_counter

from ..graph.arrays import size_of
from .call import Batch, Call
from .costs import Costs
from .queue import Group, Queue, Request
from .trials import Trial

_PARKED_BYTES = 4 << 20
_AMPLE = 24  # calls for each stream
_SHORT_RUN, _TRIAL_RUNS = 2e-3, 48
_PATIENCE = 0.25  # of a run's time
_PIECES_BESIDE_STEPS, _PIECES_ALONE = 32, 256  # positions
_SUSTAINED, _LONG_RUN = 8, 20e-3
"""Long runs that overlap by chance may each use every core. After so many batches in a row, the load is real."""


def seconds_to_fill(queue: Queue, group: Group) -> float:
    """How much longer to wait for more calls. Not positive if the batch is due."""
    if queue.has_steps and queue.count < queue.expected and not queue.delay:
        return queue.expected_by - perf_counter()
    if queue.has_steps or (group.costs.length and queue.packing.is_on):
        is_filling = queue.count * group[0].rows < queue.packing.most_rows
    else:
        is_filling = len(group) * group[0].rows < group.costs.limit
    return group[0].queued_at + queue.delay - perf_counter() if is_filling and queue.delay else 0.0


def expect_steps(queue: Queue, batch: Batch) -> None:
    """If the first caller back started a run, the streams would split in two, and read the weights twice."""
    queue.expected, queue.expected_by = queue.count + len(batch.calls), perf_counter() + _PATIENCE * batch.seconds


def take_steps(queue: Queue, most_calls: int) -> tuple[list[Call], int]:
    """Every step of one position that waits. Longer calls delay those, so few of them come along."""
    groups, calls, rows = queue.groups(), list[Call](), 0
    room = _PIECES_BESIDE_STEPS if any(group[0].rows == 1 for group in groups) else _PIECES_ALONE
    has_piece = False
    for group in groups:
        is_piece, left = group[0].rows > 1, min(most_calls, group.costs.limit) - len(calls)
        if left > 0 and not (is_piece and has_piece):
            taken, taken_rows = queue.take(group, left, room if is_piece else left)
            calls, rows, has_piece = calls + taken, rows + taken_rows, has_piece or (is_piece and bool(taken))
    return calls, rows


def is_cheap(queue: Queue, group: Group, calls: int) -> bool:
    """Whether to run so many calls in place."""
    costs = group.costs
    is_quick = queue.inline == "cheap" and costs.is_cheap(calls, group[0].rows, queue.can_merge)
    if is_quick and costs.length and queue.count > len(group):  # other shapes wait, and would not be stacked
        is_quick = costs.are_cheap_apart(queue.count, group[0].rows)
    costs.runs_inline = is_quick and queue.is_steady()
    return costs.runs_inline


def spares_the_loop(queue: Queue, group: Group, demand: int) -> bool:
    """A busy loop sets the pace. While one worker keeps up, more would only take its core and the GIL."""
    waker = (group[0].whole or group[0]).waker
    if not (waker and waker.is_busy and queue.can_merge and demand > 1) or queue.count > len(group):
        return False
    return group.costs.seconds(demand * group[0].rows, True) < 3 * _SHORT_RUN


def merging_trial(queue: Queue, group: Group, demand: int) -> Trial | None:
    """Short runs spend much of their time waiting for the GIL. One at a time, on every core, may be quicker."""
    if not queue.can_merge or demand < 2 or queue.count > len(group):
        return None
    if group.costs.seconds(demand * group[0].rows, True) > _SHORT_RUN:
        return None
    level = (demand + demand // 2).bit_length()  # so that a power of two, give or take a few, is one level
    return queue.merging.get(level) or queue.merging.setdefault(level, Trial(_TRIAL_RUNS, is_on=False, margin=1.03))


def observe_merging(queue: Queue, batch: Batch, demand: int) -> None:
    """The cost is the time that calls spend with us: the number that are here, times the time that passes."""
    before, queue.finished_at = queue.finished_at, perf_counter()
    if batch.merging and batch.variant and batch.seconds < 4 * _SHORT_RUN:  # else it was checked, or disturbed
        batch.merging.observe(demand * min(queue.finished_at - before, 4 * batch.seconds), len(batch.calls))


def share_of(queue: Queue, demand: int) -> int:
    """How many calls one worker may take. One batch of everything would leave the other streams idle.

    With calls enough, one more share is kept waiting, so that a worker goes on while the loop wakes its callers.
    """
    if queue.delay or queue.has_steps:
        return queue.count
    return -(-demand // (queue.streams + (demand > _AMPLE * queue.streams)))


def take_packed(queue: Queue, group: Group, most_calls: int) -> tuple[list[Call], int]:
    """Calls of one priority and any shapes, in their turn, for as many positions as a run should have."""
    packing, priority = queue.packing, group[0].priority
    calls: list[Call] = []
    rows = positions = 0
    while (following := queue.first()) and (length := following.costs.length) and len(calls) < most_calls:
        room = min(packing.most_rows - rows, (packing.limit - positions) // length)
        if calls and (following[0].priority != priority or following[0].rows > room):
            break
        taken, taken_rows = queue.take(following, most_calls - len(calls), room)
        calls += taken
        rows, positions = rows + taken_rows, positions + taken_rows * length
    return calls, rows


def request_for(queue: Queue, group: Group) -> Request | None:
    """One worker at a time, which asks for the next. So threads are woken only while others are busy."""
    oldest = group[0]
    if queue.keeps_order and not queue.wastes_requests:
        wanted = queue.count - len(queue.requested)
    else:
        is_urgent = not queue.requested or oldest.priority > queue.requested[-1]
        wanted = is_urgent and queue.workers < queue.most_workers
    if wanted <= 0:
        return None
    for _ in range(wanted):
        insort(queue.requested, oldest.priority)
    calls = group.costs.limit // oldest.rows or 1
    seconds = group.costs.seconds(oldest.rows * (len(group) if len(group) < calls else calls), len(group) > 1)
    if group.costs.length and queue.packing.is_on and queue.count > 1:
        seconds = queue.packing.seconds(queue.count * oldest.rows * group.costs.length)
    return Request(wanted, oldest.priority, seconds if seconds < math.inf and queue.is_steady() else None)


def is_crowd(queue: Queue, demand: int, costs: Costs, rows: int) -> bool:
    queue.busy_streak = queue.busy_streak + 1 if demand > 1 else 0
    if demand == 1 or 2 * demand <= queue.streams:
        return False
    return queue.busy_streak > _SUSTAINED or demand > 3 * queue.streams or costs.seconds(rows, False) < _LONG_RUN


def is_backed_up(queue: Queue) -> bool:
    """More calls wait than its streams will soon take, and they hold enough memory to matter."""
    group = queue.first()
    if group is None or queue.count < 2 * queue.streams * group.costs.limit:
        return False
    return queue.count * size_of(group[0].values) > _PARKED_BYTES
