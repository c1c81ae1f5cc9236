"""The cluster that the user has joined, and what a stage asks of it."""

import math
from collections.abc import Callable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, TypeVar

import ray
from attrs import frozen
from ray.exceptions import RayError, RayTaskError

from hetero_async.plugin import ConfigError, DeviceError

_Answer = TypeVar("_Answer")

_OURS = ("num_cpus", "num_gpus", "resources", "max_restarts", "max_task_retries", "max_concurrency", "name")


class Session:
    """Most of Ray's functions start a cluster if there is none, so each use of them follows a check."""

    def __init__(self) -> None:
        self._identity = _identity()
        if self._identity is None:
            raise ConfigError("the 'ray' executor starts no cluster: call ray.init(...) before compiling")

    @property
    def has_ended(self) -> bool:
        return _identity() != self._identity

    def check(self) -> None:
        if self.has_ended:
            raise DeviceError("Ray was shut down after the model was compiled")


def _identity() -> tuple[str, str] | None:
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_amount(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


@frozen(eq=False)
class Needs:
    """Where a device's work may run, and how patient to be with it."""

    reserved: Mapping[str, Any]
    other_options: Mapping[str, Any]
    retries: int
    timeout: float
    autoscaling: bool

    def __attrs_post_init__(self) -> None:
        if not is_count(self.retries, 0):
            raise ConfigError(f"retries must be 0 or more, not {self.retries!r}")
        if not (_is_amount(self.timeout) and self.timeout):
            raise ConfigError(f"timeout must be a positive number of seconds, not {self.timeout!r}")
        for name, given in (("resources", self.reserved.get("resources", {})), ("ray_options", self.other_options)):
            if not isinstance(given, Mapping):
                raise ConfigError(f"{name} must be a dict, not {given!r}")
        for name, amount in self.amounts.items():
            if not _is_amount(amount):
                raise ConfigError(f"the amount of {name} must be 0 or more, not {amount!r}")
        for name in self.other_options.keys() & _OURS:
            raise ConfigError(f"ray_options cannot set {name}, which is the executor's to set")
        try:
            ray.remote(**self.options)(_announced)
            ray.remote(**self.options)(Session)
        except (TypeError, ValueError) as error:
            raise ConfigError(f"Ray refuses these options: {error}") from error

    @property
    def amounts(self) -> dict[str, float]:
        named = {"CPU": self.reserved.get("num_cpus", 0), "GPU": self.reserved.get("num_gpus", 0)}
        return {name: amount for name, amount in {**named, **self.reserved.get("resources", {})}.items() if amount}

    @property
    def options(self) -> dict[str, Any]:
        # Ray adds a CPU to any other reservation. With none at all, it only keeps off nodes that have no CPU free.
        reserved = {"num_cpus": 0, **self.reserved} if self.reserved else {}
        return {"scheduling_strategy": "SPREAD", "enable_task_events": False, **self.other_options, **reserved}

    def check_room(self, device: str, count: int) -> None:
        """Ray itself would keep a request that can never be met waiting for ever."""
        if self.autoscaling or not (amounts := self.amounts):
            return
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        room = sum(min(int(node.get(name, 0) / each + 1e-6) for name, each in amounts.items()) for node in nodes)
        if room < count:
            held = [{name: node.get(name, 0) for name in amounts} for node in nodes]
            raise ConfigError(
                f"the Ray cluster can never hold {self._described(device, count)}: its nodes have {held}. "
                "Ask for less, add nodes, or pass autoscaling=True if it adds them itself."
            )

    def not_started(self, device: str, count: int) -> ConfigError:
        available = ray.available_resources()
        free = {name: available.get(name, 0) for name in ("CPU", *self.amounts)}
        return ConfigError(
            f"Ray did not start {self._described(device, count)} within {self.timeout:g} s; free now: {free}. "
            "Every stage reserves its own. Ask for less, free some, or raise the executor's timeout."
        )

    def _described(self, device: str, count: int) -> str:
        workers = "a worker" if count == 1 else f"{count} workers"
        return f"{workers} for {device}" + (f", reserving {self.amounts} each" if self.amounts else "")

    def consult(self, device: str, question: Callable[..., _Answer], *arguments: Any) -> _Answer:
        """Ask where the stages will run. A task, unlike an actor, leaves the resources to them when it ends."""
        self.check_room(device, 1)
        task = ray.remote(max_retries=self.retries, **self.options)(_announced)
        replies = task.remote(question, stored(arguments, f"the device {device}"))
        try:
            if not ray.wait([replies], timeout=self.timeout)[0]:
                raise self.not_started(device, 1)
            answer: _Answer = ray.get(list(replies))[-1]  # the list is whole once the task has ended
        except RayTaskError as error:
            raise own_error(error) from error
        except RayError as error:
            raise DeviceError(f"its worker was lost: {error}") from error
        except BaseException:
            ray.cancel(replies)  # only here, since cancelling a task just as it ends can abort the driver
            raise
        return answer


def _announced(question: Callable[..., Any], arguments: tuple[Any, ...]) -> Iterator[Any]:
    """The first item tells a task that was never placed from one that takes long."""
    yield None
    yield question(*arguments)


def stored(value: object, what: str) -> Any:
    try:
        return ray.put(value)
    except TypeError as error:
        raise ConfigError(f"{what} cannot be sent to Ray: {error.__cause__ or error}") from error


def own_error(error: BaseException) -> BaseException:
    """What the worker raised, without Ray's wrapper."""
    cause: BaseException = error.cause if isinstance(error, RayTaskError) else error
    return cause
