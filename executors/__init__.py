"""The executors that ship with hetero-async."""

from .auto import AutoExecutor
from .exclusive import ExclusiveExecutor
from .immediate import ImmediateExecutor
from .streams import StreamsExecutor

__all__ = ["AutoExecutor", "ExclusiveExecutor", "ImmediateExecutor", "StreamsExecutor"]
