"""`map`: a bounded window of calls over a source of frames, with results in order."""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Iterable
from contextvars import copy_context
from functools import partial
from time import perf_counter
from typing import Any

import anyio

from ..errors import RequestError
from ..graph.arrays import owned, size_of
from ..scheduling.call import DONE, Call
from ..scheduling.route import Route
from ..scheduling.wakers import Action, own_waker
from .awaiting import outcome
from .outputs import Outputs
from .overrides import Overrides
from .parts import Parts

_WINDOW_BYTES = 32 << 20
_WIDEST_WINDOW = 64
_SLOW_SOURCE_SECONDS = 0.5e-3


class Window:
    def __init__(self, parts: Parts, priority: float) -> None:
        self.calls: deque[Call] = deque()
        self.ended = False
        self.error: BaseException | None = None
        """What ended the source. It is raised after the results that came before it."""
        self._dispatcher, self._reader, self._priority = parts.dispatcher, parts.reader, priority
        self._overrides = parts.overrides
        self._sizes: deque[int] = deque()
        self._bytes = 0
        self._gathers = parts.dispatcher.route.is_direct and not parts.dispatcher.route.has_async

    @property
    def has_room(self) -> bool:
        """Two calls for each stream, or enough for batches while the frames are small."""
        dispatcher, count = self._dispatcher, len(self.calls)
        if self.ended or dispatcher.options.max_in_flight:
            return not self.ended and count < (dispatcher.options.max_in_flight or 0)
        return count < 2 * dispatcher.slots or (
            dispatcher.is_roomy and count < _WIDEST_WINDOW and self._bytes < _WINDOW_BYTES
        )

    @property
    def has_result(self) -> bool:
        return bool(self.calls) and (self.calls[0].state >= DONE or self._dispatcher.expects_inline(self.calls[0]))

    def add(self, frame: Any) -> Awaitable[None] | None:
        """What it returns must be awaited: the frame gives a default, for which a plan may have to be compiled."""
        if self._overrides and self._overrides.are_in(frame):
            return self._add_overriding(self._overrides, frame)
        self._submit(self._dispatcher.route, owned(self._reader.take(frame)))
        return None

    async def _add_overriding(self, overrides: Overrides, frame: Any) -> None:
        frame, given = overrides.split(frame)
        inputs, given = owned(self._reader.take(frame)), {name: owned(value) for name, value in given.items()}
        await overrides.prepare(given)
        if not self.ended:
            self._submit(overrides.route(given, inputs), inputs)

    def _submit(self, route: Route, inputs: list[Any]) -> None:
        dispatcher = self._dispatcher
        call, size = dispatcher.new_call(route, self._priority), size_of(inputs)
        try:
            # Cheap calls gather until the first of them is awaited, and then run as a batch.
            if dispatcher.submit(call, inputs, bounded=True) and not (
                self._gathers and dispatcher.expects_inline(call)
            ):
                dispatcher.start(call)
            self._sizes.append(size)
            self._bytes += size
            self.calls.append(call)
        except BaseException as error:
            dispatcher.leave(call, error)
            raise

    async def next_outputs(self) -> list[Any]:
        outputs = await outcome(self._dispatcher, self.calls[0], lambda call, inputs: True, [])
        self.calls.popleft()
        self._bytes -= self._sizes.popleft()
        return outputs

    def abandon(self) -> None:
        self.ended = True
        for call in self.calls:
            self._dispatcher.abandon(call)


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
                if adding := window.add(frame):
                    await adding
        except Exception as error:
            window.ended, window.error = True, None if isinstance(error, StopIteration) else error

    def stop(self) -> None:
        pass


class _Feeder:
    """Takes frames in a task of its own, so that results keep coming while the source waits."""

    def __init__(self, window: Window, frames: AsyncIterable[Any]) -> None:
        self._window = window
        self._waker = own_waker()
        self._wake_feeder: Action = bool
        self._wake_reader: Action = bool
        self.stop = partial(
            self._waker.post, self._waker.spawn(partial(self._feed, frames), copy_context(), self._end)
        )

    def _signal(self) -> tuple[Action, Awaitable[object]]:
        sleeper = self._waker.sleeper()
        return partial(self._waker.resume, [sleeper]), sleeper

    async def _feed(self, frames: AsyncIterable[Any]) -> None:
        window = self._window
        try:
            async for frame in frames:
                if window.ended:
                    return
                if adding := window.add(frame):
                    await adding
                self._wake_reader()
                while not window.has_room:
                    self._wake_feeder, room = self._signal()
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
            self._wake_reader, filled = self._signal()
            await filled


async def stream(
    parts: Parts, frames: Iterable[Any] | AsyncIterable[Any], priority: float
) -> AsyncGenerator[Outputs, None]:
    window = Window(parts, priority)
    source = _Feeder(window, frames) if isinstance(frames, AsyncIterable) else _Puller(window, frames)
    try:
        while True:
            await source.fill()
            if not window.calls:
                break
            yield Outputs(parts.outputs, await window.next_outputs())
    finally:
        source.stop()
        parts.dispatcher.safely(window.abandon)
    await anyio.lowlevel.checkpoint()
    if window.error:
        raise window.error
