"""How much of a prompt goes into one call.

A piece of a prompt shares a run with other streams' steps, and delays them. A run is taken to cost a fixed time,
and a time for each token in it. Both are learnt from the steps' own times.
"""

import math

_FIRST, _SMALLEST, _LARGEST = 32, 8, 256
_SLOWDOWN = 2.3
"""How many times as long a step may take with a piece as without."""
_IDLE_SECONDS = 0.25
"""A stream whose reader has been away for so long is not waiting for tokens."""
_FORGETTING = 0.25
"""The share of what is known of a token's time that each run replaces."""
_RISE = 0.1
"""The most that one run adds to the time of a plain step, as a share. Most longer steps are pauses."""


class Pacer:
    """Streams on any thread use it with no lock. A lost update only makes an estimate a little older."""

    def __init__(self, one_by_one: bool = False) -> None:
        self.reading: set[object] = set()
        """The streams that are waiting for a piece."""
        self.decoding: dict[object, float] = {}
        """When each stream that is past its prompt gave its last token. Infinity while it waits for the next."""
        self.prompt_tokens = 0
        """In all the pieces that have ended."""
        self._one_by_one = one_by_one
        self._size = _FIRST
        self._plain_seconds: dict[int, float] = {}
        """Of a step with no piece, by the number of streams."""
        self._extra_seconds = self._extra_tokens = 0.0

    def piece_size(self, now: float) -> int:
        if self._one_by_one:
            return 1
        return (
            self._size if max(self.decoding.copy().values(), default=-math.inf) > now - _IDLE_SECONDS else _LARGEST
        )

    def learn(self, seconds: float, prompt_tokens: int) -> None:
        """From one step, during which pieces with so many tokens ended."""
        streams, known = min(len(self.decoding), _LARGEST) or 1, self._plain_seconds
        if not (prompt_tokens or self.reading):
            known[streams] = min(seconds, known.get(streams, seconds) * (1 + _RISE / streams))
            return
        # Under load every run may carry a piece. Then the further streams count as further tokens.
        fewer = streams if streams in known else max(filter(streams.__gt__, known.copy()), default=0)
        if not fewer:
            return
        plain, further = known[fewer], streams - fewer
        # One pause, such as the self-check's, must not outweigh many runs.
        extra = min(seconds - plain, plain * (max(prompt_tokens, self._size) + further) / 4)
        # Sums, since a piece may be seen to end just after the step that it delayed.
        kept = 1 - _FORGETTING / streams
        extra_seconds = self._extra_seconds = self._extra_seconds * kept + extra
        extra_tokens = self._extra_tokens = self._extra_tokens * kept + prompt_tokens + further
        if prompt_tokens:
            step_in_tokens = plain * extra_tokens / extra_seconds + further if extra_seconds > 0 else math.inf
            self._size = int(max(_SMALLEST, min((_SLOWDOWN - 1) * step_in_tokens, 2 * self._size, _LARGEST)))
