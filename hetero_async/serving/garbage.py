"""Full collections: none while a server only answers calls, and one after a version has closed."""

import gc

_YOUNG_OBJECTS = 10_000  # more than many open requests hold, which would otherwise be walked again and again

_is_frozen = False


def freeze() -> None:
    """Or each full collection would walk the models' graphs, while every caller waits. Not for a mounted app."""
    global _is_frozen
    _is_frozen = True
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)


def collect() -> None:
    """A graph has cycles, so nothing else frees its weights."""
    if _is_frozen:
        gc.unfreeze()
    gc.collect()
    if _is_frozen:
        gc.freeze()
