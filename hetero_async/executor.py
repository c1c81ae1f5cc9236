"""What an executor implements: lend a compiled model the threads that run one device's stages."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal, TypeAlias

from attrs import frozen

from .device import Device, DeviceSource

Task: TypeAlias = Callable[[], object]


@frozen
class Demand:
    """The device that needs workers, and what the user's options ask for. None leaves it to the executor."""

    name: str
    device: Device
    streams: int | None = None
    threads: int | None = None
    pin_threads: bool = False
    performance_hint: Literal["latency", "throughput"] | None = None
    may_block: bool = False
    """The stages call the user's functions, which may wait on anything."""


class Pool(ABC):
    """Threads that take tasks in the order given."""

    @abstractmethod
    def submit(self, task: Task) -> None:
        """Called from any thread."""

    def submit_ranked(self, task: Task, owner: object, priority: float, seconds: float | None) -> None:
        """`submit`, for a pool that orders its tasks. `owner` stands for a model, and `seconds` is an estimate."""
        self.submit(task)

    def is_wanted(self) -> bool:
        """False lets a task go on to its model's next batch, in place of queueing again."""
        return True

    def has_others(self, owner: object) -> bool:
        """Whether another model's task is running."""
        return False

    def initialise(self, task: Task) -> bool:
        """Run the task once on each worker, wait, and raise any failure. False if the workers are shared."""
        return False

    def release(self) -> None:  # noqa: B027
        """Called once for each `Workers` that names this pool, when its model has no more use for it."""


@frozen
class Workers:
    """One model's use of a pool for one device."""

    pool: Pool
    streams: int = 1
    """How many calls run at once."""
    threads: int = 1
    """How many cores each of them may use."""
    lone_threads: int | None = None
    """How many cores a call may use while the pool has nothing else to do, if that is more."""
    inline: Literal["never", "cheap", "always"] = "never"
    """When a stage runs on the thread that made it ready. "cheap": if that is measured to beat a hand-over."""
    strict_order: bool = False
    """Each call takes its own place in the pool's queue. Otherwise the models that share a pool take turns."""
    device: Device | None = None
    """What to compile on in place of the demand's device, where programs belong with these workers."""
    most_streams: int | None = None
    """How many calls may run at once while others are blocked, if that is more than `streams`."""


class Executor(ABC):
    name: ClassVar[str] = "custom"

    shares_workers: ClassVar[bool] = True
    """A model's stages on one device share their workers. Otherwise each stage gets its own."""

    def device(self, source: DeviceSource) -> Device:
        """The device to plan for and compile on. An executor that runs stages elsewhere returns a proxy."""
        return source.open()

    @abstractmethod
    def workers(self, demand: Demand) -> Workers:
        """Called once per compiled model and device, or per stage if they share no workers."""

    def __str__(self) -> str:
        return self.name
