"""A whole server: its listeners, its signals and its orderly end."""

import asyncio
import signal
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from .. import ConfigError, ModelError
from . import garbage
from .app import App
from .connections import Connection, drop_stalled
from .grpc_service import grpc_server
from .limits import MAX_CONNECTIONS
from .refusals import logger

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_KEEP_ALIVE_SECONDS = 75  # longer than most load balancers keep an idle connection
_FLUSH_SECONDS = 0.5
_ENDLESS_GRACE = 10**8  # gRPC crashes if one stop's grace runs out while another stop is ending the server


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """uvicorn would close its listener at once, before open sequences have ended."""
        yield


def serve(app: App, host: str = "127.0.0.1", http_port: int = 8000, grpc_port: int | None = 8001) -> None:
    """Serves until SIGTERM or SIGINT, and then drains. A port of 0 is any free one, and None is no gRPC."""
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    with _listener(host, http_port) as listener, asyncio.Runner(loop_factory=config.get_loop_factory()) as runner:
        handlers = {number: signal.getsignal(number) for number in _SIGNALS}
        try:
            runner.run(_serve(app, _HttpServer(config), listener, grpc_port))
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            runner.get_loop().set_default_executor(ThreadPoolExecutor())  # or it would wait for a model that loads


def _listener(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot listen for HTTP on {host!r}, port {port}: {error}") from None


async def _serve(app: App, http: uvicorn.Server, listener: socket.socket, grpc_port: int | None) -> None:
    address, http_port = listener.getsockname()[:2]
    host, grpc = f"[{address}]" if ":" in address else address, grpc_server(app.repository)
    try:
        grpc_port = None if grpc_port is None else grpc.add_insecure_port(f"{host}:{grpc_port}")
    except RuntimeError:
        raise ConfigError(f"cannot listen for gRPC on {host}, port {grpc_port}: is it in use?") from None
    signals: asyncio.Queue[None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in _SIGNALS:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(signals.put_nowait, None))
    loading = asyncio.create_task(_load(app))
    await grpc.start()
    serving = asyncio.create_task(http.serve([listener]))
    sweeping = asyncio.create_task(drop_stalled(http.server_state.connections, app.repository.limits.read_seconds))
    logger.info(
        "listening on http://%s:%d%s", host, http_port, f", and for gRPC on {host}:{grpc_port}" * bool(grpc_port)
    )
    try:
        stopping = asyncio.create_task(signals.get())
        done, _ = await asyncio.wait([loading, stopping], return_when=asyncio.FIRST_COMPLETED)
        if loading in done:
            loading.result()
        await stopping
        logger.info("draining; another signal stops at once")
        endings = [asyncio.create_task(work) for work in (_drain(app, http, serving, grpc), signals.get())]
        await asyncio.wait(
            endings, timeout=app.repository.limits.drain_seconds, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        sweeping.cancel()
        http.should_exit = http.force_exit = True
        app.close()
        await grpc.stop(None)
        if http.server_state.tasks:  # each now tells its client why
            await asyncio.wait(http.server_state.tasks, timeout=_FLUSH_SECONDS)
        for connection in list(http.server_state.connections):
            connection.transport.abort()
        await serving


async def _load(app: App) -> None:
    await app.start()
    repository = app.repository
    if not (repository.is_ready() or repository.sources.repositories):
        raise ModelError("no model could be loaded")
    garbage.freeze()
    logger.info("serving %s", [name for name, model in repository.models.items() if model.versions])


async def _drain(app: App, http: uvicorn.Server, serving: asyncio.Task[None], grpc: Any) -> None:
    await app.repository.drain()
    http.should_exit = True
    refusing = asyncio.create_task(grpc.stop(_ENDLESS_GRACE))
    await asyncio.shield(serving)
    await app.repository.wait_for_calls()
    with suppress(TimeoutError):  # an idle stream would stay open for ever
        await asyncio.wait_for(asyncio.shield(refusing), _FLUSH_SECONDS)
