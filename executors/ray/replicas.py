"""One stage's actors: which of them are up and have a program, and which has least to do.

Ray places and restarts them. Whoever wants a replica looks at the answers so far, so nothing here runs by itself.
"""

import atexit
import itertools
import threading
import weakref
from concurrent.futures import FIRST_COMPLETED, Future, wait
from operator import attrgetter
from time import monotonic
from typing import Any

import ray
from ray.exceptions import ActorUnavailableError, OutOfMemoryError, RayActorError

from hetero_async.plugin import Cancel, ClosedError, DeviceError, DeviceSource

from .actor import GROUPS, Order, Stage
from .cluster import Needs, Session, own_error, stored
from .shipping import Shipment

ACTOR_LOST = (RayActorError, OutOfMemoryError)
LOOK_SECONDS = 0.1
"""How often a waiting thread looks whether it still has a reason to wait."""

_PAUSE_SECONDS = 2.0  # answers that nobody has looked at for this long say nothing about the present

_Actor = ray.remote(concurrency_groups=GROUPS, max_restarts=-1)(Stage)
_next_key = itertools.count().__next__
_open: weakref.WeakSet["ReplicaSet"] = weakref.WeakSet()


class Cargo:
    """A program's order, stored once for every replica and every restart."""

    def __init__(self, order: Order) -> None:
        self.key = _next_key()
        self.returns = 1 + len(order.settings.resident_outputs)
        self.shipment: Shipment | None = order.model
        """While it is held, the next program finds its weights in the store."""
        self.order = stored(order, "the stage")


class Replica:
    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.busy = 0
        self.crashes = 0
        """In a row, while starting or compiling."""
        self.greet()

    def greet(self) -> None:
        """Forget what is known of the actor, until it has said which programs it has."""
        self.greeting: Future[list[int]] = self.actor.loaded.remote().future()
        self.loads: dict[int, Future[None]] = {}
        self.runs: dict[int, Any] = {}
        """The remote method for each program that is ready."""

    @property
    def is_up(self) -> bool:
        return self.greeting.done() and not self.greeting.exception()


class ReplicaSet:
    def __init__(self, source: DeviceSource, needs: Needs, session: Session, count: int, concurrency: int) -> None:
        self.needs, self.session, self.concurrency = needs, session, concurrency
        self._source = source
        self._cargoes: weakref.WeakValueDictionary[int, Cargo] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()
        self._refuses = False
        self._outage_began = self._outage_seen = -_PAUSE_SECONDS
        session.check()
        needs.check_room(source.name, count)
        self._replicas = [Replica(self._new_actor()) for _ in range(count)]
        _open.add(self)
        try:
            if wait([replica.greeting for replica in self._replicas], needs.timeout).not_done:
                raise needs.not_started(source.name, count)
        except BaseException:
            self.close()
            raise

    def _new_actor(self) -> Any:
        return _Actor.options(max_concurrency=self.concurrency, **self.needs.options).remote(self._source)

    def load(self, order: Order) -> Cargo:
        """Compile on every replica that is up. The others will when they come back."""
        self.check()
        cargo = Cargo(order)
        with self._lock:
            self._cargoes[cargo.key] = cargo
        self.give_back(self.take(cargo, Cancel())[0])
        loads = [load for replica in self._replicas if (load := replica.loads.get(cargo.key))]
        while wait(loads, LOOK_SECONDS).not_done:
            self.check()
        for error in filter(None, (load.exception() for load in loads)):
            if not isinstance(error, ACTOR_LOST):
                raise own_error(error) from error
        return cargo

    def take(self, cargo: Cargo, cancel: Cancel) -> tuple[Replica, Any]:
        """The least busy replica that has the program, and its method to run it. It must be given back."""
        key = cargo.key
        while not cancel.requested:
            with self._lock:
                self.check()
                awaited = [self._advance(each, cargo) for each in self._replicas if key not in each.runs]
                if ready := [each for each in self._replicas if key in each.runs]:
                    replica = min(ready, key=attrgetter("busy"))
                    replica.busy += 1
                    self._replicas = [*(each for each in self._replicas if each is not replica), replica]
                    return replica, replica.runs[key]
                self._check_outage(key)
            errors = [step for step in awaited if isinstance(step, BaseException)]
            if len(errors) == len(awaited):
                raise own_error(errors[0]) from None
            wait([step for step in awaited if isinstance(step, Future)], LOOK_SECONDS, FIRST_COMPLETED)
        raise InterruptedError("the call was cancelled")

    def give_back(self, replica: Replica) -> None:
        with self._lock:
            replica.busy -= 1

    def holders(self, cargo: Cargo) -> list[Any]:
        """The actors that have the program. There is at least one."""
        replica = self.take(cargo, Cancel())[0]
        self.give_back(replica)
        return [each.actor for each in self._replicas if each is replica or cargo.key in each.runs]

    def _advance(self, replica: Replica, cargo: Cargo) -> Future[Any] | BaseException | None:
        """Take the next step towards a ready program. Returns what to wait for, why it cannot be, or None."""
        key, step = cargo.key, replica.loads.get(cargo.key, replica.greeting)
        if not step.done():
            return step
        if (error := step.exception()) is None:
            if step is replica.greeting and key not in replica.greeting.result():
                replica.loads[key] = replica.actor.load.remote(key, cargo.order, set(self._cargoes)).future()
                return replica.loads[key]
            replica.runs[key], replica.crashes = replica.actor.run.options(num_returns=cargo.returns), 0
            return None
        is_restarting = step is replica.greeting and isinstance(error, ActorUnavailableError)
        if not is_restarting:
            if not isinstance(error, ACTOR_LOST) or replica.crashes >= max(1, self.needs.retries):
                return error
            replica.crashes += 1
            if step is replica.greeting:  # it is dead for good, as `ray.kill` leaves it
                replica.actor = self._new_actor()
        replica.greet()
        return replica.greeting

    def _check_outage(self, key: int) -> None:
        """All callers share one deadline, so that a long queue does not wait once for each of them."""
        if any(key in each.loads and not each.loads[key].done() for each in self._replicas):
            self._outage_seen = -_PAUSE_SECONDS  # compiling may take as long as it likes
            return
        now = monotonic()
        if now - self._outage_seen > _PAUSE_SECONDS:
            self._outage_began = now
        self._outage_seen = now
        if now - self._outage_began > self.needs.timeout:
            reserving = f" with {self.needs.amounts}" if self.needs.amounts else ""
            raise DeviceError(f"Ray has brought back none of its actors{reserving} in {self.needs.timeout:g} s")

    def doubt(self) -> None:
        """One actor was lost. Ask them all, or a call could spend its retries on those of one dead node."""
        self.check()
        with self._lock:
            for replica in self._replicas:
                if replica.is_up:
                    replica.greet()
            self._outage_seen = -_PAUSE_SECONDS

    def check(self) -> None:
        if self._refuses:
            raise ClosedError("the compiled model is closed")
        self.session.check()

    def refuse(self) -> None:
        self._refuses = True

    def close(self) -> None:
        self.refuse()
        with self._lock:
            replicas, self._replicas = self._replicas, []
            for cargo in self._cargoes.values():
                cargo.order = cargo.shipment = None
        for replica in replicas:
            if not self.session.has_ended:
                ray.kill(replica.actor)


@atexit.register
def _leave_ray_alone() -> None:
    """This runs before Ray's own hook shuts it down, which a call being sent would not survive."""
    for replicas in list(_open):
        replicas.refuse()
