"""Sequences, which are lists, and optional values, which may be None."""

from typing import Any

import numpy as np

from .movement import cut, squeeze
from .namespace import INT64, Namespace, Tensor, ints, number
from .registry import kernel


@kernel("SequenceEmpty")
def sequence_empty(xp: Namespace, *, dtype: int = 1) -> list[Tensor]:
    return []


@kernel("SequenceConstruct")
def sequence_construct(xp: Namespace, *items: Tensor) -> list[Tensor]:
    return list(items)


@kernel("SequenceAt")
def sequence_at(xp: Namespace, items: list[Tensor], position: Tensor) -> Tensor:
    return items[number(position)]


@kernel("SequenceLength")
def sequence_length(xp: Namespace, items: list[Tensor]) -> Tensor:
    return xp.asarray(np.array(len(items), INT64))


@kernel("SequenceInsert")
def sequence_insert(xp: Namespace, items: list[Tensor], item: Tensor, position: Tensor = None) -> list[Tensor]:
    at = len(items) if position is None else number(position)
    if abs(at) > len(items):
        raise IndexError(f"position {at} is outside a sequence of {len(items)}")
    return [*items[:at], item, *items[at:]]


@kernel("SequenceErase")
def sequence_erase(xp: Namespace, items: list[Tensor], position: Tensor = None) -> list[Tensor]:
    kept = list(items)
    del kept[-1 if position is None else number(position)]
    return kept


@kernel("ConcatFromSequence")
def concat_from_sequence(xp: Namespace, items: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return (xp.stack if new_axis else xp.concatenate)(items, axis)


@kernel("SplitToSequence")
def split_to_sequence(xp: Namespace, x: Tensor, split: Tensor = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if split is not None and split.ndim:
        return cut(x, axis, ints(split))
    size, total = 1 if split is None else number(split), x.shape[axis]
    parts = cut(x, axis, [min(size, total - start) for start in range(0, total, size)])
    return parts if keepdims or split is not None else [squeeze(xp, part, (axis,)) for part in parts]


@kernel("Optional")
def optional(xp: Namespace, value: Any = None, *, type: Any = None) -> Any:
    return value


@kernel("OptionalHasElement")
def optional_has_element(xp: Namespace, value: Any = None) -> Tensor:
    return xp.asarray(np.array(value is not None))


@kernel("OptionalGetElement")
def optional_get_element(xp: Namespace, value: Any) -> Any:
    if value is None:
        raise ValueError("the optional value is empty")
    return value
