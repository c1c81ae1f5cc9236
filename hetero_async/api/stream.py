"""The order in which a request's calls use its state, and the route that each takes."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

from ..compiling.slots import Cached
from ..device import StateHandle
from ..graph.arrays import size_of
from ..graph.transform.stateless import StateSlot
from ..graph.types import Array
from ..scheduling.call import DONE, Call
from ..scheduling.dispatcher import Dispatcher
from .caching import Caching
from .state import VariableChanges, VariableState, state_ports


class _Caches:
    """All of a stream's variables in their slot, so that a step changes one object, however many they are."""

    def __init__(self, cached: Cached) -> None:
        self.cached = cached


class _InSlot(StateHandle):
    def __init__(self, caches: _Caches, index: int) -> None:
        self.caches, self._index = caches, index

    def to_array(self) -> Array:
        cached = self.caches.cached
        assert cached.slot is not None
        return cached.slot.slots.read(cached, self._index)


class Stream:
    """Gives the state to one call at a time, in the order they were made, whichever thread or loop made them."""

    def __init__(self, dispatcher: Dispatcher, slots: Sequence[StateSlot], caching: Caching, reserve: int) -> None:
        self._dispatcher, self._caching, self._reserved = dispatcher, caching, reserve * caching.position_bytes
        self._name = object()
        """Stands for it in the count of memory, which must not keep it alive."""
        self._changes = VariableChanges(release := partial(caching.memory.release, self._name))
        if caching.position_bytes:
            weakref.finalize(self._changes, release).atexit = False
        self.variables = [VariableState(slot, self._changes) for slot in slots]
        self._blanks = [None] * state_ports(slots)[0]
        self._own = min(slot.input_index for slot in slots)
        self._lock = threading.RLock()
        self._turn: Call | None = None
        self._line: OrderedDict[Call, list[Any]] = OrderedDict()
        # Each of these is the count of changes at some moment, and holds only until the next change.
        self._fed_at = 0
        self._in_slot_at: int | None = None
        self._not_causal_at: int | None = None

    def submit(self, call: Call, inputs: list[Any]) -> bool:
        """Like `Dispatcher.submit`. The call must `leave`, however it ends."""
        with self._lock:
            if self._turn is None:
                self._turn = call
                return self._dispatcher.submit(call, self._if_admitted(call, inputs))
            self._dispatcher.submit(call, None)
            self._line[call] = inputs
        return False

    def _if_admitted(self, call: Call, inputs: list[Any]) -> list[Any] | None:
        """The call's values, or None if it must wait for memory."""
        caching = self._caching
        if caching.position_bytes and self._name not in caching.memory:
            size = max(self._reserved or caching.first_bytes(inputs), self._array_bytes())
            if not caching.memory.admit(self._name, size, partial(self._resume, call, inputs)):
                return None
        return self._with_state(call, inputs)

    def _array_bytes(self) -> int:
        return size_of([variable.held for variable in self.variables if variable.held is not None])

    def _resume(self, call: Call, inputs: list[Any]) -> None:
        with self._lock:
            values = self._with_state(call, inputs) if self._turn is call else None
        if values is not None:
            self._dispatcher.enqueue(call, values)

    def _with_state(self, call: Call, inputs: list[Any]) -> list[Any]:
        """It also gives the call the route on which its state grows in place, if that can take it."""
        variant, own, self._fed_at = self._caching.in_place, self._own, self._changes.count
        if overrides := inputs[own:]:  # they go after the state, on a route that the call has already
            del inputs[own:]
        # A profile is of the model's own nodes.
        is_plain = overrides or self._fed_at == self._not_causal_at or self._dispatcher.options.profiling
        route = self._caching.route if variant and not is_plain and variant.takes(inputs) else None
        if route and self._fed_at == self._in_slot_at and type(first := self.variables[0].held) is _InSlot:
            call.route = route
            return [*inputs, first.caches.cached]
        self._in_slot_at = None
        inputs += self._blanks
        for variable in self.variables:
            variable.feed(inputs)
        if variant:
            arrays = inputs[own:] = [each.to_array() if type(each) is _InSlot else each for each in inputs[own:]]
            if route and variant.fits_a_slot(arrays):
                call.route = route
                return [*inputs[:own], arrays if arrays[0].shape[-2] else Cached()]
        inputs += overrides
        return inputs

    def leave(self, call: Call, outputs: Sequence[Any] | None) -> None:
        """With outputs, the state moves on. Without, it stays as it was."""
        with self._lock:
            if self._turn is not call:
                self._line.pop(call, None)
                return
            self._roll_back(call) if outputs is None else self._commit(call, outputs)
            if self._caching.position_bytes and (outputs is None or not self._changes.filled):
                self._caching.memory.withdraw(self._name, releases=not self._changes.filled)
            while self._line and next(iter(self._line)).state >= DONE:
                self._line.popitem(last=False)
            following = self._line.popitem(last=False) if self._line else None
            self._turn = following and following[0]
            values = following and self._if_admitted(*following)
        if following and values is not None:
            self._dispatcher.enqueue(following[0], values)

    def _roll_back(self, call: Call) -> None:
        if call.route is self._caching.route:
            call.values = []  # it may be kept, and must not keep the slot
        for variable in self.variables:
            variable.roll_back()

    def _commit(self, call: Call, outputs: Sequence[Any]) -> None:
        call.outputs = []  # `start_async` keeps its call, which must not keep the state
        state = outputs[-1] if call.route is self._caching.route else None
        if isinstance(state, Cached):
            size = state.length * self._caching.position_bytes
            self._commit_slot(outputs[:-1], state)
        else:
            if state is not None:
                outputs, self._not_causal_at = [*outputs[:-1], *state], self._fed_at
                self._leave_slot()
            for variable in self.variables:
                variable.commit(outputs)
            size = self._caching.position_bytes and self._array_bytes()
        if self._caching.position_bytes and self._changes.filled:
            self._caching.memory.hold(self._name, max(size, self._reserved))

    def _commit_slot(self, outputs: Sequence[Any], state: Cached) -> None:
        if self._in_slot_at is None:
            caches, self._in_slot_at = _Caches(state), self._fed_at
            outputs = [*outputs, *(_InSlot(caches, index) for index in range(len(self.variables)))]
            for variable in self.variables:
                variable.commit(outputs)
            return
        # A variable that the user has set or reset meanwhile has no handle any more, and keeps what it was given.
        if handle := next((each.held for each in self.variables if type(each.held) is _InSlot), None):
            handle.caches.cached = state

    def _leave_slot(self) -> None:
        """Each variable that is still in it is to take the array that the step has made."""
        for variable in self.variables if self._in_slot_at is not None else ():
            if type(variable.held) is _InSlot:
                variable.expect_result()
        self._in_slot_at = None

    @property
    def is_busy(self) -> bool:
        return self._turn is not None
