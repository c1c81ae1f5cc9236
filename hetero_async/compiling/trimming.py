"""Giving back the memory that compiling or checking a stage has left behind."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from time import monotonic

from ..device import Program
from ..graph.arrays import size_of
from ..graph.types import Array
from ..memory import HEAVY_BYTES, drop_pages, page_out, return_freed_memory
from .builder import Job, builder
from .programs import Build

SOON = 1.0
"""Seconds to wait when the weights are likely to be read again."""


class Trimmer:
    """One stage's. It works in the background, since writing the weights takes about a second for each gigabyte."""

    def __init__(self, owner: object, builds: Callable[[], Sequence[Build]]) -> None:
        self._owner, self._builds = owner, builds
        self._job: Job | None = None
        self._is_closed = False

    def order(self, delay: float) -> None:
        if (earlier := self._job) and earlier.due <= monotonic() + delay and builder.is_waiting(earlier):
            return
        if size_of(self._spare_weights()) >= HEAVY_BYTES:
            with suppress(RuntimeError):  # no thread is to be had, which must not fail a call
                job = self._job = builder.submit(self._owner, self._tidy, delay)
                if earlier:
                    builder.cancel(earlier)
                if self._is_closed:
                    builder.cancel(job)

    def _programs(self) -> list[Program]:
        return [program for build in self._builds() if isinstance(program := build.program, Program)]

    def _spare_weights(self) -> list[Array]:
        return [array for program in self._programs() for array in program.spare_weights()]

    def _tidy(self) -> None:
        for program in self._programs():  # a check may have run a far larger batch than calls will
            program.trim()
        return_freed_memory()
        page_out(self._spare_weights(), lambda: self._is_closed or builder.is_wanted)
        if builder.is_wanted:  # a variant goes first
            self.order(0.0)

    def close(self) -> None:
        self._is_closed = True
        if self._job:
            builder.cancel(self._job)
            drop_pages(self._spare_weights())  # the plan still holds them
