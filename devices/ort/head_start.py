"""Opening a stored graph's session on another thread, while the stored model is still being decoded."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import NamedTuple

from hetero_async.threads import start_thread, thread_budget

from .binding import CPU
from .family import Family
from .forms import restored, threads_of
from .opening import Session, open_session
from .sessions import Graph, Recipe


class Opened(NamedTuple):
    family: Family
    graph: Graph
    session: Session


_under_way: dict[int, tuple[Recipe, Future[Opened | None]]] = {}
"""By the identity of the form."""


@contextmanager
def opening_early(form: bytes) -> Iterator[None]:
    """For `opened_early` to find within the block. It guesses that the settings are those of the exporter."""
    if (threads := threads_of(form)) is None or threads > thread_budget():
        yield
        return
    recipe, outcome = Recipe(CPU, threads), Future[Opened | None]()

    def work() -> None:
        opened, family = None, Family()
        try:
            with suppress(Exception):  # it will be tried again
                graph = restored(form, None, family)
                opened = Opened(family, graph, open_session(graph, recipe, family))
        finally:
            outcome.set_result(opened)

    thread = start_thread(work, "importer")
    _under_way[id(form)] = recipe, outcome
    try:
        yield
    finally:
        _under_way.pop(id(form), None)
        thread.join()


def opened_early(form: bytes, recipe: Recipe) -> Opened | None:
    guess, outcome = _under_way.pop(id(form), (None, None))
    return outcome.result() if outcome and guess == recipe else None
