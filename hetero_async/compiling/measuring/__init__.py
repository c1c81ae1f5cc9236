"""Placement by measurement: candidates are compiled, checked against a reference, and raced on example inputs."""

from .contest import evenly, measure

__all__ = ["evenly", "measure"]
