"""Memory for weights, which can leave the resident set once a runtime has its own copy of them.

It starts as ordinary memory, since reading a model into a file takes several times as long. `page_out` later
writes it to a private, unlinked file, and maps that in its place, so every array keeps its address and contents.
"""

import ctypes
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

HEAVY_BYTES = 4 << 20
"""Weights that are lighter in all are not worth any trouble."""

_SMALLEST_MAPPING = 256 << 10  # a process may have only so many
_CACHE_LINE = 64
_PIECE_BYTES = 64 << 10  # the kernel keeps what one write brings in one piece, and maps all of it for one byte
_HEAP_BYTES, _BLOCKS = 64 << 20, 64
_MAP_FIXED = 0x10
_IN_MEMORY = ("tmpfs", "ramfs")
_IS_LINUX = sys.platform == "linux"


class _Pages(mmap.mmap):
    has_file = False


def room(size: int, *, huge_pages: bool = True) -> NDArray[np.uint8]:
    """Bytes to be filled once, before anything else sees them. They start on a cache line, as kernels like."""
    if size < _SMALLEST_MAPPING:
        plain = np.empty(size + _CACHE_LINE, np.uint8)
        return plain[-plain.ctypes.data % _CACHE_LINE :][:size]
    try:
        pages = _Pages(-1, size, access=mmap.ACCESS_COPY)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size:,} bytes") from error
    if huge_pages and _IS_LINUX and size >= HEAVY_BYTES:  # as NumPy does
        with suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


def copied_to_room(array: NDArray[Any]) -> NDArray[Any]:
    copy = room(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_to_room(path: Path, offset: int = 0, size: int | None = None) -> NDArray[np.uint8]:
    """By default up to the file's end. It is shorter than `size` if the file is."""
    with path.open("rb") as file:
        data = room(os.fstat(file.fileno()).st_size - offset if size is None else size)
        file.seek(offset)
        return data[: file.readinto(data.data)]


def page_out(arrays: Iterable[NDArray[Any]], is_cancelled: Callable[[], bool] = bool) -> None:
    """Of those that lie in a `room`. They can be read meanwhile, and a later read brings back the pages it needs.

    Without a disk to write to, they stay as they are. For one thread at a time.
    """
    mappings = _mappings_of(arrays)
    if unwritten := [pages for pages in mappings if isinstance(pages, _Pages) and not pages.has_file]:
        with suppress(OSError):
            _move_to_file(unwritten, is_cancelled)
    _drop(mappings)


def drop_pages(arrays: Iterable[NDArray[Any]]) -> None:
    """The quick part of `page_out`: for those that have a file already."""
    _drop(_mappings_of(arrays))


def return_freed_memory() -> None:
    """glibc keeps what is freed in the middle of its heaps, which for a runtime's buffers is most of it."""
    if _IS_LINUX and hasattr(libc := _libc(), "malloc_trim"):
        # malloc_trim skips the end of a thread's own heap, so allocate past that end and keep the last block.
        quick = _libc(ctypes.PyDLL)  # which keeps the GIL, since getting it back can take milliseconds
        *blocks, last = [quick.malloc(_HEAP_BYTES // _BLOCKS) for _ in range(_BLOCKS)]
        for block in blocks:
            quick.free(block)
        libc.malloc_trim(ctypes.c_size_t(0))
        quick.free(last)


def _mappings_of(arrays: Iterable[Any]) -> list[mmap.mmap]:
    found = {}
    for owner in arrays if _IS_LINUX else ():
        while isinstance(owner, np.ndarray | memoryview):
            owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
        if isinstance(owner, mmap.mmap):
            found[id(owner)] = owner
    return list(found.values())


def _drop(mappings: Iterable[mmap.mmap]) -> None:
    for pages in mappings:
        if pages.has_file if isinstance(pages, _Pages) else memoryview(pages).readonly:
            with suppress(OSError):  # the process has locked its memory
                pages.madvise(mmap.MADV_DONTNEED)


def _move_to_file(mappings: Sequence[_Pages], is_cancelled: Callable[[], bool]) -> None:
    folder = _folder_on_disk()
    if folder is None or shutil.disk_usage(folder).free < 2 * sum(map(len, mappings)):  # others need room too
        return
    with tempfile.TemporaryFile(dir=folder, prefix="hetero-async-") as file:
        for pages in mappings:
            offset = file.seek(-file.tell() % mmap.PAGESIZE, os.SEEK_CUR)
            for start in range(0, len(pages), _PIECE_BYTES):
                if is_cancelled():
                    return
                file.write(memoryview(pages)[start : start + _PIECE_BYTES])
            file.flush()
            map_over(np.frombuffer(pages, np.uint8).ctypes.data, len(pages), file, offset, writable=True)
            pages.has_file = True


def map_over(address: int, length: int, file: IO[bytes], offset: int, *, writable: bool = False) -> None:
    """It is one step for other threads. Python cannot map at a given address, but unmaps whatever is there."""
    protection, flags = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0), mmap.MAP_PRIVATE | _MAP_FIXED
    if _libc().mmap(address, length, protection, flags, file.fileno(), offset) != address:
        raise OSError("the file cannot be mapped")


def mapped(file: IO[bytes], offset: int, length: int) -> mmap.mmap:
    """Read-only. Python's own mapping would keep a descriptor open until the collector frees the weights."""
    if not _IS_LINUX:
        return mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=offset)
    area = mmap.mmap(-1, length, mmap.MAP_PRIVATE, mmap.PROT_READ)
    map_over(np.frombuffer(area, np.uint8).ctypes.data, length, file, offset)
    return area


def private_file() -> IO[bytes]:
    """Unlinked, unbuffered, and on a disk if there is one to write to."""
    return tempfile.TemporaryFile(buffering=0, dir=_folder_on_disk() if _IS_LINUX else None, prefix="hetero-async-")


def _folder_on_disk() -> str | None:
    """Many systems keep /tmp in memory, where a file saves nothing. With TMPDIR set, no other is tried."""
    folders = [tempfile.gettempdir(), *([] if os.environ.get("TMPDIR") else ["/var/tmp"])]
    return next((each for each in folders if os.access(each, os.W_OK) and not _is_in_memory(each)), None)


def _is_in_memory(folder: str) -> bool:
    device = os.stat(folder).st_dev
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
            return line.partition(" - ")[2].split()[0] in _IN_MEMORY
    return False


@cache
def _libc(kind: type[ctypes.CDLL] = ctypes.CDLL) -> Any:
    libc = kind(None)
    libc.mmap.restype = libc.malloc.restype = ctypes.c_void_p
    libc.malloc.argtypes, libc.free.argtypes = [ctypes.c_size_t], [ctypes.c_void_p]
    libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
    return libc
