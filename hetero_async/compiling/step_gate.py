"""Which steps may run on a cache in place: those that pass the gate, and whose mask is the causal one.

Streams pass through the same lengths with the same masks, so both verdicts are remembered.
"""

import hashlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..device import Cancel
from ..planning.caching import CachedModel
from .checklist import Test
from .gate import Gate, Undecided
from .hosts import Host
from .packed_ports import PackedPorts

_REMEMBERED = 1 << 14


class _Cleared(NamedTuple):
    on_contents: Test | None
    sizes: Sequence[int]
    mask_sizes: Sequence[int]


class StepGate:
    def __init__(self, model: CachedModel, host: Host) -> None:
        """May raise Undecided."""
        self._gate = Gate(host.device, model.one_stream, bool)
        self._gate.prepare()
        self._ports, self._mask_ports = PackedPorts(model.packing), PackedPorts(model.mask_test)
        self._test_mask = host.compile(model.mask_test.model)
        self._mask_reads = [position for position, _ in model.mask_test.inputs]
        self._reads_contents = self._ports.reads_contents or self._mask_ports.reads_contents
        self._cleared: dict[Hashable, _Cleared] = {}
        self._is_causal: dict[Hashable, bool] = {}

    def sizes_of(self, inputs: Sequence[Any], cached: int) -> Sequence[int] | None:
        """The call's row of the packed model's table. None if the model must run it as it is."""
        if len(self._cleared) + len(self._is_causal) >= _REMEMBERED:
            self._cleared.clear()
            self._is_causal.clear()
        shapes = cached, *[each.shape for each in inputs]
        cleared = None if self._reads_contents else self._cleared.get(shapes)
        if cleared is None or (cleared.on_contents and cleared.on_contents(_with_length(inputs, cached))):
            if (cleared := self._clear(_with_length(inputs, cached), cached)) is None:
                return None
            self._cleared[shapes] = cleared
        masks = cleared.mask_sizes, *[hashlib.sha256(inputs[at].tobytes()).digest() for at in self._mask_reads]
        if (is_causal := self._is_causal.get(masks)) is None:
            joined = self._mask_ports.join([inputs], [cleared.mask_sizes])
            is_causal = self._is_causal[masks] = bool(self._test_mask(joined, Cancel())[0].all())
        return cleared.sizes if is_causal else None

    def _clear(self, inputs: Sequence[Any], cached: int) -> _Cleared | None:
        try:
            checklist, broken = self._gate.judge(inputs)
        except Undecided:
            return None
        # What is doubtful in a first call is its empty cache, which no kernel sees here.
        if broken and (cached or broken.kind != "doubt"):
            return None
        sizes, mask_sizes = self._ports.sizes_of(inputs), self._mask_ports.sizes_of(inputs)
        return None if sizes is None or mask_sizes is None else _Cleared(checklist.on_contents, sizes, mask_sizes)


def _with_length(inputs: Sequence[Any], cached: int) -> list[Any]:
    return [*inputs, np.empty(cached + 1, np.bool_)]
