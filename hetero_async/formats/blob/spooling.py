"""Where the bytes that are read from a stream are kept."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

import numpy as np

ALIGNMENT = 64
"""Runtimes copy weights that lie otherwise."""

LARGE_BYTES = 4 << 20
"""From here on bytes are kept in a private file, where those that nothing reads take no memory."""


def spooled(pieces: Iterator[bytes], length: int) -> memoryview:
    """The pieces, which must add up to this length, end to end and read-only."""
    if length < LARGE_BYTES:
        return _in_memory(pieces, length)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
        except OSError:
            return _in_memory(pieces, length)
        for piece in pieces:
            try:
                written = file.write(piece)
            except OSError:
                written = 0
            if written < len(piece):  # the disk is full
                file.seek(0)
                so_far = iter(lambda: file.read(LARGE_BYTES), b"")
                return _in_memory(chain(so_far, [piece[written:]], pieces), length)
        return memoryview(mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ))


def _in_memory(pieces: Iterable[bytes], length: int) -> memoryview:
    room = np.empty(length + ALIGNMENT, np.uint8)
    whole, filled = room[-room.ctypes.data % ALIGNMENT :][:length].data, 0
    for piece in pieces:
        whole[filled : filled + len(piece)] = piece
        filled += len(piece)
    return whole.toreadonly()
