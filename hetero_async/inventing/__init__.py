"""Plausible inputs for a trial run: sizes and values that the model accepts, and that real calls might have."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import InputError, StageError
from ..graph.model import Model
from ..graph.types import BYTES, OptionalType, Port, TensorType, type_of
from ..planning.plan import Plan, ports_of
from .guesses import Guess, guess_for
from .solving import Link, solved

__all__ = ["blaming_invention", "invent", "invent_for", "listed", "notice"]


def invent_for(
    source: Model | Plan | Sequence[Port], given: Mapping[str, Any] | None = None, **wishes: Any
) -> dict[str, Any]:
    """Ports alone say nothing of what the nodes need, so then only their names and types count."""
    if isinstance(source, Model):
        ports = ports_of(source.inputs)
        return invent(ports, [(source, [port.name for port in ports])], given, **wishes)
    if isinstance(source, Plan):
        own = min((slot.input_index for slot in source.states), default=len(source.inputs))
        return invent(source.inputs[:own], [(stage.model, stage.reads) for stage in source.stages], given, **wishes)
    return invent(source, (), given, **wishes)


def invent(
    ports: Sequence[Port],
    chain: Sequence[Link],
    given: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    like: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    length: int | None = None,
    blank_bytes: bool = False,
) -> dict[str, Any]:
    """The inputs that are not `given`, to go with those that are.

    `like` fixes sizes by the name of a dimension, and `shapes` by that of an input. `length` is of a text or sound.
    Nothing says what format bytes have, so they are refused, unless `blank_bytes` says that nothing will read them.
    """
    given = given or {}
    shapes = {**(shapes or {}), **{name: value.shape for name, value in given.items() if hasattr(value, "shape")}}
    pairs = (zip(port.shape or (), shapes[port.name], strict=False) for port in ports if port.name in shapes)
    named = {port.shape[0]: 1 for port in ports if port.shape and port.shape[1:] and isinstance(port.shape[0], str)}
    named |= {dim: size for each in pairs for dim, size in each if isinstance(dim, str)}
    missing = [port for port in ports if port.name not in given]
    if not missing:
        return {}
    guesses: list[Guess] = []
    for port in ports:
        shape = shapes.get(port.name, port.shape)
        is_opaque = port.dtype == BYTES and port in missing and not blank_bytes
        if isinstance(port.type, TensorType) and shape is not None and port.dtype is not None and not is_opaque:
            guesses.append(guess_for(port, shapes.get(port.name), named, like or {}, length))
            guesses[-1].given = given.get(port.name)
        elif port in missing and not isinstance(port.type, OptionalType):
            raise InputError(f"no value can be invented for input {port}: give one")
    arrays = solved(guesses, chain, np.random.default_rng(seed))
    return {port.name: arrays.get(port.name) for port in missing}


@contextmanager
def blaming_invention(invented: Mapping[str, Any], remedy: str) -> Iterator[None]:
    """A call's error then says that its inputs were invented, and how to give real ones."""
    try:
        yield
    except (InputError, StageError) as error:
        if invented:
            error.args = (f"{error}\n{notice(invented, remedy)}",)
        raise


def notice(invented: Mapping[str, Any], remedy: str) -> str:
    return f"These inputs were invented: {listed(invented)}. Give real ones with {remedy}."


def listed(inputs: Mapping[str, Any], most: int = 6) -> str:
    shown = [f"{name}: {type_of(value)}" for name, value in inputs.items() if value is not None]
    return ", ".join(shown[:most]) + f" and {len(shown) - most} more" * (len(shown) > most)
