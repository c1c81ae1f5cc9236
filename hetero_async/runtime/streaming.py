"""`map`: a bounded window of calls over a source of frames, with results in order."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import Any

import anyio

from ..errors import RequestError
from ..graph.arrays import size_of
from .awaiting import outcome
from .call import Call
from .inputs import InputReader
from .mailbox import Action, own_mailbox
from .outputs import Outputs
from .pipeline import Pipeline

_WINDOW_BYTES = 32 << 20
_WIDEST_WINDOW = 64
_SLOW_SOURCE_SECONDS = 0.5e-3


class Window:
    def __init__(self, pipeline: Pipeline, reader: InputReader, priority: float) -> None:
        self.calls: deque[Call] = deque()
        self.ended = False
        self.error: BaseException | None = None
        """What ended the source. It is raised after the results that came before it."""
        self._pipeline = pipeline
        self._reader = reader
        self._priority = priority
        self._width = 0

    @property
    def has_room(self) -> bool:
        return not self.ended and len(self.calls) < (self._width or 1)

    @property
    def has_result(self) -> bool:
        return bool(self.calls) and (self.calls[0].done or self.calls[0].runs_here)

    def add(self, frame: Any) -> None:
        pipeline, inputs = self._pipeline, self._reader.copy(frame)
        self._width = self._width or self._width_for(size_of(inputs))
        call = pipeline.new_call(pipeline.route, self._priority)
        pipeline.submit(call, inputs, bounded=True)
        self.calls.append(call)
        if not call.runs_here:  # cheap calls gather until the first of them is awaited, and then run as a batch
            pipeline.start(call)

    def _width_for(self, frame_bytes: int) -> int:
        """Two calls for each stream, or enough for batches if the frames are small."""
        pipeline = self._pipeline
        for_batches = min(_WIDEST_WINDOW, _WINDOW_BYTES // (frame_bytes or 1))
        is_roomy = pipeline.batches or pipeline.route.needs_loop
        return pipeline.options.max_in_flight or max(2 * pipeline.slots, for_batches if is_roomy else 0)

    def abandon(self) -> None:
        self.ended = True
        for call in self.calls:
            self._pipeline.end(call)


class _Puller:
    """Takes frames from a plain iterable between results."""

    def __init__(self, window: Window, frames: Iterable[Any]) -> None:
        self._window = window
        self._frames = iter(frames)
        self._is_slow = False

    async def fill(self) -> None:
        window = self._window
        try:
            # A slow source must not hold back a result that is at hand.
            while window.has_room and not (self._is_slow and window.has_result):
                start = perf_counter()
                frame = next(self._frames)
                self._is_slow = perf_counter() - start > _SLOW_SOURCE_SECONDS
                window.add(frame)
        except Exception as error:
            window.ended, window.error = True, None if isinstance(error, StopIteration) else error

    def stop(self) -> None:
        pass


class _Feeder:
    """Takes frames in a task of its own, so that results keep coming while the source waits."""

    def __init__(self, window: Window, frames: AsyncIterable[Any]) -> None:
        self._window = window
        self._mailbox = own_mailbox()
        self._wake_feeder: Action = bool
        self._wake_reader: Action = bool
        cancel = self._mailbox.spawn(partial(self._feed, frames), copy_context(), self._end)
        self.stop = partial(self._mailbox.post, cancel)

    async def _feed(self, frames: AsyncIterable[Any]) -> None:
        window = self._window
        try:
            async for frame in frames:
                if window.ended:
                    return
                window.add(frame)
                self._wake_reader()
                while not window.has_room:
                    self._wake_feeder, room = self._mailbox.signal()
                    await room
        except (anyio.get_cancelled_exc_class(), GeneratorExit):
            raise
        except BaseException as error:
            window.error = error
        window.ended = True

    def _end(self) -> None:
        if not self._window.ended:
            self._window.ended, self._window.error = True, RequestError("the source of frames was cancelled")
        self._wake_reader()

    async def fill(self) -> None:
        self._wake_feeder()
        while not (self._window.calls or self._window.ended):
            self._wake_reader, filled = self._mailbox.signal()
            await filled


async def stream(
    pipeline: Pipeline,
    window: Window,
    frames: Iterable[Any] | AsyncIterable[Any],
    wrap: Callable[[list[Any]], Outputs],
) -> AsyncGenerator[Outputs, None]:
    source = _Feeder(window, frames) if isinstance(frames, AsyncIterable) else _Puller(window, frames)
    try:
        while True:
            await source.fill()
            if not window.calls:
                break
            outputs = wrap(await outcome(pipeline, window.calls[0]))
            window.calls.popleft()
            yield outputs
    finally:
        source.stop()
        pipeline.safely(window.abandon)
    await anyio.lowlevel.checkpoint()
    if window.error:
        raise window.error
