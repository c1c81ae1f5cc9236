"""This device's kernels, which come before the shared ones."""

from ..kernels.registry import Registry
from ..kernels.registry import kernel as shared

kernel = Registry(shared)
