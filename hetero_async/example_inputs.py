"""The user's example inputs, as the values of a plan's inputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .api.inputs import InputReader
from .compiling.measuring import evenly
from .errors import ConfigError, InputError
from .planning.plan import Plan

_MOST = 8


def read_examples(given: Any, plan: Plan) -> list[list[Any]]:
    """One set of inputs or a list of sets. Of many, a few are taken evenly. State is as in a first call."""
    if given is None:
        raise ConfigError("placement='measured' needs example_inputs")
    own = min((slot.input_index for slot in plan.states), default=len(plan.inputs))
    reader = InputReader(plan.inputs[:own])
    try:
        sets = _several(given, reader) or [reader.copy(given)]
    except InputError as error:
        raise InputError(f"example_inputs: {error}") from None
    chosen = evenly(sets, _MOST)
    for values in chosen:
        values += [np.array(True)] * (len(plan.inputs) - own)
        for slot in plan.states:
            values[slot.input_index] = slot.initial_for(values)
    return chosen


def _several(given: Any, reader: InputReader) -> list[list[Any]]:
    """A list may also be one set, by position."""
    if not isinstance(given, list | tuple):
        return []
    try:
        return [reader.copy(each) for each in given]
    except InputError:
        if any(isinstance(each, Mapping) for each in given):
            raise
        return []
