"""Consecutive nodes of a stage on one device, behind a gate. Most stages are one segment."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ..device import Cancel, Settings
from ..graph.node import Constant, is_computing
from .checklist import Checklist, Test
from .gate import Gate, Shapes, shapes_of
from .hosts import Host
from .pieces import Piece, Values
from .programs import Build

_REMEMBERED_SHAPES = 4096
LARGE_BATCH = 8
"""Kernels treat several rows at once from about here on, so a batch this large is compared again."""

# Fused kernels go wrong by shape. Where a comparison takes only milliseconds, the first shapes each get one.
_LIGHT_NODES, _LIGHT_BYTES, _LIGHT_ELEMENTS, _LIGHT_SHAPES = 64, 1 << 18, 1 << 14, 16


class NotCleared(Exception):
    """The call needs more than a run: an analysis, a comparison, or the reference."""


def _passes(inputs: Sequence[Any]) -> None:
    return None


class Segment:
    build: Build

    def __init__(self, span: range, piece: Piece, host: Host, gate: Gate, *, verifies: bool) -> None:
        self.span, self.piece, self.host, self.gate = span, piece, host, gate
        self.is_whole = piece.copies is None
        self.verifies = verifies and host.device.needs_verifying
        self.verified: set[str] = set()
        """The kinds of call for which its answer has been compared with the reference's."""
        self.fallback: Callable[[Values, Cancel], Values] | None = None
        """Built for the first call that the device cannot be trusted with."""
        self.is_compiled = False
        self._cleared: dict[Shapes, Test] = {}
        self.is_light = False
        self._open_axes = [[not isinstance(dim, int) for dim in v.shape or ()] for v in piece.model.inputs]

    def compile(self, settings: Settings, form: bytes | None = None) -> None:
        self.build = Build(self.host.device, self.piece.model, settings, form)
        nodes = list(self.piece.model.all_nodes()) if self.verifies else []
        weights = sum(node.array.nbytes for node in nodes if isinstance(node, Constant))
        self.is_light = weights <= _LIGHT_BYTES and sum(map(is_computing, nodes)) <= _LIGHT_NODES
        self.is_compiled = True

    def run(self, inputs: Sequence[Any], cancel: Cancel) -> Any:
        """Shapes that have passed once cost one look-up."""
        try:
            shapes: Shapes = (inputs[0].shape,) if len(inputs) == 1 else tuple([value.shape for value in inputs])
        except AttributeError:  # a sequence, a map or an optional
            shapes = shapes_of(inputs)
        test = self._cleared.get(shapes) or self._clear(shapes, inputs, cancel.callers)
        if test is not _passes and test(inputs):
            self._clear(shapes, inputs, cancel.callers)  # it may take another way through the model
        return self.build.run(inputs, cancel)

    def _clear(self, shapes: Shapes, inputs: Sequence[Any], callers: int) -> Test:
        for checklist in (self.is_compiled and self.gate.passed_by(shapes)) or ():
            test = self._on_host(checklist.on_contents) if checklist.on_contents else _passes
            if not (test(inputs) or self.unverified(checklist, shapes, callers)):
                if len(self._cleared) >= _REMEMBERED_SHAPES:
                    self._cleared.clear()
                self._cleared[shapes] = test
                return _passes
        raise NotCleared

    def _on_host(self, test: Test) -> Test:
        return (lambda inputs: test(self.on_host(inputs))) if self.host.device.memory else test

    def on_host(self, values: Sequence[Any]) -> list[Any]:
        return list(map(self.host.device.to_host, values))

    def run_on_host(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        """With no gate."""
        return self.on_host(self.build.run(inputs, cancel))

    def admits(self, shapes: Shapes) -> bool:
        """False if a call of these shapes is known to be bad, or to need the reference."""
        return self.gate.passed_by(shapes) != []

    def unverified(self, checklist: Checklist, shapes: Shapes, callers: int) -> set[str]:
        """The kinds that this call is of, if it should be compared."""
        if not self.verifies:
            return set()
        axes = zip(shapes, self._open_axes, strict=True)
        sizes = [n for shape, opened in axes for i, n in enumerate(shape or ()) if not opened or opened[i]]
        kinds = {
            f"{checklist.signature} {''.join(['2' if n > 1 else str(n) for n in sizes])} {callers >= LARGE_BATCH}"
        }
        if self.is_light and len(self.verified) < _LIGHT_SHAPES and sum(map(_count, shapes)) <= _LIGHT_ELEMENTS:
            kinds.add(f"{checklist.signature} {sizes}")
        return kinds - self.verified


def _count(shape: tuple[int, ...] | None) -> int:
    return math.prod(shape or ())
