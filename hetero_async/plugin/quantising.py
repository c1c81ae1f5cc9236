"""For a device that offers static int8 models."""

from ..quantising import Codes

__all__ = ["Codes"]
