"""The server's HTTP side, as an ASGI application."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any, Self

from .. import ConfigError, Core
from .exchange import JSON, ClientLeft, Exchange, Message, Receive, Send, Watchdog
from .http_messages import encode
from .loading import Loader
from .model_options import ModelOptions
from .refusals import told
from .repository import Repository
from .routes import route
from .sources import Sources

_CLIENT_LEFT = 499  # as nginx logs it
_HEADERS = {
    HTTPStatus.SERVICE_UNAVAILABLE: (*JSON, (b"retry-after", b"1")),
    HTTPStatus.REQUEST_TIMEOUT: (*JSON, (b"connection", b"close")),
}


class App:
    """Each source is a path, `"package.module:attribute"`, or a dict of these, Models or CompiledModels by name.

    The options are `devices`, the fields of `Limits`, and those of `compile_model`. It runs on one asyncio loop.
    """

    def __init__(
        self,
        *sources: Any,
        allow_loading: bool = False,
        poll_seconds: float = 1.0,
        core: Core | None = None,
        **options: Any,
    ) -> None:
        if not 0 <= poll_seconds < math.inf:
            raise ConfigError(f"poll_seconds must be 0 or more, not {poll_seconds!r}")
        loader = Loader(core or Core(), ModelOptions().updated(**options))
        self.repository = Repository(
            Sources(sources), loader, allow_loading=allow_loading, poll_seconds=poll_seconds
        )
        self._watchdog = Watchdog(self.repository.limits.read_seconds)
        self._loading: asyncio.Task[None] | None = None
        self._is_closed = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            is_lifespan = scope["type"] == "lifespan"
            return await (
                self._follow_lifespan(receive, send) if is_lifespan else send({"type": "websocket.close"})
            )
        if not self._loading:  # frameworks tell a mounted app nothing of their lifespan
            await self.start()
        exchange = Exchange(scope, receive, send, self.repository.budget)
        task = exchange.task
        self._watchdog.add(exchange)
        try:
            try:
                handler, name, number = route(scope["method"], scope["path"], scope.get("root_path", ""))
                await handler(self.repository, exchange, name, number)
            except asyncio.CancelledError:
                if exchange.interruption is None or task.uncancel():
                    raise
                raise exchange.interruption from None
        except ClientLeft:
            if not exchange.is_streaming:
                with suppress(OSError):  # nobody reads it, but middleware fails without a response
                    await exchange.respond(_CLIENT_LEFT, b"")
        except Exception as error:
            status, text = told(error)
            body = encode({"error": text})
            if exchange.is_streaming:
                await exchange.send_event(body, is_last=True)
            else:
                await exchange.respond(int(status), body, _HEADERS.get(status, JSON))
        finally:
            exchange.end()
            exchange.interruption = None  # its traceback holds this frame
            self._watchdog.discard(exchange)

    async def start(self) -> None:
        """Returns when every model has loaded or failed. After a close it starts afresh, on any loop."""
        if self._is_closed:
            self._is_closed, self._loading = False, None
            self._watchdog = Watchdog(self.repository.limits.read_seconds)
        self._loading = self._loading or self.repository.start()
        await asyncio.shield(self._loading)

    async def aclose(self) -> None:
        """Lets calls and sequences end, for up to `drain_seconds`, and closes the models."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self.repository.limits.drain_seconds):
                    await self.repository.drain()
                    await self.repository.wait_for_calls()
        finally:
            self.close()

    def close(self) -> None:
        """Refuses the requests that are open, and closes the models."""
        self._is_closed = True
        self._watchdog.refuse_all()
        self.repository.close()

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @asynccontextmanager
    async def lifespan(self, parent: object = None) -> AsyncIterator[None]:
        """For `FastAPI(lifespan=...)`."""
        async with self:
            yield

    async def _follow_lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        async with self:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
