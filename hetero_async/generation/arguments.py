"""Checking what `generate` is given."""

import math
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

from ..errors import InputError


def checked_integer(name: str, value: Any, least: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be an integer of at least {least}, not {value!r:.80}")
    return int(value)


def checked_number(name: str, value: Any, most: float = math.inf) -> float:
    if not isinstance(value, Real) or isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r:.80}")
    if float(value) > most:
        raise InputError(f"{name} must be at most {most}, not {value!r}")
    return float(value)


def checked_ids(name: str, ids: Any, vocabulary: int) -> list[int]:
    """A copy, from a sequence, an array or a tensor."""
    items = ids.tolist() if hasattr(ids, "tolist") else ids
    if not isinstance(items, Iterable) or isinstance(items, str | bytes):
        raise InputError(f"{name} must be a sequence of token ids, not {ids!r:.80}")
    items = list(items)
    for index, item in enumerate(items):
        if type(item) is not int:
            item = items[index] = checked_integer(f"{name}[{index}]", item, 0)
        if not 0 <= item < vocabulary:
            raise InputError(f"{name}[{index}] is {item}, but the model's ids run from 0 to {vocabulary - 1}")
    return items


def checked_prompt(ids: Any, vocabulary: int, context_limit: int | None) -> list[int]:
    if not (prompt := checked_ids("prompt_ids", ids, vocabulary)):
        raise InputError("prompt_ids is empty: give at least one token, such as the model's first-of-text id")
    if context_limit is not None and len(prompt) >= context_limit:
        raise InputError(
            f"the prompt is too long: it has {len(prompt)} tokens, and the model's context holds "
            f"{context_limit} with the answer"
        )
    return prompt
