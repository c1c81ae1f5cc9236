"""One compiled version of a model, and the calls that it holds."""

import asyncio
from collections.abc import Awaitable
from http import HTTPStatus
from typing import Any

from .. import CompiledModel, Outputs, Overloaded
from .counters import Counters
from .generating import TextGenerator
from .limits import Limits
from .model_config import BACKEND, PLATFORM
from .refusals import Refusal
from .request import Request
from .sequences import Sequences
from .signature import Signature

_CHECK_SECONDS = 0.02
_LONGEST_MICROSECONDS = 10**12


class Version:
    def __init__(
        self,
        name: str,
        number: str,
        compiled: CompiledModel,
        signature: Signature,
        limits: Limits,
        counters: Counters,
        generator: TextGenerator | None,
        *,
        is_ours: bool,
    ) -> None:
        self.name, self.number = name, number
        self.signature, self.counters, self.generator = signature, counters, generator
        self._compiled, self._is_ours = compiled, is_ours
        has_state = bool(compiled.create_infer_request().query_state())
        self.sequences = (
            Sequences(compiled, limits.max_sequences, limits.sequence_idle_seconds) if has_state else None
        )
        # Calls are counted here and not by the library's `max_queued`, which could refuse a step in mid-answer.
        running = compiled.options.max_in_flight or compiled.optimal_number_of_infer_requests
        self._most_calls, self.calls = running + limits.max_queued, 0
        self._read_statistics = compiled.recorder().statistics
        counters.follow(self._read_statistics)

    def enter(self) -> None:
        if self.calls >= self._most_calls:
            raise Overloaded(f"model {self.name!r} holds {self.calls} calls already: try again later")
        self.calls += 1
        self.counters.pending += 1

    def leave(self) -> None:
        self.calls -= 1
        self.counters.pending -= 1

    def infer(self, request: Request) -> Awaitable[Outputs]:
        parameters = request.parameters
        priority = 1 / parameters.priority if parameters.priority else 0
        if self.sequences:
            call = self.sequences.infer(request.inputs, parameters, priority)
        else:
            call = self._compiled.infer(request.inputs, priority=priority)
        return _within(parameters.timeout, call) if parameters.timeout else call

    async def drain(self) -> None:
        """Waits for its calls and sequences. Looking now and then costs a call nothing."""
        while self.calls or (self.sequences and self.sequences.open):
            await asyncio.sleep(_CHECK_SECONDS)

    def close(self) -> None:
        if self.sequences:
            self.sequences.open.clear()
            self.sequences.expire()
        self.counters.unfollow(self._read_statistics)
        if self._is_ours:
            self._compiled.close()

    def config(self) -> dict[str, Any]:
        config = {"name": self.name, "platform": PLATFORM, "backend": BACKEND, **self.signature.config()}
        if self.sequences:
            idle = min(round(self.sequences.idle_seconds * 1e6), _LONGEST_MICROSECONDS)
            config["sequence_batching"] = {"max_sequence_idle_microseconds": idle}
        elif config["max_batch_size"]:
            config["dynamic_batching"] = {}
        return config


async def _within(microseconds: int, call: Awaitable[Outputs]) -> Outputs:
    try:
        async with asyncio.timeout(min(microseconds, _LONGEST_MICROSECONDS) / 1e6):
            return await call
    except TimeoutError:
        raise Refusal(
            HTTPStatus.SERVICE_UNAVAILABLE, f"the timeout of {microseconds} microseconds expired"
        ) from None
