"""The runtime takes dimensions of one name to be equal, and fuses nodes and reuses buffers on that ground.

Exporters reuse names wrongly. A call whose sizes contradict them runs on a second program, which has no names.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from hetero_async.plugin import Cancel, Model, Runner, Settings, TensorType, forget_declared_shapes

from .program import OrtProgram
from .sessions import Provider


class NameCheckedProgram(OrtProgram):
    def __init__(self, own: Provider, model: Model, settings: Settings, form: bytes | None = None) -> None:
        super().__init__(own, model, settings, form)
        self._compile = partial(OrtProgram, own, settings=settings)
        self._nameless: OrtProgram | None = None
        self._compiling = threading.Lock()

    def runner(self) -> Runner:
        named, pairs = super().runner(), _namesakes(self._model)
        nameless: Runner | None = None

        def run(inputs: Sequence[Any], cancel: Cancel) -> Any:
            nonlocal nameless
            for first, first_axis, second, second_axis in pairs:
                if inputs[first].shape[first_axis] != inputs[second].shape[second_axis]:
                    nameless = nameless or self._nameless_runner()
                    return nameless(inputs, cancel)
            return named(inputs, cancel)

        return run if pairs else named

    def _nameless_runner(self) -> Runner:
        with self._compiling:
            self._nameless = self._nameless or self._compile(_without_names(self._model))
        return self._nameless.runner()

    def trim(self) -> None:
        super().trim()
        if self._nameless:
            self._nameless.trim()


def _namesakes(model: Model) -> list[tuple[int, int, int, int]]:
    """An input and an axis, and a later input and axis of the same name."""
    firsts: dict[str, tuple[int, int]] = {}
    return [
        (*first, index, axis)
        for index, value in enumerate(model.inputs)
        if isinstance(value.type, TensorType)
        for axis, dim in enumerate(value.shape or ())
        if isinstance(dim, str) and (first := firsts.setdefault(dim, (index, axis))) != (index, axis)
    ]


def _without_names(model: Model) -> Model:
    twin = model.clone()
    for value in twin.inputs:
        if isinstance(value.type, TensorType) and value.shape:
            value.type = TensorType(value.dtype, [None if isinstance(dim, str) else dim for dim in value.shape])
    twin.refresh_types()
    forget_declared_shapes(twin)
    return twin
