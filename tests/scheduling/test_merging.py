"""Short runs go one at a time, on every core, while that measures quicker."""

import asyncio
import time

import pytest

from hetero_async.planning.plan import Leg
from hetero_async.scheduling import wakers
from hetero_async.scheduling.call import Call
from hetero_async.scheduling.costs import Costs
from hetero_async.scheduling.route import Route
from hetero_async.scheduling.scheduler import Scheduler
from hetero_async.scheduling.trials import Trial
from hetero_async.scheduling.wakers import Waker, own_waker


def share_on(trial, costs, runs=2000):
    choices = []
    for _ in range(runs):
        choices.append(trial.is_on)
        trial.observe(costs[trial.is_on], 1)
    return sum(choices) / runs


@pytest.mark.parametrize("starts_on", [False, True])
def test_a_trial_keeps_to_the_cheaper_way_and_follows_a_change(starts_on):
    trial = Trial(4, is_on=starts_on)
    assert share_on(trial, {True: 1, False: 2}) > 0.95
    assert share_on(trial, {True: 2, False: 1}, 20_000) < 0.1


def test_a_gain_within_the_margin_is_not_taken():
    assert share_on(Trial(4, is_on=False, margin=1.03), {True: 0.99, False: 1}) < 0.05


def batches_of_sixteen_calls(run_seconds, is_on, waker=None):
    scheduler, route = Scheduler(64, 0, None, 2), Route([Leg((0,), ("x",), ("y",))], ["x"], ["y"])
    scheduler.add_queues(route.queues)
    (queue,), costs = route.queues, Costs(256, learns=False)
    queue.streams, queue.most_workers, queue.can_merge = 2, 2, True
    queue.merging = dict.fromkeys(range(10), Trial(48, is_on=is_on))
    costs.observe("crowd", 8, run_seconds, under_load=True)
    for _ in range(16):
        call = Call(route, 0)
        call.queue, call.key, call.costs, call.rows, call.waker = queue, costs, costs, 1, waker
        scheduler.submit(call, call)
    batches = [scheduler.next_batch(queue, True) for _ in range(2)]
    return [(len(batch.calls), batch.is_crowded) for batch in batches if batch]


def test_merged_streams_take_all_that_wait_in_one_run_on_every_core():
    assert batches_of_sixteen_calls(4e-4, is_on=True) == [(16, False)]
    assert batches_of_sixteen_calls(4e-4, is_on=False) == [(8, True), (8, True)]


def test_a_busy_loop_is_left_a_core_while_one_worker_keeps_up():
    waker = Waker()
    waker.is_busy = True
    assert batches_of_sixteen_calls(4e-4, True, waker) == [(16, True)]
    assert batches_of_sixteen_calls(0.02, True, waker) == [(8, True), (8, True)]


@pytest.mark.asyncio
async def test_a_loop_knows_whether_it_has_been_computing(monkeypatch):
    waker, clocks = own_waker(), [time.perf_counter(), time.thread_time()]
    monkeypatch.setattr(wakers, "perf_counter", lambda: clocks[0])
    monkeypatch.setattr(wakers, "thread_time", lambda: clocks[1])
    for share in (0.9, 0.2):
        clocks[:] = clocks[0] + 100, clocks[1] + 100 * share
        waker.post((woken := asyncio.Event()).set)
        await woken.wait()
        assert waker.is_busy == (share > 0.5)


def test_long_runs_are_never_merged():
    assert batches_of_sixteen_calls(0.02, is_on=True) == [(8, True), (8, True)]
