"""Checks that are made in another process: what a proxy is asked for, and how it is done at the far end."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ..device import Checks
from .context import Context
from .findings import Findings
from .hosts import REFERENCE, Host, Hosts

_log = logging.getLogger("hetero_async")


def checks_for(context: Context, name: str) -> Checks:
    """The far end's findings become one record here. They carry its fingerprint, since workers may differ."""
    records, lock = context.records, threading.Lock()

    def report(findings: Any, notes: Sequence[str]) -> None:
        with lock:
            if records:  # each replica checks itself, so the notes of all are kept
                known = earlier if isinstance(earlier := records.get(name).get("notes"), list) else []
                for note in (new := [note for note in notes if note not in known]):
                    _log.warning("%s", note)
                records.put(name, findings=findings, notes=[*known, *new])

    findings = (records.get(name).get("findings") or {}) if records else None
    return Checks(context.label, context.input_names, context.hosts.later, context.verify_seconds, findings, report)


class FarEnd:
    """Nodes that go wrong here move straight to the reference, the one other device that is sure to exist."""

    def __init__(self, checks: Checks, own: Host, reference: Callable[[], Host]) -> None:
        self._findings, self._has_news = Findings(checks.findings), False
        self._findings.on_change = lambda _: setattr(self, "_has_news", True)
        records = None if checks.findings is None else self._findings.section("stage", own.fingerprint)
        hosts = Hosts(own, checks.later, lambda name: reference() if name == REFERENCE else None)
        self.context = Context(checks.label, hosts, checks.input_names, records, checks.verify_seconds)

    def news(self) -> tuple[Any, Sequence[str]] | None:
        """What to give `Checks.report`, if anything has changed since this was last asked."""
        if not self._has_news:
            return None
        self._has_news = False
        return self._findings.to_json(), self._findings.notes
