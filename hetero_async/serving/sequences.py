"""Sequences: calls that share an id share one request, and so its state."""

import asyncio
from time import monotonic
from typing import Any

from .. import CompiledModel, HeteroAsyncInferRequest, InputError, Outputs, Overloaded
from .request import Parameters


class _Sequence:
    def __init__(self, request: HeteroAsyncInferRequest) -> None:
        self.request = request
        self.calls = 0
        self.last_used = monotonic()


class Sequences:
    """Those of one version of a model."""

    def __init__(self, compiled: CompiledModel, most: int, idle_seconds: float) -> None:
        self._compiled, self._most, self.idle_seconds = compiled, most, idle_seconds
        self.open: dict[int | str, _Sequence] = {}
        self.may_start = True
        self._timer: asyncio.TimerHandle | None = None

    async def infer(self, inputs: Any, parameters: Parameters, priority: float) -> Outputs:
        """A call that fails leaves its sequence as it was, so the client may send it again."""
        key = parameters.sequence_id
        earlier, sequence = self.open.get(key), self._find(parameters)
        # The table changes before the call runs, since a stream's next call may arrive meanwhile.
        self._set(key, None if parameters.sequence_end else sequence)
        sequence.calls += 1
        try:
            outputs = await sequence.request.infer(inputs, priority=priority)
        except BaseException:
            if self.open.get(key) is (None if parameters.sequence_end else sequence):
                self._set(key, earlier)
            raise
        finally:
            sequence.calls -= 1
            sequence.last_used = monotonic()
        sequence.request.results = None  # an idle sequence should hold only its state
        return outputs

    def _find(self, parameters: Parameters) -> _Sequence:
        key = parameters.sequence_id
        if not key:
            raise InputError("the model has state, so a request needs the parameter sequence_id")
        if not parameters.sequence_start:
            if key not in self.open:
                raise InputError(
                    f"sequence {key!r} is not open: it needs sequence_start, "
                    f"and ends after {self.idle_seconds:g} s without a call"
                )
            return self.open[key]
        if not self.may_start:
            raise Overloaded("the server is stopping, and starts no more sequences")
        if key not in self.open and len(self.open) >= self._most:
            raise Overloaded(f"{self._most} sequences are open already")
        return _Sequence(self._compiled.create_infer_request())

    def _set(self, key: int | str, sequence: _Sequence | None) -> None:
        if sequence is None:
            self.open.pop(key, None)
            return
        self.open[key] = sequence
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self.idle_seconds, self.expire)

    def expire(self) -> None:
        if self._timer:
            self._timer.cancel()
        now = monotonic()
        left = {
            key: self.idle_seconds - (0 if each.calls else now - each.last_used) for key, each in self.open.items()
        }
        self.open = {key: self.open[key] for key in left if left[key] > 0}
        delays = [max(left[key], 0.01) for key in self.open]
        self._timer = asyncio.get_running_loop().call_later(min(delays), self.expire) if delays else None
