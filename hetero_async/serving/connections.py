"""What uvicorn's connections lack: limits on headers and on clients that stall, and one packet for an answer."""

import asyncio
from collections.abc import Iterable
from time import monotonic
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .limits import MAX_HEADER_BYTES


class _Joining:
    """A transport that sends all that one turn of the loop writes in one piece.

    uvicorn writes a response's head and its body apart, and a second packet costs as much as a small model's call.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._call_soon = transport, asyncio.get_running_loop().call_soon
        self._pieces: list[bytes] = []
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._pieces:
            self._call_soon(self._flush)
        self._pieces.append(data)

    def _flush(self) -> None:
        pieces, self._pieces = self._pieces, []
        if pieces and not self.is_closing():
            self._transport.writelines(pieces)

    def close(self) -> None:
        self._flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    _requests = 0
    _overhead = 0
    """The bytes that have come since the last piece of a body."""
    _is_arriving = True
    _seen: tuple[int, int] | None = None
    _seen_at = 0.0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Joining(transport))

    def data_received(self, data: Any) -> None:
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
