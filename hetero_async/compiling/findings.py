"""What checking has found out about a compiled model, as JSON data that exports and the cache keep."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from ..lazy import cached_property


class Section:
    """The records of one stage or leg. They hold only on the runtimes and hardware that they were made on."""

    def __init__(self, fingerprint: Callable[[], str], stored: Any, on_change: Callable[[], None]) -> None:
        self._fingerprint, self._on_change = fingerprint, on_change
        self.records: Mapping[str, Mapping[str, Any]] = {}
        match stored:
            case {"fingerprint": made_on, "records": dict(records)} if made_on == self.fingerprint:
                self.records = {name: record for name, record in records.items() if isinstance(record, dict)}
        self._lock = threading.Lock()

    @cached_property
    def fingerprint(self) -> str:
        return self._fingerprint()

    def get(self, name: str) -> Mapping[str, Any]:
        return self.records.get(name, {})

    def put(self, name: str, **record: Any) -> None:
        with self._lock:
            self.records = {**self.records, name: record}
        self._on_change()


class Findings:
    def __init__(self, stored: Any = None) -> None:
        self._stored: Mapping[str, Any] = stored if isinstance(stored, dict) else {}
        self._sections: dict[str, Section] = {}
        self._lock = threading.Lock()
        self.on_change: Callable[[Mapping[str, Any]], object] | None = None

    def section(self, name: str, fingerprint: Callable[[], str]) -> Section:
        """All are made while the model is compiled."""
        section = self._sections[name] = Section(fingerprint, self._stored.get(name), self._changed)
        return section

    def _changed(self) -> None:
        if self.on_change:
            with self._lock:  # so that an older state never overwrites a newer one
                self.on_change(self.to_json())

    def to_json(self) -> dict[str, Any]:
        return {
            name: {"fingerprint": section.fingerprint, "records": section.records}
            for name, section in self._sections.items()
            if section.records
        }

    @property
    def notes(self) -> tuple[str, ...]:
        records = (record for section in self._sections.values() for record in section.records.values())
        lists = (notes for record in records if isinstance(notes := record.get("notes"), list))
        return tuple(dict.fromkeys(str(note) for notes in lists for note in notes))
