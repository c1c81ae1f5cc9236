"""Which stages of a long plan may use several threads, where each would keep threads of its own."""

from collections.abc import Collection, Sequence

from attrs import evolve

from ..device import Device
from ..executor import Workers
from ..planning.plan import StagePlan

_FEW, _MOST = 8, 32
_WORTH_THREADS_BYTES = 256 << 10


def narrow_stages(stages: Sequence[StagePlan], devices: Sequence[Device]) -> Collection[int]:
    """The indices of those that may not: all but the few heaviest, and some more if they have real work."""
    owners = [stage for stage, device in zip(stages, devices, strict=True) if device.owns_threads]
    if len(owners) <= _FEW:
        return ()
    ranked = sorted(((each.model.get_graph_size(), len(each.nodes), each.index) for each in owners), reverse=True)
    wide = min(_MOST, max(_FEW, sum(size >= _WORTH_THREADS_BYTES for size, *_ in ranked)))
    return {index for *_, index in ranked[wide:]}


def narrowed(workers: Workers) -> Workers:
    return evolve(workers, threads=1, lone_threads=None)
