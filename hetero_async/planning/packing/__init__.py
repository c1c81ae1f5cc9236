"""Letting calls of any length share a run: their positions are laid end to end, with no padding."""

from .rewriting import Packing
from .sizes import Hint, follow_sizes, hints_about
from .verdict import added_operators, hints_by_stage, length_axes, packing_of, refusal_of

__all__ = [
    "Hint",
    "Packing",
    "added_operators",
    "follow_sizes",
    "hints_about",
    "hints_by_stage",
    "length_axes",
    "packing_of",
    "refusal_of",
]
