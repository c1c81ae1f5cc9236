"""How much a server takes from its clients."""

import math
from typing import Any

from attrs import Attribute, field, frozen

from .. import ConfigError, Overloaded

MAX_RANK = 32
"""Of a declared shape, and so the deepest nesting of JSON data."""
MAX_TENSORS = 4096
MAX_STRINGS = 1 << 18
"""The elements of one request's BYTES tensors. Each becomes an object."""
MAX_NAME_LENGTH = 1024
MAX_HEADER_BYTES = 1 << 16
MAX_CONNECTIONS = 4096
MAX_CONTROL_BYTES = 1 << 20
"""Of any request other than inference."""
LARGE_JSON_BYTES, LARGE_BODY_BYTES = 1 << 18, 1 << 21
"""These take a few milliseconds to read."""
LARGE_ANSWER_ELEMENTS = 1 << 17
"""These take a few milliseconds to write as JSON."""


def _limit(default: float, least: float) -> Any:
    def check(limits: object, limit: "Attribute[float]", value: Any) -> None:
        if type(value) not in (int, type(default)) or not least <= value < math.inf:
            kind = "an integer" if isinstance(default, int) else "a number"
            raise ConfigError(f"{limit.name} must be {kind} of at least {least}, not {value!r}")

    return field(default=default, validator=check)


@frozen(kw_only=True)
class Limits:
    max_body_bytes: int = _limit(64 << 20, 1)
    """Of a request, both as sent and decompressed."""
    max_json_bytes: int = _limit(16 << 20, 1)
    """Of the part of it that must be parsed: all but binary tensors."""
    max_buffered_bytes: int = _limit(1 << 30, 1)
    """Of all the requests that are held at one time."""
    read_seconds: float = _limit(30.0, 0.01)
    """For a request to arrive whole."""
    drain_seconds: float = _limit(30.0, 0)
    """For calls and sequences to end when the server stops."""
    max_queued: int = _limit(1024, 0)
    max_sequences: int = _limit(1024, 1)
    sequence_idle_seconds: float = _limit(60.0, 0.000001)


MODEL_LIMITS = ("max_queued", "max_sequences", "sequence_idle_seconds")
"""These count for each model, which may have its own."""


class ByteBudget:
    """The bytes of the requests that are held now."""

    def __init__(self, total: int) -> None:
        self._free = total

    def take(self, count: int) -> None:
        if count > self._free:
            raise Overloaded("the server holds too many bytes of requests: try again later")
        self._free -= count

    def give_back(self, count: int) -> None:
        self._free += count
