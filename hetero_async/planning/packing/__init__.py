"""Letting calls of any length share a run: their positions are laid end to end, with no padding."""

from .rewriting import Packing
from .verdict import length_axes, packing_of, refusal_of

__all__ = ["Packing", "length_axes", "packing_of", "refusal_of"]
