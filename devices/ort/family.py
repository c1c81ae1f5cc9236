"""What the variants of one stage share."""

from __future__ import annotations

import threading
import weakref

import numpy as np

from hetero_async.plugin import Array, copied_to_room

from .sharing import PackedWeights

_SAMPLED_BYTES = 64

_families: weakref.WeakValueDictionary[str, Family] = weakref.WeakValueDictionary()


class Family:
    """It lasts for as long as one of its programs does."""

    def __init__(self) -> None:
        self._weights: weakref.WeakValueDictionary[tuple[int, bytes], Array] = weakref.WeakValueDictionary()
        self._packed: PackedWeights | None = None
        self._lock = threading.Lock()

    @classmethod
    def named(cls, name: str) -> Family:
        return _families.setdefault(name, cls()) if name else cls()

    def take_name(self, name: str) -> None:
        if name:
            _families[name] = self

    @property
    def packed(self) -> PackedWeights:
        with self._lock:
            self._packed = self._packed or PackedWeights()
            return self._packed

    def add(self, data: Array) -> None:
        """Bytes that nobody writes."""
        self._weights.setdefault(_key(data), data)

    def holding(self, data: Array) -> Array:
        """The same bytes, which are copied only if no variant has them yet."""
        known = self._weights.get(_key(data))
        if known is not None and _are_equal(known, data):
            return known
        self.add(copy := copied_to_room(data))
        return copy


def _key(data: Array) -> tuple[int, bytes]:
    """From both ends and the middle, since blocks are padded with zeros."""
    starts = (0, len(data) // 2, max(0, len(data) - _SAMPLED_BYTES))
    return len(data), b"".join([data[start : start + _SAMPLED_BYTES].tobytes() for start in starts])


def _are_equal(first: Array, second: Array) -> bool:
    word = np.uint8 if len(first) % 8 else np.uint64
    return np.array_equal(first.view(word), second.view(word))
