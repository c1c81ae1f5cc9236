"""Where the bytes of each array go."""

from collections.abc import Mapping

import numpy as np

from ...graph.types import Array
from ..ir.weights import WeightsWriter

WEIGHTS_PAYLOAD = 0

_STRIDE = 4 << 10
_MAX_TRIES = 8


class ArrayStore:
    """Compiled forms often hold the weights unchanged. Those are referred to there, and not stored again."""

    def __init__(self, forms: Mapping[int, bytes | memoryview]) -> None:
        self.weights = WeightsWriter()
        self._forms = {payload: _Sampled(form) for payload, form in forms.items() if len(form) >= 2 * _STRIDE}

    def place(self, array: Array) -> tuple[int, int]:
        """A payload, and an offset in it."""
        data = array.ravel().view(np.uint8)
        for payload, form in self._forms.items() if len(data) >= 2 * _STRIDE else ():
            if (offset := form.find(data)) is not None:
                return payload, offset
        return WEIGHTS_PAYLOAD, self.weights.add(data)


class _Sampled:
    """A word from every stride of some bytes. Any long run of them meets one within its first stride."""

    def __init__(self, contents: bytes | memoryview) -> None:
        self._contents = np.frombuffer(contents, np.uint8)
        words = _words(self._contents)[::_STRIDE]
        self._words, firsts = np.unique(words, return_index=True)
        self._offsets = firsts * _STRIDE

    def find(self, data: Array) -> int | None:
        words = _words(data)[:_STRIDE].copy()
        nearest = np.searchsorted(self._words[:-1], words)
        for position in np.flatnonzero(self._words[nearest] == words)[:_MAX_TRIES]:
            start = int(self._offsets[nearest[position]] - position)
            if start >= 0 and np.array_equal(self._contents[start : start + len(data)], data):
                return start
        return None


def _words(data: Array) -> Array:
    """The eight bytes that start at each position."""
    return np.ndarray((len(data) - 7,), np.uint64, data, strides=(1,))
