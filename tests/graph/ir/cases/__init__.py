"""Every lowered operator, across its attributes."""

from . import arithmetic, movement, sequences, windows

_FAMILIES = (*arithmetic.FAMILIES, *movement.FAMILIES, *sequences.FAMILIES, *windows.FAMILIES)
CASES = [layer for family in _FAMILIES for layers in family() for layer in layers]
