"""Checks each call against what a model needs, before a runtime sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..device import Device
from ..graph.model import Model
from ..graph.node import Node
from ..graph.sizes.data_dependence import deciding_values
from ..graph.sizes.inputs import LARGEST_OPEN_SIZE, Outline, outline_of, reader
from ..graph.types import TensorType
from .checklist import Broken, Checklist
from .needs import survey

Shapes: TypeAlias = tuple[tuple[int, ...] | None, ...]
_Outlines: TypeAlias = tuple[Outline | None, ...]

_MOST_CHECKLISTS = 32
_LONGEST_SHAPE = 8


class Undecided(Exception):
    """What a node needs can be checked only once the nodes before it have run."""

    def __init__(self, node: Node) -> None:
        self.node = node


def shapes_of(inputs: Sequence[Any]) -> Shapes:
    return tuple([getattr(value, "shape", None) for value in inputs])


class Gate:
    """One analysis serves all calls whose inputs have the same ranks and the same empty axes."""

    def __init__(
        self, device: Device, model: Model, on_change: Callable[[], object], *, is_last_resort: bool = False
    ) -> None:
        self._device, self._model, self._is_last_resort = device, model, is_last_resort
        self._on_change = on_change
        self._declared = tuple(map(outline_of, model.inputs))
        self._checklists: list[tuple[_Outlines, Checklist]] = []
        self._last_passed: tuple[Shapes, object, list[Checklist] | None] = (), None, None
        lists = [v for v, dims in zip(model.inputs, self._declared, strict=True) if dims in (None, (None,))]
        deciding = deciding_values(model) if lists else set()
        self._may_hold_sizes = [value in lists and value in deciding for value in model.inputs]

    def prepare(self) -> None:
        """Analyse the usual call, if the types say enough. May raise Undecided."""
        if self._checklists or any(self._may_hold_sizes):
            return
        if all(
            dims is not None or not isinstance(value.type, TensorType)
            for value, dims in zip(self._model.inputs, self._declared, strict=True)
        ):
            found = survey(self._device, self._model, self._declared, is_last_resort=self._is_last_resort)
            if found.undecided and not found.wants_example:
                raise Undecided(found.undecided)
            if not found.wants_example:
                self._checklists = [(self._declared, found.checklist)]

    def candidates(self, shapes: Shapes) -> list[Checklist]:
        """The lists at hand for such shapes. Each holds only if its assumptions do."""
        outlines = self._outlines(shapes)
        return [checklist for each, checklist in self._checklists if each == outlines]

    def passed_by(self, shapes: Shapes) -> list[Checklist] | None:
        """Those of the lists whose conditions on sizes hold. None if there is no list for such shapes yet."""
        last = self._last_passed  # a call is asked about before it joins a batch, and again before it runs
        if last[0] != shapes or last[1] is not self._checklists:
            checklists, candidates = self._checklists, self.candidates(shapes)
            passed = [each for each in candidates if not each.on_shapes(shapes)] if candidates else None
            last = self._last_passed = shapes, checklists, passed
        return last[2]

    def judge(self, inputs: Sequence[Any]) -> tuple[Checklist, Broken | None]:
        """The list for this call, and the condition that it breaks. It may analyse, and raise Undecided."""
        shapes = shapes_of(inputs)
        for checklist in self.candidates(shapes):
            if not (broken := checklist.broken(inputs)) or broken.kind != "assumption":
                return checklist, broken
        outlines = self._outlines(shapes)
        found = survey(self._device, self._model, outlines, reader(inputs), is_last_resort=self._is_last_resort)
        broken = found.checklist.broken(inputs)
        if found.undecided is None:
            self._checklists = [*self._checklists[-_MOST_CHECKLISTS:], (outlines, found.checklist)]
            self._on_change()
        elif broken is None or broken.kind != "error":  # the cut also keeps a doubt from the nodes after it
            raise Undecided(found.undecided)
        return found.checklist, broken

    def _outlines(self, shapes: Shapes) -> _Outlines:
        return tuple(map(_outline, shapes, self._declared, self._may_hold_sizes))

    def to_json(self) -> Any:
        return [[outlines, checklist.to_json()] for outlines, checklist in self._checklists]

    def restore(self, data: Any) -> None:
        self._checklists = [
            (tuple(None if each is None else tuple(each) for each in outlines), Checklist.from_json(checklist))
            for outlines, checklist in data
        ]


class OpenGate(Gate):
    """Lets every call pass."""

    def prepare(self) -> None:
        self._checklists = [((), Checklist([], []))]

    def _outlines(self, shapes: Shapes) -> _Outlines:
        return ()


def _outline(shape: tuple[int, ...] | None, declared: Outline | None, may_hold_sizes: bool) -> Outline | None:
    if shape is None:
        return None
    if may_hold_sizes and len(shape) == 1 and shape[0] <= _LONGEST_SHAPE:  # its length may be a rank
        return tuple(shape)
    fixed = declared if declared is not None and len(declared) == len(shape) else (None,) * len(shape)
    return tuple(
        [
            None if dim is None and 0 < size <= LARGEST_OPEN_SIZE else size
            for size, dim in zip(shape, fixed, strict=True)
        ]
    )
