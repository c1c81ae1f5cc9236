"""The limits on a connection that uvicorn lacks: on the size of headers, and on a client that stalls."""

import asyncio
from collections.abc import Iterable
from time import monotonic

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .limits import MAX_HEADER_BYTES


class Connection(HttpToolsProtocol):
    _requests = 0
    _overhead = 0
    """The bytes that have come since the last piece of a body."""
    _is_arriving = True
    _seen: tuple[int, int] | None = None
    _seen_at = 0.0

    def data_received(self, data: bytes) -> None:
        self._is_arriving = True
        self._overhead += len(data)
        super().data_received(data)
        if self._overhead > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over the limit of {MAX_HEADER_BYTES:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._overhead = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._requests += 1
        self._is_arriving, self._overhead = False, 0
        super().on_message_complete()

    def drop_if_stalled(self, now: float, seconds: float) -> None:
        """It is stalled while it sends one request, or while it takes nothing of a response."""
        unsent = self.transport.get_write_buffer_size()
        state = (self._requests, unsent) if self._is_arriving or unsent else None
        if state != self._seen:
            self._seen, self._seen_at = state, now
        elif state and now - self._seen_at > seconds:
            self.transport.abort()


async def drop_stalled(connections: Iterable[object], seconds: float) -> None:
    """A little later than the app would time out a body, since that can say why."""
    while True:
        await asyncio.sleep(min(seconds / 4, 1))
        for connection in list(connections):
            if isinstance(connection, Connection):
                connection.drop_if_stalled(monotonic(), seconds + 0.2)
