"""What the variants of one stage have in common."""

from collections.abc import Callable, Sequence

from attrs import frozen

from .findings import Section
from .hosts import Hosts


@frozen
class Context:
    label: str
    """Names the stage in notes."""
    hosts: Hosts
    input_names: Sequence[str]
    """For errors: each input as the caller knows it."""
    records: Section | None = None
    verify_seconds: float = 0.0
    """For all the checks of one variant. 0 turns the self-check off."""
    is_gated: bool = True
    """False for a packed model, since each of its calls has passed the gate of the model that it was made from."""
    is_closed: Callable[[], bool] = bool
    trim: Callable[[float], object] = bool
    """To be called when the reference has read the weights, with the seconds for which they may well stay."""
