"""The protocol's HTTP addresses."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from http import HTTPStatus
from typing import Any, TypeAlias

import msgspec

from . import metrics
from .exchange import JSON, Exchange
from .generating import GENERATE_REQUEST
from .http_messages import encode, parsed, read_bare_request, read_request, write_response
from .limits import LARGE_BODY_BYTES, LARGE_JSON_BYTES, MAX_CONTROL_BYTES
from .refusals import Refusal
from .repository import Repository
from .version import Version

Handler: TypeAlias = Callable[[Repository, Exchange, str, str], Awaitable[None]]
"""Its last arguments are the model's name and version, which are empty where the address has none."""

_JSON_LENGTH = b"inference-header-content-length"
_BINARY = (b"content-type", b"application/octet-stream")


class _Control(msgspec.Struct):
    ready: bool = False
    parameters: dict[str, Any] = {}


_CONTROL = msgspec.json.Decoder(_Control)


async def _infer(repository: Repository, exchange: Exchange, name: str, number: str) -> None:
    model, limits = repository.model(name), repository.limits
    body, json_length = await exchange.body(limits.max_body_bytes), exchange.number(_JSON_LENGTH)
    if json_length == 0:
        read = partial(read_bare_request, body, model.version(number).signature)
    else:
        json_length = json_length or len(body)
        read = partial(read_request, body, json_length, limits)
    is_large = json_length > LARGE_JSON_BYTES or len(body) > LARGE_BODY_BYTES
    body, json_length = await model.infer(number, read, write_response, is_large=is_large)
    await exchange.respond(
        200, body, JSON if json_length is None else (_BINARY, (_JSON_LENGTH, b"%d" % json_length))
    )


async def _generate(repository: Repository, exchange: Exchange, name: str, number: str, *, stream: bool) -> None:
    model, request = repository.model(name), parsed(GENERATE_REQUEST, await exchange.body(MAX_CONTROL_BYTES))
    pieces: list[str] = []

    def answer(version: Version, text: str) -> bytes:
        return encode({"id": request.id, "model_name": name, "model_version": version.number, "text_output": text})

    async def take(version: Version, piece: str) -> None:
        if stream:
            await exchange.send_event(answer(version, piece))
        else:
            pieces.append(piece)

    version = await model.generate(number, request, take)
    if stream:
        await exchange.send_event(None if exchange.is_streaming else answer(version, ""), is_last=True)
    else:
        await exchange.respond(200, answer(version, "".join(pieces)))


async def _control(exchange: Exchange) -> _Control:
    return parsed(_CONTROL, await exchange.body(MAX_CONTROL_BYTES) or b"{}")


async def _index(repository: Repository, exchange: Exchange, name: str, number: str) -> None:
    await exchange.respond(200, encode(repository.index(only_ready=(await _control(exchange)).ready)))


async def _change(repository: Repository, exchange: Exchange, name: str, number: str, *, load: bool) -> None:
    if b"origin" in exchange.headers:  # any web page can make a browser post to a loopback address
        raise Refusal(HTTPStatus.FORBIDDEN, "a web page may not load or unload models")
    parameters = (await _control(exchange)).parameters
    await (repository.load(name, parameters) if load else repository.unload(name))
    await exchange.respond(200, b"{}")


async def _metrics(repository: Repository, exchange: Exchange, name: str, number: str) -> None:
    text = metrics.exposition(repository.models.values())
    await exchange.respond(200, text, [(b"content-type", metrics.CONTENT_TYPE)])


def _reading(answer: Callable[[Repository, str, str], dict[str, Any]]) -> Handler:
    async def handle(repository: Repository, exchange: Exchange, name: str, number: str) -> None:
        message = answer(repository, name, number)
        status = 200 if message.get("ready", True) else 400  # probes read nothing else
        await exchange.respond(status, encode(message))

    return handle


_MODEL = r"/v2/models/(?P<name>[^/]+)(?:/versions/(?P<number>[^/]+))?"
_ROUTES: list[tuple[str, str, Handler]] = [
    ("POST", f"{_MODEL}/infer", _infer),
    ("POST", f"{_MODEL}/generate", partial(_generate, stream=False)),
    ("POST", f"{_MODEL}/generate_stream", partial(_generate, stream=True)),
    ("GET", "/v2", _reading(lambda server, *_: server.metadata())),
    ("GET", "/v2/health/live", _reading(lambda *_: {"live": True})),
    ("GET", "/v2/health/ready", _reading(lambda server, *_: {"ready": server.is_ready()})),
    ("GET", "/v2/models/stats", _reading(Repository.statistics)),
    ("GET", f"{_MODEL}/stats", _reading(Repository.statistics)),
    (
        "GET",
        f"{_MODEL}/ready",
        _reading(lambda server, name, n: {"name": name, "ready": server.is_model_ready(name, n)}),
    ),
    ("GET", f"{_MODEL}/config", _reading(lambda server, name, number: server.model(name).version(number).config())),
    ("GET", _MODEL, _reading(lambda server, name, number: server.model(name).metadata(number))),
    ("POST", "/v2/repository/index", _index),
    ("POST", "/v2/repository/models/(?P<name>[^/]+)/load", partial(_change, load=True)),
    ("POST", "/v2/repository/models/(?P<name>[^/]+)/unload", partial(_change, load=False)),
    ("GET", "/metrics", _metrics),
]


@lru_cache(maxsize=256)
def route(method: str, path: str, root_path: str) -> tuple[Handler, str, str]:
    """`root_path` is where the app is mounted."""
    if path.startswith(f"{root_path}/"):
        path = path[len(root_path) :]
    for allowed, pattern, handler in _ROUTES:
        if match := re.fullmatch(f"{pattern}/?", path):
            if method != allowed and (method, allowed) != ("HEAD", "GET"):
                raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, f"this address takes {allowed}")
            parts = match.groupdict("")
            return handler, parts.get("name", ""), parts.get("number", "")
    raise Refusal(HTTPStatus.NOT_FOUND, "there is no such address: inference is at /v2/models/NAME/infer")
