"""Times by node. A session's profile grows with every call and can be read once, so sessions take turns."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from attrs import define, evolve

_EVENTS_PER_TURN = 20_000
_FIRST_TURN_CALLS = 8
_PATIENCE_SECONDS = 1.0
_SUFFIX = "_kernel_time"


@define
class Timing:
    op_type: str
    provider: str
    runs: int = 0
    seconds: float = 0.0

    def plus(self, other: Timing) -> Timing:
        return evolve(self, runs=self.runs + other.runs, seconds=self.seconds + other.seconds)


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child inherits the finaliser
        shutil.rmtree(folder, ignore_errors=True)


class _Turn:
    def __init__(self, open_session: Callable[..., Any]) -> None:
        folder = tempfile.mkdtemp(prefix="hetero-async-")
        self._remove_folder = weakref.finalize(self, _remove, folder, os.getpid())
        self.session = open_session(enable_profiling=True, profile_file_prefix=os.path.join(folder, "profile"))
        self.calls = self.running = 0

    def end(self) -> list[dict[str, Any]]:
        text = Path(self.session.end_profiling()).read_text("utf-8", errors="replace")
        self._remove_folder()
        return [event for event in json.loads(text) if event["name"].endswith(_SUFFIX)]


class ProfiledSession:
    def __init__(self, open_session: Callable[..., Any]) -> None:
        self._open = open_session
        self._calls_per_turn = _FIRST_TURN_CALLS
        self._turn = _Turn(open_session)
        self._unread: list[_Turn] = []
        self._timings: dict[str, Timing] = {}
        self._changed = threading.Condition()

    def run(self, *arguments: Any) -> Any:
        with self._changed:
            if self._turn.calls >= self._calls_per_turn:
                self._next_turn()
                self._read_finished()
            turn = self._turn
            turn.calls += 1
            turn.running += 1
        try:
            return turn.session.run(*arguments)
        finally:
            with self._changed:
                turn.running -= 1
                self._changed.notify_all()

    def timings(self) -> dict[str, Timing]:
        """By node name. If a call is running and takes long, its session's turn is counted next time."""
        with self._changed:
            if self._turn.calls:
                self._next_turn()
            self._changed.wait_for(lambda: not any(turn.running for turn in self._unread), _PATIENCE_SECONDS)
            self._read_finished()
            return {name: evolve(timing) for name, timing in self._timings.items()}

    def _next_turn(self) -> None:
        previous, self._turn = self._turn, _Turn(self._open)
        self._unread.append(previous)

    def _read_finished(self) -> None:
        for turn in [turn for turn in self._unread if not turn.running]:
            self._unread.remove(turn)
            events = turn.end()
            self._calls_per_turn = max(1, _EVENTS_PER_TURN * turn.calls // max(len(events), turn.calls))
            for event in events:
                facts = event["args"]
                name = event["name"].removesuffix(_SUFFIX)
                timing = self._timings.setdefault(name, Timing(facts["op_name"], facts["provider"]))
                timing.runs += 1
                timing.seconds += event["dur"] * 1e-6
