"""The calls that candidates are timed on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from attrs import Factory, frozen

from ..api.inputs import InputReader
from ..errors import ConfigError, InputError
from ..planning.plan import Plan

MOST_TIMED = 8
_MOST = 64

_Item = TypeVar("_Item")


class UserCall(NamedTuple):
    outputs: Sequence[Any]
    seconds: float = 0.0
    core_seconds: float = 0.0


@frozen(eq=False)
class Example:
    values: Sequence[Any]
    """For each of a plan's inputs, state included."""
    user_calls: dict[str, UserCall] = Factory(dict)
    """What each Python function made of it, by node. No function is called twice for one example."""


def evenly(items: Sequence[_Item], most: int) -> list[_Item]:
    count = min(most, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def read_examples(given: Any, plan: Plan) -> list[Example]:
    """One set of inputs or a list of sets. Of many, some are taken evenly. State is as in a first call."""
    if given is None:
        raise ConfigError("to plan with placement='measured', give example_inputs; compile_model can do without")
    own = min((slot.input_index for slot in plan.states), default=len(plan.inputs))
    reader = InputReader(plan.inputs[:own])
    try:
        chosen = _several(given, reader) or [reader.copy(given)]
    except InputError as error:
        raise InputError(f"example_inputs: {error}") from None
    for values in chosen:
        values += [np.array(True)] * (len(plan.inputs) - own)
        for slot in plan.states:
            values[slot.input_index] = slot.initial_for(values)
    return list(map(Example, chosen))


def _several(given: Any, reader: InputReader) -> list[list[Any]]:
    """A list may also be one set, by position."""
    if not isinstance(given, list | tuple):
        return []
    try:
        return [reader.copy(each) for each in evenly(given, _MOST)]
    except InputError:
        if any(isinstance(each, Mapping) for each in given):
            raise
        return []
