"""Calls that pass through a lane's stages together, and the steps that they take."""

from collections.abc import Sequence
from threading import get_ident
from typing import Any

from attrs import frozen

from ..device import Cancel
from ..executor import Pool
from .costs import Costs
from .station import Station
from .waiting import Entry


@frozen
class Step:
    """One stage, with its blobs resolved to positions in a flight's values."""

    station: Station
    reads: tuple[int, ...]
    writes: slice
    drops: tuple[int, ...]
    """Values that no later step reads."""


def lay_out(
    stations: Sequence[Station], reads: Sequence[str], writes: Sequence[str]
) -> tuple[list[Step], list[int]]:
    """The steps, and where the leaving blobs end up. Entering ones come first, and each step adds its own."""
    position = {blob: index for index, blob in enumerate(reads)}
    last_reader = {blob: station for station in stations for blob in station.plan.reads}
    steps, leaving = [], set(writes)
    for station in stations:
        plan, start = station.plan, len(position)
        position |= {blob: start + index for index, blob in enumerate(plan.writes)}
        spent = [b for b in (*plan.reads, *plan.writes) if last_reader.get(b, station) is station]
        steps.append(
            Step(
                station,
                tuple(position[blob] for blob in plan.reads),
                slice(start, len(position)),
                tuple(position[blob] for blob in spent if blob not in leaving),
            )
        )
    return steps, [position[blob] for blob in writes]


class Flight:
    values: list[Any]
    step = 0
    seconds = 0.0
    idle_seconds = 0.0
    pool: Pool | None = None
    """Whose worker carries it now."""
    ticketed = False
    """It still occupies one of the streams of its lane's first stage."""
    handed_over = False
    """It waits in a pool's queue."""
    stays = False
    """It runs every step on the thread that it is on."""
    crowded = True
    """Other work wants the cores too."""

    def __init__(self, entries: list[Entry], rows: int, costs: Costs) -> None:
        self.entries = entries
        self.rows = rows
        self.costs = costs
        self.thread = get_ident()
        """The one that boarded it."""
        self.waiters = len(entries)
        self.cancel = Cancel(len(entries))
        self.ready = [entry[3] for entry in entries]
        """When each call became ready for the next step."""
