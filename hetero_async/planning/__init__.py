"""Placement, splitting and the proof that calls may be batched: pure functions that return a Plan."""
