"""Placement by measurement: candidates are compiled, checked against a reference, and raced on example inputs."""

from .contest import measure

__all__ = ["measure"]
