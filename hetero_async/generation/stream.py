"""One answer, a token at a time."""

import math
from time import perf_counter
from typing import Self

from anyio.lowlevel import checkpoint
from attrs import Factory, frozen

from ..api.outputs import Outputs
from ..api.request import HeteroAsyncInferRequest
from ..errors import RequestError
from .pacing import Pacer
from .ports import Feed
from .sampling import Choose
from .statistics import Waits


@frozen
class Shared:
    """What the streams of one decoder have in common."""

    feed: Feed
    pacer: Pacer
    first_waits: Waits = Factory(Waits)
    later_waits: Waits = Factory(Waits)


class TokenStream:
    """An async iterator that computes a token when it is asked for one.

    It is not an async generator, which would keep its cache after a `break` until the event loop finalised it.
    """

    def __init__(
        self,
        shared: Shared,
        request: HeteroAsyncInferRequest,
        prompt: list[int],
        count: int,
        choose: Choose,
        stop_ids: frozenset[int],
    ) -> None:
        self._shared, self._pacer, self._key = shared, shared.pacer, object()
        self._request = request if count else None
        self._unread, self._past = prompt, 0
        self._remaining, self._choose, self._stop_ids = count, choose, stop_ids
        self._is_busy = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> int:
        if (request := self._request) is None:
            await checkpoint()
            raise StopAsyncIteration
        if self._is_busy:
            raise RequestError("another task is waiting for this stream's next token")
        shared, pacer, start = self._shared, self._pacer, perf_counter()
        self._is_busy = True
        try:
            if self._past:
                pacer.decoding[self._key], before = math.inf, pacer.prompt_tokens
                outputs = await request.infer(shared.feed(self._unread, self._past))
                self._past += 1
                waits, end = shared.later_waits, perf_counter()
                pacer.learn(end - start, pacer.prompt_tokens - before)
            else:
                outputs = await self._read_prompt(request)
                waits, end = shared.first_waits, perf_counter()
            token = self._choose(outputs[0].reshape(-1))
        except GeneratorExit:  # the collector may be running, on a thread that holds any lock
            self._drop()
            raise
        except BaseException:
            self._end()
            raise
        finally:
            self._is_busy = False
        waits.add(end - start)
        if token in self._stop_ids or self._request is None:
            self._end()
            raise StopAsyncIteration
        self._unread, pacer.decoding[self._key] = [token], end
        self._remaining -= 1
        if not self._remaining:
            self._end()
        return token

    async def _read_prompt(self, request: HeteroAsyncInferRequest) -> Outputs:
        pacer, prompt = self._pacer, self._unread
        pacer.reading.add(self._key)
        while True:
            piece = prompt[self._past : self._past + pacer.piece_size(perf_counter())]
            outputs = await request.infer(self._shared.feed(piece, self._past))
            self._past += len(piece)
            pacer.prompt_tokens += len(piece)
            if self._past == len(prompt) or self._request is None:
                pacer.reading.discard(self._key)
                return outputs

    async def aclose(self) -> None:
        """End the stream and free its cache. A task that is waiting for a token gets no more."""
        self._end()
        await checkpoint()

    def _end(self) -> None:
        request = self._request
        self._drop()
        if request:
            request.reset_state()  # a traceback may keep the request alive

    def _drop(self) -> None:
        """Takes no lock. The cache goes with the request."""
        self._request = None
        self._pacer.reading.discard(self._key)
        self._pacer.decoding.pop(self._key, None)

    __del__ = _drop
