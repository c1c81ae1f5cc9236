"""One HTTP request and its response, within the limits on size and time."""

import asyncio
import zlib
from collections.abc import Awaitable, Callable, MutableMapping, Sequence
from http import HTTPStatus
from time import monotonic
from typing import Any, TypeAlias

from .. import InputError
from .limits import ByteBudget
from .refusals import Refusal, stopping, too_large

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

JSON = ((b"content-type", b"application/json"),)
_EVENTS = ((b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache"))

_SMALL_BYTES = 1 << 14  # the limit on connections bounds what these add up to
_INFLATE_BYTES = 1 << 20
_TICK_SECONDS = 0.02


class ClientLeft(Exception):
    pass


class Exchange:
    __slots__ = (
        "_budget",
        "_held",
        "_receive",
        "_watcher",
        "has_body",
        "headers",
        "interruption",
        "is_streaming",
        "scope",
        "send",
        "since",
        "task",
    )

    def __init__(self, scope: Message, receive: Receive, send: Send, budget: ByteBudget) -> None:
        self.scope, self._receive, self.send, self._budget = scope, receive, send, budget
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.task: asyncio.Task[Any] = asyncio.current_task()  # type: ignore[assignment]
        self.has_body = self.is_streaming = False
        self.since = 0.0
        """When the watchdog first saw it."""
        self.interruption: Exception | None = None
        """Why its task was cancelled, if we did that."""
        self._held = 0
        self._watcher: asyncio.Task[None] | None = None

    def number(self, header: bytes) -> int | None:
        if (text := self.headers.get(header)) is None:
            return None
        if not (text.isdigit() and len(text) < 20):
            raise InputError(f"the header {header.decode()} must be a number of bytes")
        return int(text)

    async def body(self, limit: int) -> bytes:
        if (self.number(b"content-length") or 0) > limit:
            raise too_large("the body", limit)
        message = await self._receive()
        body: bytes = message.get("body", b"")
        if len(body) > _SMALL_BYTES or len(body) > limit or message.get("more_body") or not body:
            body = await self._long_body(message, limit)
        self.has_body = True
        if encoding := self.headers.get(b"content-encoding"):
            body = await self._inflated(body, encoding.lower(), limit)
        return body

    async def _long_body(self, message: Message, limit: int) -> bytes:
        if (
            b"upgrade" in self.headers
            and not (message.get("body") or message.get("more_body"))
            and self.number(b"content-length")
        ):
            raise InputError("a request to upgrade to HTTP/2 loses its body: set the client to HTTP/1.1")
        parts = []
        while message["type"] != "http.disconnect":
            parts.append(message.get("body", b""))
            if self._held + len(parts[-1]) > limit:
                raise too_large("the body", limit)
            self._hold(len(parts[-1]))
            if not message.get("more_body"):
                return b"".join(parts)
            message = await self._receive()
        raise ClientLeft

    async def _inflated(self, body: bytes, encoding: bytes, limit: int) -> bytes:
        """A piece at a time, so that other requests go on and the limit is met early."""
        if encoding == b"identity":
            return body
        if encoding not in (b"gzip", b"deflate"):
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Content-Encoding must be gzip or deflate")
        inflater, parts, size = zlib.decompressobj(zlib.MAX_WBITS | 32), [], 0
        for start in range(0, len(body), _INFLATE_BYTES):
            rest, part = body[start : start + _INFLATE_BYTES], b"?"
            while part and not inflater.eof:
                try:
                    part, rest = inflater.decompress(rest, _INFLATE_BYTES), inflater.unconsumed_tail
                except zlib.error:
                    raise InputError(f"the body is not valid {encoding.decode()}") from None
                if (size := size + len(part)) > limit:
                    raise too_large("the decompressed body", limit)
                self._hold(len(part))
                parts.append(part)
                await asyncio.sleep(0)
        if not inflater.eof or inflater.unused_data:
            raise InputError(f"the body is not one whole stream of {encoding.decode()}")
        return b"".join(parts)

    def _hold(self, count: int) -> None:
        self._budget.take(count)
        self._held += count

    async def respond(self, status: int, body: bytes, headers: Headers = JSON) -> None:
        self.end()  # a server reports the end of the response as a disconnect
        length = (b"content-length", b"%d" % len(body))
        await self.send({"type": "http.response.start", "status": status, "headers": [*headers, length]})
        await self.send({"type": "http.response.body", "body": body})

    async def send_event(self, data: bytes | None, *, is_last: bool = False) -> None:
        """Until the first, a failure can still have its own status."""
        if is_last:
            self.end()
        if not self.is_streaming:
            await self.send({"type": "http.response.start", "status": 200, "headers": list(_EVENTS)})
            self.is_streaming = True
        body = b"data: %b\n\n" % data if data else b""
        await self.send({"type": "http.response.body", "body": body, "more_body": not is_last})

    def end(self) -> None:
        self.task = None  # type: ignore[assignment]
        if self._watcher:
            self._watcher.cancel()
        if self._held:
            self._budget.give_back(self._held)
            self._held = 0

    def check(self, now: float, read_seconds: float) -> None:
        if not self.since:
            self.since = now
        elif self.has_body:
            self._watcher = self._watcher or asyncio.create_task(self._wait_for_disconnect())
        elif now - self.since > read_seconds:
            late = f"the request did not arrive within {read_seconds:g} s"
            self.interrupt(Refusal(HTTPStatus.REQUEST_TIMEOUT, late))

    async def _wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.interrupt(ClientLeft())

    def interrupt(self, reason: Exception) -> None:
        if self.task and not self.interruption:
            self.interruption = reason
            self.task.cancel()


class Watchdog:
    """Times out slow senders, and cancels the calls of clients that leave.

    A timer and a task for each request would cost as much as a small model's whole call. So one timer looks at all
    the requests that are open, and only one that it has seen twice gets a task to wait for its client to leave.
    """

    def __init__(self, read_seconds: float) -> None:
        self._read_seconds = read_seconds
        self._exchanges: set[Exchange] = set()
        self._is_set = False
        self.discard = self._exchanges.discard

    def add(self, exchange: Exchange) -> None:
        self._exchanges.add(exchange)
        if not self._is_set:
            self._tick()

    def refuse_all(self) -> None:
        for exchange in self._exchanges:
            exchange.interrupt(stopping())

    def _tick(self) -> None:
        now = monotonic()
        for exchange in self._exchanges:
            if exchange.task:
                exchange.check(now, self._read_seconds)
        self._is_set = bool(self._exchanges)
        if self._is_set:
            asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
