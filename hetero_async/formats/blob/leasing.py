"""Reading a file's weights where they lie, while they are copied to where nobody can change them.

A compiled model needs a private copy, and making one takes as long as a runtime takes to start. So the two overlap.
Linux can lease a file, which makes any writer wait. Under a lease the file itself is mapped, and each piece that
has been copied is mapped in its place, at the same address. The lease ends with the last piece.
"""

import ctypes
import mmap
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np

from ...errors import ModelError
from ...forking import delays_fork
from ...memory import map_over, mapped, private_file
from ...threads import start_thread

_PIECE_BYTES = 32 << 20
_MOST_BYTES = 2 << 30
"""A writer waits only so long, 45 s by default, and the copy must be done well before that."""

_LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x2FC12FC1, 0x01021994, 0x794C7630}
"""ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. A lease cannot stop a writer on another machine."""

_MADV_POPULATE_READ = 22


class _Piece(NamedTuple):
    area: mmap.mmap
    """It unmaps the piece when it is freed."""
    address: int
    offset: int
    length: int


class _Check(NamedTuple):
    part: memoryview
    run: Callable[[memoryview], None]
    done: threading.Event


class LeasedFile:
    """What `map_next` gives outlives the open file once `end` has returned, unless that fails."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._leased_as: tuple[int, int] | None = None
        self._pieces: deque[_Piece] = deque()
        self._copier: threading.Thread | None = None
        self._checks: list[_Check] = []
        self._is_helped = False
        self._failure: Exception | None = None

    def map_next(self, length: int, check: Callable[[memoryview], None]) -> memoryview | None:
        """The next bytes, or None if that is not safe and they have to be read. `check` runs in the background."""
        offset = self._file.tell()
        if not self._leased_as and _lease(self._file):
            self._leased_as = _size_and_time(self._file)
        if not self._leased_as or offset + length > self._leased_as[0]:
            return None
        lead = offset % mmap.PAGESIZE
        offset, length = offset - lead, length + lead
        try:
            area = mapped(self._file, offset, length)
            area.madvise(_MADV_POPULATE_READ)  # a failing disk raises here, where reading would end the process
        except OSError:
            return None
        address = np.frombuffer(area, np.uint8).ctypes.data
        for at in range(0, length, _PIECE_BYTES):
            self._pieces.append(_Piece(area, address + at, offset + at, min(_PIECE_BYTES, length - at)))
        self._file.seek(offset + length)
        borrowed = memoryview(area)[lead:]
        self._checks.append(_Check(borrowed, check, threading.Event()))
        return borrowed

    def start(self) -> None:
        """After the last `map_next`."""
        if self._pieces:
            self._copier = start_thread(self._check_and_copy, "copier")
        else:
            self._release()

    def await_checks(self, only: memoryview | None = None) -> None:
        for check in self._checks:
            if only is None or check.part is only:
                check.done.wait()
        if self._failure:
            raise self._failure

    def end(self) -> Exception | None:
        """Help to finish the copy, before the file is closed. Returns what went wrong, if anything."""
        self._is_helped = True
        try:
            self._copy()
        finally:
            if self._copier:
                self._copier.join()
            self._release()
        return self._failure

    def _check_and_copy(self) -> None:
        for check in reversed(self._checks):  # the weights come first in a blob, and are needed last
            try:
                check.run(check.part)
            except Exception as error:
                self._failure = error
            check.done.set()
        self._copy()
        if not self._is_helped:  # otherwise the other thread may still be at a piece
            self._release()

    @delays_fork  # a child would keep the file itself
    def _copy(self) -> None:
        with suppress(IndexError):
            while True:
                piece = self._pieces.popleft()
                try:
                    _make_private(piece, self._file)
                except Exception as error:
                    self._failure = error

    def _release(self) -> None:
        leased_as, self._leased_as = self._leased_as, None
        if leased_as and not _unlease(self._file) and _size_and_time(self._file) != leased_as:
            self._failure = ModelError("it was overwritten while it was being read")


def _size_and_time(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _lease(file: IO[bytes]) -> bool:
    """It is refused if the file is open for writing, or is another user's."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32 or _size_and_time(file)[0] > _MOST_BYTES:
        return False
    import fcntl
    import resource

    # The copy must be sure of somewhere to go, and `ulimit -f` holds for files in memory too.
    if not hasattr(os, "memfd_create") or 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < _PIECE_BYTES:
        return False
    status = (ctypes.c_long * 32)()
    if ctypes.CDLL(None).fstatfs(file.fileno(), status) or status[0] not in _LOCAL_FILE_SYSTEMS:
        return False
    try:
        # A waiting writer is announced by a signal. Send it to nobody, and until then make it one that is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETOWN, 0)
    except OSError:
        return False
    return True


def _unlease(file: IO[bytes]) -> bool:
    """False if a writer has run out of patience, and so ended the lease already."""
    import fcntl

    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True


def _make_private(piece: _Piece, source: IO[bytes]) -> None:
    try:
        _move(piece, source, private_file())
    except OSError:  # the temporary folder is full or read-only
        _move(piece, source, open(os.memfd_create("weights"), "r+b", buffering=0))  # noqa: SIM115


def _move(piece: _Piece, source: IO[bytes], private: IO[bytes]) -> None:
    with private:
        copied = 0
        while copied < piece.length:
            count = os.sendfile(private.fileno(), source.fileno(), piece.offset + copied, piece.length - copied)
            if not count:
                raise ModelError("it was cut short while it was being read")
            copied += count
        map_over(piece.address, piece.length, private, 0)
