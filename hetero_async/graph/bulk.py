"""Making many nodes at once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """None of a growing graph is garbage, yet the collector would walk it again and again: half the time."""
    if was_on := gc.isenabled():  # only who turns it off turns it on, however threads interleave
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
