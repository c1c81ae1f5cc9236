"""What to start next: which calls, how many, and on which thread. The scheduler asks while it holds its lock."""

import math
from bisect import insort

from ..graph.arrays import size_of
from .call import Call
from .costs import Costs
from .queue import Group, Queue, Request

_PARKED_BYTES = 4 << 20
_AMPLE = 24  # calls for each stream
_SUSTAINED, _LONG_RUN = 8, 20e-3
"""Long runs that overlap by chance may each use every core. After so many batches in a row, they are a crowd."""


def is_filling(queue: Queue, group: Group) -> bool:
    """Whether a batch that is allowed to wait could still take more calls."""
    calls = queue.count if group.costs.length and queue.packing.is_on else len(group)
    return calls * group[0].rows < (queue.packing.most_rows if calls > len(group) else group.costs.limit)


def is_cheap(queue: Queue, group: Group, calls: int) -> bool:
    """Whether to run so many calls in place."""
    costs = group.costs
    is_quick = queue.inline == "cheap" and costs.is_cheap(calls, group[0].rows)
    if is_quick and costs.length and queue.count > len(group):  # other shapes wait, and would not be stacked
        is_quick = costs.are_cheap_apart(queue.count, group[0].rows)
    costs.runs_inline = is_quick and queue.is_steady()
    return costs.runs_inline


def share_of(queue: Queue, demand: int) -> int:
    """How many calls one worker may take. One batch of everything would leave the other streams idle.

    With calls enough, one more share is kept waiting, so that a worker goes on while the loop wakes its callers.
    """
    return queue.count if queue.delay else -(-demand // (queue.streams + (demand > _AMPLE * queue.streams)))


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
