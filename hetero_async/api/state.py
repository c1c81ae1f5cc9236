"""A request's variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..device import StateHandle
from ..errors import InputError
from ..graph.arrays import owned
from ..graph.transform.stateless import StateSlot
from .inputs import conformed

_FRESH, _ASSIGNED = np.array(True), np.array(False)
_FRESH.flags.writeable = _ASSIGNED.flags.writeable = False


class VariableChanges:
    """What the user does to a request's variables. They report to their stream through it, and hold no stream."""

    def __init__(self, on_empty: Callable[[], object]) -> None:
        self.count = 0
        self.filled: set[int] = set()
        """The variables that hold a value."""
        self._on_empty = on_empty

    def note(self, index: int, is_filled: bool) -> None:
        self.count += 1
        (self.filled.add if is_filled else self.filled.discard)(index)
        if not self.filled:
            self._on_empty()


class VariableState:
    """One variable of one request."""

    def __init__(self, slot: StateSlot, changes: VariableChanges) -> None:
        self.name = slot.variable_id
        self._slot, self._changes = slot, changes
        self._now: tuple[Any, Any] = None, _FRESH
        self._fed: tuple[Any, Any] | None = None

    @property
    def state(self) -> Any:
        """A copy of the value. Setting it copies too."""
        value = self._now[0]
        return (
            value.to_array()
            if isinstance(value, StateHandle)
            else owned(self._slot.initial if value is None else value)
        )

    @state.setter
    def state(self, value: Any) -> None:
        try:
            self._now = owned(conformed(value, self._slot.type)), _ASSIGNED
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"variable {self.name!r}: expected {self._slot.type}, given {error}") from None
        self._changes.note(self._slot.input_index, is_filled=True)

    def reset(self) -> None:
        self._now, self._fed = (None, _FRESH), None
        self._changes.note(self._slot.input_index, is_filled=False)

    @property
    def held(self) -> Any:
        """The array or the handle itself. None while the variable has its initial value."""
        return self._now[0]

    def feed(self, inputs: list[Any]) -> None:
        slot = self._slot
        self._fed = value, fresh = self._now
        inputs[slot.input_index] = slot.initial_for(inputs) if value is None else value
        if slot.fresh_input_index is not None:
            inputs[slot.fresh_input_index] = fresh

    def expect_result(self) -> None:
        self._fed = self._now

    def commit(self, outputs: Sequence[Any]) -> None:
        if self._now is self._fed:  # else the user set or reset it during the call, and that wins
            flag = self._slot.fresh_output_index
            self._now = outputs[self._slot.output_index], _ASSIGNED if flag is None else outputs[flag]
            self._changes.filled.add(self._slot.input_index)
        self._fed = None

    def roll_back(self) -> None:
        if self._fed and isinstance(value := self._fed[0], StateHandle):
            value.roll_back()
        self._fed = None

    def __repr__(self) -> str:
        return f"<VariableState {self.name!r}: {self._slot.type}>"


def state_ports(slots: Sequence[StateSlot]) -> tuple[int, int]:
    """How many of a plan's last inputs and outputs carry state."""
    inputs = sum(1 + (slot.fresh_input_index is not None) for slot in slots)
    return inputs, sum(1 + (slot.fresh_output_index is not None) for slot in slots)
