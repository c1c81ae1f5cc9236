"""Every error that the library raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class HeteroError(Exception):
    """The root of the library's errors."""


class ModelError(HeteroError):
    """A model or its file is damaged, inconsistent or beyond a limit."""


class ConfigError(HeteroError, ValueError):
    """An option or property is unknown, or its value is not allowed."""


class PlacementError(HeteroError):
    """A node has no device to run on."""


class DeviceError(PlacementError):
    """A device is unknown or cannot start."""


class InputError(HeteroError, ValueError):
    """An input is missing, unknown, or of the wrong type or shape."""


class OperandError(HeteroError):
    """A node was given operands that it cannot take. Callers see it as an InputError."""


class StageError(HeteroError):
    """A stage failed to compile or to run. The device's own error is the `__cause__`."""

    def __init__(self, message: str, stage: int, device: str) -> None:
        super().__init__(message)
        self.stage = stage
        self.device = device

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.stage, self.device)


class RequestError(HeteroError, RuntimeError):
    """A request or compiled model was used in a way that cannot work."""


class Overloaded(HeteroError):
    """The queue holds `max_queued` calls already."""


class ClosedError(HeteroError):
    """The compiled model takes no more calls."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about a misspelt name, or nothing if no known name is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = get_close_matches(str(word).casefold(), by_folded, n=1)
    return f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
