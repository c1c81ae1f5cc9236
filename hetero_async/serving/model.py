"""One model's name, and the versions that answer to it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing
from http import HTTPStatus
from time import perf_counter_ns
from typing import Any, TypeVar

from .. import InputError, Outputs
from . import garbage
from .counters import Counters
from .generating import TOKENIZER, GenerateRequest
from .limits import LARGE_ANSWER_ELEMENTS
from .model_config import PLATFORM
from .refusals import Refusal, logger, refusal_for
from .request import Request, RequestedOutput
from .tensors import Array
from .version import Version

_Response = TypeVar("_Response")
_LET_GO_SECONDS = 0.2  # for workers and the last answers to drop a closed version


class ServedModel:
    def __init__(self, name: str) -> None:
        self.name = name
        self.versions: dict[str, Version] = {}
        """Those that take traffic, the newest first."""
        self.counters: dict[str, Counters] = {}
        self.is_loading = True
        self._by_number: dict[str, Version] = {}
        """The same, with the newest under "" too."""
        self._draining: dict[Version, asyncio.Task[None]] = {}

    def version(self, number: str = "") -> Version:
        if version := self._by_number.get(number):
            return version
        if self.versions:
            missing = f"has no version {number[:40]!r}, only {list(self.versions)}"
            raise Refusal(HTTPStatus.NOT_FOUND, f"model {self.name!r} {missing}")
        if self.is_loading:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"model {self.name!r} is loading")
        raise Refusal(HTTPStatus.NOT_FOUND, f"model {self.name!r} is not loaded: the repository's index says why")

    def metadata(self, number: str) -> dict[str, Any]:
        tensors = self.version(number).signature.metadata()
        versions = [number] if number else list(reversed(self.versions))
        return {"name": self.name, "versions": versions, "platform": PLATFORM, **tensors}

    # Calls

    async def infer(
        self,
        number: str,
        read: Callable[[], Request],
        write: Callable[[Version, Request, list[tuple[RequestedOutput, Array]]], _Response],
        *,
        is_large: bool = False,
    ) -> _Response:
        """Nothing is awaited between choosing a version and entering it, so a swap cannot come between.

        A large request is read, and a large answer written, off the loop.
        """
        arrived, version, computed = perf_counter_ns(), None, 0
        try:
            request = await asyncio.to_thread(read) if is_large else read()
            version = self._continuing(number, request) if request.parameters.sequence_id else None
            version = version or self._by_number.get(number) or self.version(number)
            rows = version.signature.conform(request.inputs, request.outputs)
            version.enter()
            try:
                ready = perf_counter_ns()
                results = await version.infer(request)
            finally:
                version.leave()
            computed = perf_counter_ns()
            if _is_large(results):
                response = await asyncio.to_thread(_written, write, version, request, results)
            else:
                response = write(version, request, version.signature.select(results, request.outputs))
        except BaseException as error:
            if computed and version and version.sequences:  # a retry would otherwise take the same step twice
                version.sequences.open.pop(request.parameters.sequence_id, None)
            raise self._counted(error, version or self._by_number.get(number), arrived) from None
        version.counters.succeed(rows, arrived, ready, computed)
        return response

    def _continuing(self, number: str, request: Request) -> Version | None:
        """A sequence stays with the version that began it, even when a newer one has come."""
        key, target = request.parameters.sequence_id, self._by_number.get(number)
        for version in self.open_versions():
            if version.sequences and key in version.sequences.open and number in ("", version.number):
                if not request.parameters.sequence_start:
                    return version
                if target and version in self._draining:  # its caller has begun again, on a newer version
                    del version.sequences.open[key]
        return None

    async def generate(
        self, number: str, request: GenerateRequest, take: Callable[[Version, str], Awaitable[None]]
    ) -> Version:
        arrived, version = perf_counter_ns(), self.version(number)
        try:
            if version.generator is None:
                raise InputError(f"model {self.name!r} is not a decoder with a {TOKENIZER} beside it")
            version.enter()
            try:
                async with aclosing(version.generator.pieces(request)) as pieces:
                    async for piece in pieces:
                        await take(version, piece)
            finally:
                version.leave()
        except BaseException as error:
            raise self._counted(error, version, arrived) from None
        version.counters.succeed(1, arrived, arrived, perf_counter_ns())
        return version

    @staticmethod
    def _counted(error: BaseException, version: Version | None, arrived: int) -> BaseException:
        refusal = refusal_for(error) if isinstance(error, Exception) else None
        if version:
            version.counters.fail(refusal.status if refusal else None, arrived)
        return refusal or error

    # Swapping

    def serve(self, versions: dict[str, Version]) -> None:
        """These take the traffic from now on. The others drain, and then close."""
        for version in self.versions.values():
            if versions.get(version.number) is not version:
                self._draining[version] = asyncio.create_task(self._retire(version))
        self.versions = dict(sorted(versions.items(), key=lambda item: -int(item[0])))
        self._by_number = {"": next(iter(self.versions.values())), **versions} if versions else {}

    async def _retire(self, version: Version) -> None:
        await version.drain()
        del self._draining[version]
        version.close()
        asyncio.get_running_loop().call_later(_LET_GO_SECONDS, garbage.collect)
        logger.info("%r: the old version %s has drained", self.name, version.number)

    def open_versions(self) -> Iterator[Version]:
        yield from self.versions.values()
        yield from self._draining

    def close(self) -> None:
        self.serve({})
        for version, retiring in self._draining.items():
            retiring.cancel()
            version.close()
        self._draining.clear()


def _is_large(results: Outputs) -> bool:
    return sum([getattr(value, "size", 0) for value in results.to_tuple()]) > LARGE_ANSWER_ELEMENTS


def _written(write: Callable[..., _Response], version: Version, request: Request, results: Outputs) -> _Response:
    return write(version, request, version.signature.select(results, request.outputs))
