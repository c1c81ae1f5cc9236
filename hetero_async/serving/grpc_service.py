"""The server's gRPC side."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict
from tritonclient.grpc import service_pb2

from .. import InputError
from .gathering import Gathering
from .grpc_messages import is_large, parsed, parsed_inference, plain_parameters, read_request, write_response
from .limits import MAX_CONNECTIONS, MAX_CONTROL_BYTES
from .refusals import Refusal, logger, told, too_large
from .repository import Repository

_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_TIMEOUT: grpc.StatusCode.DEADLINE_EXCEEDED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
_CALLS_PER_STREAM = 256  # beyond these a stream is not read, which slows its sender


def grpc_server(repository: Repository) -> Any:
    limits = repository.limits
    options = {
        "grpc.max_receive_message_length": min(limits.max_body_bytes, 2**31 - 1),
        "grpc.max_send_message_length": -1,
        "grpc.server_handshake_timeout_ms": min(round(limits.read_seconds * 1000), 2**31 - 1),
        "grpc.so_reuseport": 0,  # or a second server on the port would silently take half the calls
    }
    service = _Service(repository).handler()
    return grpc.aio.server(handlers=[service], options=options.items(), maximum_concurrent_rpcs=MAX_CONNECTIONS)


class _Service:
    def __init__(self, repository: Repository) -> None:
        self._repository, self._limits = repository, repository.limits
        self._gathering = Gathering()

    def handler(self) -> Any:
        server = self._repository
        answers: dict[str, Callable[[Any], Any]] = {
            "ServerLive": lambda _: {"live": True},
            "ServerReady": lambda _: {"ready": server.is_ready()},
            "ServerMetadata": lambda _: server.metadata(),
            "ModelReady": lambda given: {"ready": server.is_model_ready(given.name, given.version)},
            "ModelMetadata": lambda given: server.model(given.name).metadata(given.version),
            "ModelConfig": lambda given: {"config": server.model(given.name).version(given.version).config()},
            "ModelStatistics": lambda given: server.statistics(given.name, given.version),
            "RepositoryIndex": lambda given: {"models": server.index(only_ready=given.ready)},
            "RepositoryModelLoad": lambda given: server.load(given.model_name, plain_parameters(given.parameters)),
            "RepositoryModelUnload": lambda given: server.unload(given.model_name),
        }
        methods = {name: self._unary(partial(_control, name, answer)) for name, answer in answers.items()}
        methods["ModelInfer"] = self._unary(self._infer)
        methods["ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.method_handlers_generic_handler("inference.GRPCInferenceService", methods)

    def _unary(self, answer: Callable[[bytes], Awaitable[Any]]) -> Any:
        """On the wire, one request is a stream of one. Taken as a stream, it can be timed out."""

        async def handle(requests: object, context: Any) -> Any:
            try:
                return (await answer(await self._read(context))).SerializeToString()
            except Exception as error:
                status, text = told(error)
            return await context.abort(_CODES[status], text)

        return grpc.stream_unary_rpc_method_handler(handle)

    async def _read(self, context: Any) -> bytes:
        try:
            async with asyncio.timeout(self._limits.read_seconds):
                data: bytes = await context.read()
        except TimeoutError:
            late = f"the request did not arrive within {self._limits.read_seconds:g} s"
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, late) from None
        if data is grpc.aio.EOF:
            raise InputError("there is no request")
        return data

    async def _infer(self, data: bytes) -> Any:
        self._repository.budget.take(len(data))
        try:
            await self._gathering.wait()
            return await self._call(parsed_inference(data, self._limits), is_large(data))
        finally:
            self._repository.budget.give_back(len(data))

    def _call(self, message: Any, is_large: bool) -> Awaitable[Any]:
        model, read = self._repository.model(message.model_name), partial(read_request, message, self._limits)
        return model.infer(message.model_version, read, write_response, is_large=is_large)

    async def _stream(self, requests: Any, context: Any) -> None:
        """Calls start, and are answered, in the order in which they came. They run together.

        The stream is not read while it holds too much, so a client that takes no answer is slowed, then cut off.
        """
        calls: asyncio.Queue[tuple[asyncio.Task[bytes], int] | None] = asyncio.Queue(_CALLS_PER_STREAM)
        held, has_written = 0, asyncio.Event()

        async def write() -> None:
            nonlocal held
            while entry := await calls.get():
                answer = await entry[0]
                async with asyncio.timeout(self._limits.read_seconds):
                    await context.write(answer)
                held -= entry[1]
                has_written.set()

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(write())
                async for data in requests:
                    held += len(data)
                    await calls.put((tasks.create_task(self._streamed_answer(data)), len(data)))
                    while held > self._limits.max_body_bytes:
                        has_written.clear()
                        await has_written.wait()
                await calls.put(None)
        except* TimeoutError:
            logger.warning("a stream is cut off, since its client took no answer")
            await context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "the client took no answer in time")

    async def _streamed_answer(self, data: bytes) -> bytes:
        response = service_pb2.ModelStreamInferResponse()
        try:
            self._repository.budget.take(len(data))
            try:
                message = parsed_inference(data, self._limits)
                response.infer_response.id = message.id  # so that the client can tell which call failed
                # A thread would let the next call of a sequence overtake this one.
                call = self._call(message, "sequence_id" not in message.parameters and is_large(data))
                response.infer_response.CopyFrom(await call)
            finally:
                self._repository.budget.give_back(len(data))
        except Exception as error:
            response.error_message = told(error)[1]
        answer: bytes = response.SerializeToString()
        return answer


async def _control(method: str, answer: Callable[[Any], Any], data: bytes) -> Any:
    if len(data) > MAX_CONTROL_BYTES:
        raise too_large("the message", MAX_CONTROL_BYTES)
    result = answer(parsed(getattr(service_pb2, f"{method}Request"), data))
    if not isinstance(result, dict):
        await result
    return ParseDict(result if isinstance(result, dict) else {}, getattr(service_pb2, f"{method}Response")())
