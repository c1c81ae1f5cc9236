"""A request's variables, and the order in which its calls use them."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..device import StateHandle
from ..errors import InputError
from ..graph.arrays import owned
from ..graph.stateless import StateSlot
from ..scheduling.call import DONE, Call
from ..scheduling.dispatcher import Dispatcher
from .inputs import conformed

_FRESH, _ASSIGNED = np.array(True), np.array(False)
_FRESH.flags.writeable = _ASSIGNED.flags.writeable = False


class VariableState:
    """One variable of one request."""

    def __init__(self, slot: StateSlot) -> None:
        self.name = slot.variable_id
        self._slot = slot
        self._now: tuple[Any, Any] = None, _FRESH
        self._fed = self._now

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

    def reset(self) -> None:
        self._now = None, _FRESH

    def feed(self, inputs: list[Any]) -> None:
        slot = self._slot
        self._fed = value, fresh = self._now
        inputs[slot.input_index] = slot.initial_for(inputs) if value is None else value
        if slot.fresh_input_index is not None:
            inputs[slot.fresh_input_index] = fresh

    def commit(self, outputs: Sequence[Any]) -> None:
        if self._now is self._fed:  # else the user set or reset it during the call, which is the later word
            flag = self._slot.fresh_output_index
            self._now = outputs[self._slot.output_index], _ASSIGNED if flag is None else outputs[flag]

    def roll_back(self) -> None:
        if isinstance(value := self._fed[0], StateHandle):
            value.roll_back()

    def __repr__(self) -> str:
        return f"<VariableState {self.name!r}: {self._slot.type}>"


def state_ports(slots: Sequence[StateSlot]) -> tuple[int, int]:
    """How many of a plan's last inputs and outputs carry state."""
    inputs = sum(1 + (slot.fresh_input_index is not None) for slot in slots)
    return inputs, sum(1 + (slot.fresh_output_index is not None) for slot in slots)


class Stream:
    """Gives the state to one call at a time, in the order they were made, whichever thread or loop made them."""

    def __init__(self, dispatcher: Dispatcher, slots: Sequence[StateSlot]) -> None:
        self.variables = [VariableState(slot) for slot in slots]
        self._dispatcher = dispatcher
        self._blanks = [None] * state_ports(slots)[0]
        self._lock = threading.RLock()
        self._turn: Call | None = None
        self._line: OrderedDict[Call, list[Any]] = OrderedDict()

    def submit(self, call: Call, inputs: list[Any]) -> bool:
        """Like `Dispatcher.submit`. The call must `leave`, however it ends."""
        with self._lock:
            if self._turn is None:
                self._turn = call
                return self._dispatcher.submit(call, self._with_state(inputs))
            self._dispatcher.submit(call, None)
            self._line[call] = inputs
        return False

    def _with_state(self, inputs: list[Any]) -> list[Any]:
        inputs += self._blanks
        for variable in self.variables:
            variable.feed(inputs)
        return inputs

    def leave(self, call: Call, outputs: Sequence[Any] | None) -> None:
        """With outputs, the state moves on. Without, it stays as it was."""
        with self._lock:
            if self._turn is not call:
                self._line.pop(call, None)
                return
            for variable in self.variables:
                variable.roll_back() if outputs is None else variable.commit(outputs)
            while self._line and next(iter(self._line)).state >= DONE:
                self._line.popitem(last=False)
            following = self._line.popitem(last=False) if self._line else None
            self._turn = following and following[0]
        if following:
            self._dispatcher.enqueue(following[0], self._with_state(following[1]))

    @property
    def is_busy(self) -> bool:
        return self._turn is not None
