"""What this process holds, on Linux."""

import os
from pathlib import Path


def _megabytes(key):
    lines = (line.split() for line in Path("/proc/self/smaps_rollup").read_text().splitlines())
    return next(int(words[1]) for words in lines if words[0] == key) * 1024 / 1e6


def resident_megabytes():
    return _megabytes("Rss:")


def anonymous_megabytes():
    return _megabytes("Anonymous:")


def thread_ids():
    """A runtime's own are among them."""
    return set(os.listdir("/proc/self/task"))
