"""Calling a stage that is compiled in actors, and calling it again if one of them is lost."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import ray
from attrs import evolve, frozen
from ray.exceptions import ObjectLostError, RayTaskError

from hetero_async.plugin import (
    Array,
    Cancel,
    Constant,
    DeviceError,
    HeteroError,
    KernelReport,
    Model,
    Program,
    PythonOp,
    Runner,
    Settings,
    owned,
)

from .actor import NotLoaded, Order
from .cluster import own_error
from .replicas import ACTOR_LOST, LOOK_SECONDS, ReplicaSet
from .shipping import Weights

_next_call = itertools.count().__next__


class CallLost(HeteroError):
    """A call's actor was lost more often than `retries` allows."""


@frozen(eq=False)
class Origin:
    """A call that can be made again. It keeps no tensor that another such call can make."""

    program: RemoteProgram
    inputs: Sequence[Any]


@frozen(eq=False)
class Stored:
    """An output that stays in Ray's store, for other remote stages."""

    reference: Any
    nbytes: int
    origin: Origin | None
    index: int


class _Loss(Exception):
    """Ray's error is the cause. What a stage itself raises is never taken for one."""

    def __init__(self, *, of_input: bool) -> None:
        self.of_input = of_input


class RemoteProgram(Program):
    def __init__(
        self, replicas: ReplicaSet, weights: Weights, model: Model, settings: Settings, form: bytes | None
    ) -> None:
        self._replicas, self._model = replicas, model
        self._resident = sorted(settings.resident_outputs)
        self._is_repeatable = all(n.function.idempotent for n in model.all_nodes() if isinstance(n, PythonOp))
        self._retrying = threading.Lock()
        self._report = settings.checks and settings.checks.report
        self._cargo = replicas.load(Order.of(model, weights, evolve(settings, streams=replicas.concurrency), form))

    def runner(self) -> Runner:
        return self.run

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        try:
            return self._attempt(inputs, cancel)
        except _Loss as loss:
            # One at a time, so that a call which kills its actor cannot use up the retries of those beside it.
            with self._retrying:
                return self._retry(inputs, cancel, loss)

    def _retry(self, inputs: Sequence[Any], cancel: Cancel, loss: _Loss) -> list[Any]:
        retries = self._replicas.needs.retries
        for attempt in itertools.count():
            if not (loss.of_input or self._is_repeatable):
                why = "its actor was lost, and the function is not declared idempotent, so it is not run again"
                raise DeviceError(why) from loss.__cause__
            if attempt == retries:
                break
            if loss.of_input:
                inputs = _remade(inputs, cancel, {})
            try:
                return self._attempt(inputs, cancel)
            except _Loss as again:
                loss = again
        lost = "a tensor that it reads" if loss.of_input else "its actor"
        # After any error but a DeviceError, a batch is run again in halves to find the call at fault.
        error = CallLost if self._is_repeatable and not loss.of_input else DeviceError
        raise error(f"{lost} was lost, and no retry is left of {retries}") from loss.__cause__

    def _attempt(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        while True:
            try:
                return self._call(inputs, cancel)
            except RayTaskError as error:
                if isinstance(error.cause, ObjectLostError) and any(type(each) is Stored for each in inputs):
                    raise _Loss(of_input=True) from error
                if not isinstance(error.cause, NotLoaded):
                    raise own_error(error) from error
                self._replicas.doubt()
            except ACTOR_LOST as error:
                self._replicas.doubt()
                raise _Loss(of_input=False) from error

    def _call(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        arguments = [each.reference if type(each) is Stored else each for each in inputs]
        replica, method = self._replicas.take(self._cargo, cancel)
        try:
            number = _next_call()
            returned = method.remote(self._cargo.key, number, cancel.callers, *arguments)
            reply, *references = returned if self._resident else [returned]
            outputs, news = self._outcome(reply, replica.actor, number, cancel)
        finally:
            self._replicas.give_back(replica)
        if news and self._report:
            self._report(*news)
        outputs = owned(outputs)
        if references:
            origin = Origin(self, list(map(_recipe, inputs))) if self._is_repeatable else None
            for index, reference in zip(self._resident, references, strict=True):
                outputs[index] = Stored(reference, outputs[index], origin, index)
        return outputs  # type: ignore[no-any-return]

    def _outcome(self, reply: Any, actor: Any, number: int, cancel: Cancel) -> Any:
        """`interrupt` is called on the caller's event loop, so it only wakes this thread."""
        future: Future[Any] = reply.future()
        woken = threading.Event()
        future.add_done_callback(lambda _: woken.set())
        cancel.interrupt = woken.set
        try:
            while not (cancel.requested or woken.wait(LOOK_SECONDS)):
                self._replicas.check()
        finally:
            cancel.interrupt = None
        if not future.done():
            self._replicas.check()
            ray.cancel(reply)  # drops it if it is queued
            while not future.done():  # the replica is busy until it has stopped
                self._replicas.check()
                stopping = actor.interrupt.remote(number).future()
                while wait([future], LOOK_SECONDS).not_done and not stopping.done():
                    self._replicas.check()
        return future.result()

    def export(self) -> bytes | None:
        form: bytes | None = self._ask("export", most=1)[0]
        return form

    def spare_weights(self) -> Iterable[Array]:
        """All of the driver's, since the actors read the store's."""
        return [node.array for node in self._model.all_nodes() if isinstance(node, Constant)]

    def kernels(self) -> Sequence[KernelReport] | None:
        """With the runs of all replicas added up. Those on other hardware may have fused differently."""
        first, *others = self._ask("kernels")
        if first is None:
            return None
        alike = [each for each in others if [k.name for k in each or ()] == [k.name for k in first]]
        return [
            evolve(same[0], runs=sum(k.runs for k in same), seconds=sum(k.seconds for k in same))
            for same in zip(first, *alike, strict=True)
        ]

    def _ask(self, method: str, most: int | None = None) -> list[Any]:
        retries = self._replicas.needs.retries + 1  # one may go on learning of an earlier restart
        while True:
            actors = self._replicas.holders(self._cargo)[:most]
            try:
                return list(ray.get([getattr(actor, method).remote(self._cargo.key) for actor in actors]))
            except (RayTaskError, *ACTOR_LOST) as error:
                cause = own_error(error)
                if not isinstance(cause, (NotLoaded, *ACTOR_LOST)) or not retries:
                    raise cause from None
                retries -= 1
                self._replicas.doubt()


def _recipe(value: Any) -> Any:
    return evolve(value, reference=None) if type(value) is Stored and value.origin else value


def _remade(values: Sequence[Any], cancel: Cancel, made: dict[Origin, list[Any]]) -> list[Any]:
    """Ray would make a lost tensor again only on the actor that first did, which may never come back."""
    fresh = []
    for value in values:
        if type(value) is Stored and (origin := value.origin):
            if origin not in made:
                made[origin] = origin.program.run(_remade(origin.inputs, cancel, made), cancel)
            value = made[origin][value.index]
        fresh.append(value)
    return fresh
