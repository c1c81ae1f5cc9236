"""The proof that calls may share a run."""

from .apart import set_apart
from .proving import plan_legs

__all__ = ["plan_legs", "set_apart"]
