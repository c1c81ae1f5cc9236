"""The scheduler alone, with no threads: random steps, each of which may be interrupted at any line."""

import itertools
import random
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from hetero_async.errors import ClosedError, Overloaded
from hetero_async.planning.plan import Leg
from hetero_async.scheduling.call import CANCELLED, DONE, FAILED, HELD, Batch, Call
from hetero_async.scheduling.costs import Costs
from hetero_async.scheduling.packing_costs import PackingCosts
from hetero_async.scheduling.queue import Request
from hetero_async.scheduling.route import Route
from hetero_async.scheduling.scheduler import Scheduler
from tests.scheduling.interrupting import Alarm, interrupted_at

# Each leg adds up what it reads. With each route, what it makes of an input of 1.
ROUTES = [
    (["x>y"], 1),
    (["x>a", "a>b", "bx>y"], 2),
    (["x>a", "x>b", "a>c", "abc>y"], 3),
]


class World:
    """Does only what the scheduler tells it to, so a forgotten action leaves a call unserved."""

    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        specs, self.factor = rng.choice(ROUTES)
        legs = [Leg((index,), *map(tuple, spec.split(">"))) for index, spec in enumerate(specs)]
        self.route = Route(legs, ["x"], ["y"])
        self.limit = rng.choice([1, 2, 5])
        self.scheduler = Scheduler(self.limit, 0, rng.choice([None, 3]), 1)
        self.scheduler.add_queues(self.route.queues)
        for queue in self.route.queues:
            queue.streams = queue.most_workers = rng.randint(1, 2)
            queue.most_batches, queue.keeps_order = 2 * queue.streams, rng.random() < 0.2
            queue.inline = rng.choice(["never", "always"])
            queue.can_merge, queue.has_steps = rng.random() < 0.3, rng.random() < 0.1
            queue.can_stack, queue.packing = rng.random() < 0.7, PackingCosts(rng.choice([3, 8]))
            queue.packing.limit = rng.choice([0, 6, 100])
            queue.packing.allow(rng.random() < 0.6)
        self.costs = [Costs(rng.choice([1, 4]), learns=False, length=length) for length in (0, 2, 3)]
        self.packed_outcomes = Counter()
        self.inputs, self.endings = {}, Counter()
        self.to_dispatch, self.to_enqueue, self.requests, self.running, self.woken = [], [], [], [], []

    def classify(self, call):
        call.key = call.costs = self.random.choice(self.costs)
        call.rows = 1

    def act(self, actions):
        self.to_dispatch += actions.dispatch
        self.to_enqueue += actions.unblocked
        self.woken += actions.wake
        for batch in actions.interrupt:
            batch.cancel.request()
        for batch in actions.start:
            self.started(batch)

    def started(self, batch):
        if batch.is_packed:
            assert len(batch.calls) > 1 and all(call.costs.length for call in batch.calls)
            assert sum(call.costs.length for call in batch.calls) <= batch.queue.packing.limit
            assert batch.queue.packing.is_on and batch.rows <= batch.queue.packing.most_rows
        if not batch.queue.has_steps:  # whose run takes every kind of call
            assert batch.is_packed or len({call.key for call in batch.calls}) == 1
            assert len({call.priority for call in batch.calls}) == 1
        batch.thread = None
        self.running.append(batch)
        self.to_enqueue += batch.unblocked
        self.requests += [batch.queue] * (batch.request.workers if batch.request else 0)

    def submit(self):
        call = self.own = Call(self.route, self.random.choice([0, 0, 1]))
        call.waker, self.inputs[call] = SimpleNamespace(is_busy=self.random.random() < 0.5), len(self.inputs) + 1
        values = [np.array(self.inputs[call])]
        if self.route.is_direct:
            first, call.queue, call.values = call, self.route.queues[0], values
        else:
            first = self.route.enter(call, values)
        self.classify(first)
        try:
            self.to_dispatch += [first.queue] * self.scheduler.submit(call, first)
        except (ClosedError, Overloaded):
            self.endings[call] += 1

    def enqueue(self):
        if (part := self.pick(self.to_enqueue)).state == HELD:
            self.classify(part)
        self.act(self.scheduler.enqueue([part] if part.state == HELD else []))

    def dispatch(self):
        queue = self.pick(self.to_dispatch)
        found = self.scheduler.dispatch(queue, True)
        if isinstance(found, Batch):
            self.started(found)
        elif isinstance(found, Request):
            self.requests += [queue] * found.workers

    def serve(self):
        queue = self.pick(self.requests)
        if batch := self.scheduler.next_batch(queue, True):
            self.started(batch)
        else:
            self.to_dispatch.append(queue)

    def finish(self):
        batch, fate = self.pick(self.running), self.random.random()
        if fate < 0.15 or batch.cancel.requested:
            outcome = None if len(batch.calls) > 1 or batch.cancel.requested else ValueError("it failed")
        else:
            outcome = [[sum(call.values)] for call in batch.calls]
        self.packed_outcomes[type(outcome)] += batch.is_packed
        self.act(self.scheduler.finish(batch, outcome))
        self.to_dispatch.append(batch.queue)

    def deliver(self):
        call = self.own = self.pick(self.woken)
        if not self.endings[call]:
            assert call.state in (DONE, FAILED)
            if call.state == DONE:
                assert call.outputs[0] == self.factor * self.inputs[call]
            self.scheduler.deliver(call)
            self.endings[call] += 1

    def cancel(self):
        call = self.own = self.pick([call for call in self.inputs if not self.endings[call]])
        self.act(self.scheduler.cancel(call))
        self.endings[call] += 1

    def close(self):
        self.scheduler.refuse("closed")
        self.act(self.scheduler.close(self.random.random() < 0.5))

    def pick(self, items):
        return items.pop(self.random.randrange(len(items)))

    def due(self):
        lists = self.to_enqueue, self.to_dispatch, self.requests, self.running, self.woken
        steps = self.enqueue, self.dispatch, self.serve, self.finish, self.deliver
        return [step for step, items in zip(steps, lists, strict=True) if items]

    def choose(self):
        chance = self.random.random()
        if chance < 0.01:
            return self.close
        if chance < 0.1 and any(not self.endings[call] for call in self.inputs):
            return self.cancel
        return self.submit if chance < 0.3 or not self.due() else self.random.choice(self.due())

    def take(self, step, line_number=None):
        """True if the step was interrupted."""
        self.own = None
        if line_number is None:
            step()
        elif interrupted_at(line_number, step, Alarm, "scheduling"):
            if self.own and not self.endings[self.own]:  # its caller passes the exception on
                self.act(self.scheduler.cancel(self.own))
                self.endings[self.own] += 1
            for batch in set(self.scheduler.running()) - set(self.running):
                batch.thread = threading.get_ident()  # here this thread plays the workers too
            self.act(self.scheduler.recover())
            return True
        assert self.scheduler.counts().in_flight <= self.limit
        return False

    def drain(self):
        while due := self.due():
            self.take(self.random.choice(due))
        assert [self.endings[call] for call in self.inputs] == [1] * len(self.inputs)
        counts = self.scheduler.counts()
        assert (counts.in_flight, counts.queued, self.scheduler.running()) == (0, 0, [])
        assert all(queue.workers == 0 and not queue.requested for queue in self.route.queues)
        accepted = [call for call in self.inputs if call.state != HELD]
        assert counts.completed + counts.failed + counts.cancelled == len(accepted)
        assert counts.cancelled == sum(call.state == CANCELLED for call in accepted)


@pytest.mark.parametrize("interrupts", [False, True])
def test_each_call_ends_once_and_no_slot_is_lost(interrupts):
    packed_outcomes = Counter()
    for seed in range(4000):  # where interrupts fall depends on the scheduler's lines, so some runs need more seeds
        world, lines = World(seed), random.Random(seed)
        for _ in range(60):
            world.take(world.choose(), lines.randrange(80) if interrupts else None)
        world.drain()
        packed_outcomes += world.packed_outcomes
        if seed >= 400 and packed_outcomes[list] > 10 and packed_outcomes[type(None)] > 1:
            return
    pytest.fail("packed batches must end both ways")


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]
)
def test_that_holds_for_an_exception_at_every_line_of_every_step(seed):
    for interrupted_step in range(24):
        for line_number in itertools.count():
            world = World(seed)
            for _ in range(interrupted_step):
                world.take(world.choose())
            was_interrupted = world.take(world.choose(), line_number)
            world.drain()
            if not was_interrupted:
                break
