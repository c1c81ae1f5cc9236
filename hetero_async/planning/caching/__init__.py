"""Rewriting a decoder so that its attention reads and extends each stream's cache in place."""

from .rewriting import CachedModel, cached_model, has_caches
from .slotting import CacheType, run_inputs

__all__ = ["CacheType", "CachedModel", "cached_model", "has_caches", "run_inputs"]
