"""Which calls an engine records, and which recordings it keeps."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

_REMEMBERED_KEYS = 1024


class _Recording(Protocol):
    @property
    def held_bytes(self) -> int: ...


_R = TypeVar("_R", bound=_Recording)


class Recordings(Generic[_R]):
    """A call is recorded when its key comes a second time. The least recently used recording goes first.

    Recording costs more than a run. So that keys which keep changing do not keep evicting each other, a key must
    come `sightings_to_evict` times once there is no room.
    """

    def __init__(self, most: int, most_bytes: int, *, sightings_to_evict: int = 2) -> None:
        self._most, self._most_bytes, self._sightings_to_evict = most, most_bytes, sightings_to_evict
        self.kept: OrderedDict[Hashable, _R] = OrderedDict()
        self._sightings: dict[Hashable, int | None] = {}
        """None for a key whose call could not be recorded."""

    def use(self, key: Hashable) -> _R | None:
        recording = self.kept.get(key)
        if recording is not None and len(self.kept) > 1:
            self.kept.move_to_end(key)
        return recording

    def is_due(self, key: Hashable) -> bool:
        """Counts a call that has no recording, and says whether to record it."""
        if (seen := self._sightings.get(key, 0)) is None:
            return False
        if not seen and len(self._sightings) >= _REMEMBERED_KEYS:
            self._sightings.clear()
        self._sightings[key] = seen + 1
        return seen + 1 >= (2 if len(self.kept) < self._most else self._sightings_to_evict)

    def keep(self, key: Hashable, recording: _R | None) -> None:
        """Without a recording, or with one that is too large, the key is not due again."""
        if recording is None or recording.held_bytes > self._most_bytes:
            self._sightings[key] = None
            return
        self._sightings.pop(key, None)
        self.kept[key] = recording
        while len(self.kept) > self._most or sum(each.held_bytes for each in self.kept.values()) > self._most_bytes:
            self.kept.popitem(last=False)
