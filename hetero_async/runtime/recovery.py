"""Putting a pipeline's books right after Ctrl-C, which can strike the main thread between any two lines."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

from ..errors import RequestError
from .call import Call

if TYPE_CHECKING:
    from .pipeline import Pipeline


def recover(pipeline: Pipeline, own: Call | None) -> None:
    """Count again from what the lanes really hold, less the flights that this thread was carrying."""
    stranded = [own] if own else []
    with pipeline.lock:
        calls = set(pipeline.held_back)
        for lane in pipeline.lanes:
            for flight in list(lane.flights):
                members = [entry[0] for entry in flight.entries]
                if flight.pool is None and flight.thread == threading.get_ident() and not lane.is_async:
                    lane.remove(flight)
                    stranded += members
                else:
                    calls.update(members)
            lane.waiting.sweep()
            lane.forget_tickets()
            calls.update(lane.waiting.calls())
        flights = {flight for lane in pipeline.lanes for flight in lane.flights}
        for call in stranded:
            call.flights = tuple(flight for flight in call.flights if flight in flights)
        calls.update(call for call in stranded if not call.done)
        pipeline.outstanding, pipeline.flying = len(calls), sum(call.admitted for call in calls)
    for call in stranded:
        if call is own or not call.done:
            pipeline.end(
                call, None if call is own else RequestError("the thread that ran the call was interrupted")
            )
    pipeline.drive([lane for lane in pipeline.lanes if not lane.always_here], here=False)
