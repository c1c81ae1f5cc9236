"""Static int8 models from example inputs."""

from .quantiser import Quantiser

__all__ = ["Quantiser"]
