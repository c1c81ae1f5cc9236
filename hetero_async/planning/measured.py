"""Giving timed segments to devices, for the least latency or the least time on the busiest resource."""

import heapq
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from attrs import evolve, field, frozen

CALLER = -1

_STEPS = 30_000
"""About how many partial placements a search looks at."""
_PREFERENCE = 0.005


@frozen
class Site:
    """A device as the search sees it."""

    resource: str
    call_seconds: float = 0.0
    """What a stage costs there, however little it does."""
    byte_seconds: float = 0.0
    """For each byte that enters or leaves."""
    memory_limit: float = math.inf


@frozen
class Piece:
    seconds: Mapping[str, float]
    """On each device that may run it, crossings aside."""
    reads: Mapping[int, int] = field(factory=dict)
    """Bytes by the index of the earlier piece that makes them, or `CALLER`."""
    returned: int = 0
    """Bytes of the model's outputs."""
    weights: int = 0


class _Partial(NamedTuple):
    devices: tuple[str, ...]
    clocks: dict[str, float]
    """By resource: how long it is busy, or for latency when it is free."""
    finished: tuple[float, ...]
    held: dict[str, int]
    spent: float


def assign(
    pieces: Sequence[Piece], sites: Mapping[str, Site], *, for_latency: bool, toll: float = 0.0
) -> tuple[str, ...] | None:
    """A device for each piece, by a beam search over the pieces in order. None if no way was found to fit them.

    Each stage is charged `toll` times the ideal result, besides what it costs.
    """
    speeds = _speeds(pieces, sites)
    least = [min(piece.seconds.values()) for piece in pieces]
    charge = toll * sum(least) / (sum(speeds.values()) or 1)
    sites = {name: evolve(site, call_seconds=site.call_seconds + charge) for name, site in sites.items()}
    to_come = [*itertools.accumulate(reversed(least), initial=0.0)][-2::-1]
    width = max(8, _STEPS // max(1, sum(len(piece.seconds) for piece in pieces)))

    # Of two placements that mirror each other, noise should not choose the one that starts late in the list.
    lateness = {name: 1 + _PREFERENCE * position for position, name in enumerate(sites)}

    def promise(partial: _Partial, remaining: float) -> tuple[float, float]:
        longest = max(partial.clocks.values())
        if not for_latency and remaining:  # as if the rest could be shared out perfectly
            done = sum(seconds * speeds[resource] for resource, seconds in partial.clocks.items())
            longest = max(longest, (done + remaining) / sum(speeds.values()))
        return round(longest * lateness[partial.devices[0]], 9), partial.spent

    beam = [_Partial((), dict.fromkeys(speeds, 0.0), (), dict.fromkeys(sites, 0), 0.0)]
    for piece, remaining in zip(pieces, to_come, strict=True):
        distinct: dict[object, _Partial] = {}
        for partial in (each for earlier in beam for each in _extended(earlier, piece, sites, for_latency)):
            clocks = [round(seconds, 9) for seconds in partial.clocks.values()]
            distinct.setdefault((partial.devices[-1], *clocks, *partial.held.values()), partial)
        ranks = {key: promise(partial, remaining) for key, partial in distinct.items()}
        beam = [distinct[key] for key in heapq.nsmallest(width, ranks, key=ranks.__getitem__)]
    return beam[0].devices if beam else None


def _speeds(pieces: Sequence[Piece], sites: Mapping[str, Site]) -> dict[str, float]:
    """By resource: how fast it is at the pieces that it may run, where the quickest device for each counts 1."""
    speeds = {}
    for resource in dict.fromkeys(site.resource for site in sites.values()):
        best = own = 0.0
        for piece in pieces:
            if there := [seconds for name, seconds in piece.seconds.items() if sites[name].resource == resource]:
                best, own = best + min(piece.seconds.values()), own + min(there)
        speeds[resource] = best / own if own else 0.0
    return speeds


def _extended(partial: _Partial, piece: Piece, sites: Mapping[str, Site], for_latency: bool) -> Iterator[_Partial]:
    for name, seconds in piece.seconds.items():
        site, held = sites[name], partial.held
        if site.memory_limit < math.inf:
            held = held | {name: held[name] + piece.weights}
            if held[name] > site.memory_limit:
                continue
        clocks, ready, spent = partial.clocks.copy(), 0.0, partial.spent
        seconds += piece.returned * site.byte_seconds + (partial.devices[-1:] != (name,)) * site.call_seconds
        for source, size in piece.reads.items():
            origin = None if source == CALLER else partial.devices[source]
            seconds += 0.0 if origin == name else size * site.byte_seconds
            if origin is not None:
                sending = 0.0 if origin == name else size * sites[origin].byte_seconds
                clocks[sites[origin].resource] += 0.0 if for_latency else sending
                ready, spent = max(ready, partial.finished[source] + sending), spent + sending
        clocks[site.resource] = max(clocks[site.resource], ready if for_latency else 0.0) + seconds
        yield _Partial(
            (*partial.devices, name), clocks, (*partial.finished, clocks[site.resource]), held, spent + seconds
        )
