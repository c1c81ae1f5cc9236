"""Choosing the kind of session that suits a graph."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from hetero_async.plugin import size_of

from .binding import FATAL_ONLY, ort
from .bound import BoundSession
from .family import Family
from .private import native
from .sessions import SHRINK_ARENA, Graph, Recipe
from .sharing import SharingSession

_WORTH_SHARING_BYTES = 32 << 20
"""Of packed copies. The library that shares them takes half as much itself, and 40 µs longer for a call."""


def _new_options() -> tuple[Any, Callable[[], None]]:
    options = ort.RunOptions()
    options.log_severity_level = FATAL_ONLY
    return options, partial(setattr, options, "terminate", True)


class Session(NamedTuple):
    run: Callable[..., Any]
    """Takes the outputs' names, the inputs by name, and options."""
    trim: Callable[[], object] = bool
    new_options: Callable[[], tuple[Any, Callable[[], None]]] = _new_options
    """Gives options, and what ends the runs that have them."""
    copies_outputs: bool = False


def most_sessions(graph: Graph, first: Session, streams: int) -> int:
    """For streams of one thread. A shared arena passes buffers between cores, which costs MobileNet a quarter."""
    if first.copies_outputs:
        return streams
    if graph.plans_memory or not graph.is_optimised:
        return 1  # a plan keeps runs apart
    return min(streams, 1 + _WORTH_SHARING_BYTES // (size_of(graph.matrix_files) + 1))


def open_session(graph: Graph, recipe: Recipe, family: Family, in_place: int = 0, streams: int = 1) -> Session:
    if graph.has_plain_ports and size_of(graph.matrix_files) * max(streams, 2) >= _WORTH_SHARING_BYTES:
        with suppress(OSError, RuntimeError):  # there is no such library, or a kernel cannot share
            sharing = SharingSession(graph, recipe, family.packed, in_place)
            return Session(sharing.run, sharing.trim, sharing.new_options, copies_outputs=True)
    plain = recipe.open(graph)
    run = BoundSession(plain, graph, in_place).run if in_place else native(plain).run
    return Session(run, partial(_trim, plain, graph))


def _trim(session: Any, graph: Graph) -> None:
    options, terminate = _new_options()
    options.add_run_config_entry(*SHRINK_ARENA)
    terminate()
    with suppress(Exception):
        native(session).run(graph.outputs, {}, options)  # the public one insists on inputs
