"""Letting the gRPC calls that have come together reach their models together.

grpc.aio shows one new call at a time, however many wait. A small model would find each call alone, and run it on
the loop before the next is shown, so no batch would form. Whether others wait can only be learnt by waiting.
"""

import asyncio

_MOST_CALLS = 32
_GAP_SECONDS = 0.002  # a loop's timers may be a millisecond early
_FIRST_PROBE, _LAST_PROBE = 2, 256  # releases from one to the next


class Gathering:
    """Calls wait until as many have come as last time, or until a gap.

    Now and then they wait for more, less often each time that none come, so a lone caller hardly ever waits.
    """

    def __init__(self) -> None:
        self._expected, self._is_probing = 1, False
        self._probe_every = self._until_probe = _LAST_PROBE
        self._waiting: list[asyncio.Future[None]] = []
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self) -> None:
        if (count := len(self._waiting) + 1) >= (_MOST_CALLS if self._is_probing else self._expected):
            self._release(count)
            return
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        if not self._timer:
            self._watch(0)
        await turn

    def _watch(self, seen: int) -> None:
        if (count := len(self._waiting)) > seen:
            self._timer = asyncio.get_running_loop().call_later(_GAP_SECONDS, self._watch, count)
        else:
            self._release(count)

    def _release(self, count: int) -> None:
        if count != self._expected:
            self._probe_every = self._until_probe = _FIRST_PROBE
        elif self._is_probing:
            self._probe_every = self._until_probe = min(2 * self._probe_every, _LAST_PROBE)
        self._until_probe -= 1
        self._expected, self._is_probing = count, not self._until_probe
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        for turn in waiting:
            if not turn.done():
                turn.set_result(None)
