"""Where the bytes from a stream are kept. Many go to a private file, where unread ones take no memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain

from ...memory import HEAVY_BYTES, mapped, private_file, room


def spooled(pieces: Iterator[bytes], length: int) -> memoryview:
    """The pieces, which must add up to this length, end to end and read-only."""
    if length < HEAVY_BYTES:
        return _in_memory(pieces, length)
    with ExitStack() as stack:
        try:
            file = stack.enter_context(private_file())
        except OSError:
            return _in_memory(pieces, length)
        for piece in pieces:
            try:
                written = file.write(piece)
            except OSError:
                written = 0
            if written < len(piece):  # the disk is full
                file.seek(0)
                so_far = iter(lambda: file.read(HEAVY_BYTES), b"")
                return _in_memory(chain(so_far, [piece[written:]], pieces), length)
        return memoryview(mapped(file, 0, length))


def _in_memory(pieces: Iterable[bytes], length: int) -> memoryview:
    whole, filled = room(length).data, 0
    for piece in pieces:
        whole[filled : filled + len(piece)] = piece
        filled += len(piece)
    return whole.toreadonly()
