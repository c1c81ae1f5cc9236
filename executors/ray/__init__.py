"""Stages as Ray actors. Batching, admission and state stay with the caller, as for every other executor."""

from collections.abc import Mapping
from typing import Any

from attrs import field, frozen

from hetero_async.plugin import ConfigError, Demand, Device, DeviceSource, Executor, Workers

from ..pool import ThreadPool
from ..streams import StreamsExecutor
from .cluster import Needs, is_count
from .proxy import RemoteDevice
from .replicas import ReplicaSet

__all__ = ["RayExecutor"]


@frozen(eq=False)
class RayExecutor(Executor):
    """Runs each stage as actors of its own, on the cluster that `ray.init` has joined."""

    name = "ray"
    shares_workers = False

    replicas: int | None = None
    """Actors for each stage. By default the `streams` option, or else one."""
    num_cpus: float | None = None
    num_gpus: float | None = None
    resources: Mapping[str, float] | None = None
    """With the two above, what each actor reserves."""
    concurrency: int | None = field(default=None, kw_only=True)
    """How many calls an actor runs at once. By default the device's streams, or one."""
    retries: int = field(default=3, kw_only=True)
    """How often a call is sent again after its actor, or a tensor that it reads, was lost."""
    timeout: float = field(default=60.0, kw_only=True)
    """How many seconds to wait for Ray to start an actor, or to bring back a stage that has none left."""
    autoscaling: bool = field(default=False, kw_only=True)
    """The cluster adds nodes on demand, so what its present nodes cannot hold is worth waiting for."""
    ray_options: Mapping[str, Any] = field(factory=dict, kw_only=True)
    """Any other option that Ray's tasks and actors both take, such as `runtime_env` or `label_selector`."""

    def __attrs_post_init__(self) -> None:
        for name in ("replicas", "concurrency"):
            if (count := getattr(self, name)) is not None and not is_count(count, 1):
                raise ConfigError(f"{name} must be a positive integer, not {count!r}")
        self._needs()

    def _needs(self) -> Needs:
        reserved = {"num_cpus": self.num_cpus, "num_gpus": self.num_gpus, "resources": self.resources}
        given = {name: value for name, value in reserved.items() if value is not None}
        return Needs(given, self.ray_options, self.retries, self.timeout, self.autoscaling)

    def device(self, source: DeviceSource) -> Device:
        return RemoteDevice(source, self._needs())

    def workers(self, demand: Demand) -> Workers:
        device = demand.device
        if not isinstance(device, RemoteDevice):  # several devices as one, each of which brings its own actor
            return StreamsExecutor().workers(demand)
        count = self.replicas or demand.streams or 1
        concurrency = self.concurrency or device.streams or 1
        cores = int(self.num_cpus or (demand.threads or 1) // count)
        replicas = device.start_replicas(count, concurrency)
        streams = count * (concurrency + 1)  # one more call waits at each actor, which hides the round trip
        pool = _Callers(f"ray {demand.name}", streams, replicas)
        return Workers(pool, streams, max(1, cores // concurrency), device=device.on(replicas))


class _Callers(ThreadPool):
    """The driver's threads, each of which waits for one remote call."""

    def __init__(self, name: str, size: int, replicas: ReplicaSet) -> None:
        super().__init__(name, size)
        self._replicas = replicas

    def release(self) -> None:
        self._replicas.refuse()
        self.submit(self._replicas.close)  # the garbage collector may have brought us here on a thread of Ray's
        super().release()
