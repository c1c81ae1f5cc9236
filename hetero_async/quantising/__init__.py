"""Static int8 models from example inputs."""

from .quantiser import Codes, Quantiser

__all__ = ["Codes", "Quantiser"]
