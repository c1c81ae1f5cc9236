"""Loading a compiled form on another thread, while the stored model is still being decoded."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from hetero_async.plugin import start_thread

_Loaded = TypeVar("_Loaded")


class EarlyLoads(Generic[_Loaded]):
    """The settings are not known yet, so each load guesses that they are the exporter's."""

    def __init__(self) -> None:
        self._by_form: dict[int, tuple[object, Future[_Loaded | None]]] = {}

    @contextmanager
    def loading(self, form: bytes, guess: object, load: Callable[[], _Loaded]) -> Iterator[None]:
        """For `take` to find within the block."""
        outcome = Future[_Loaded | None]()

        def work() -> None:
            loaded = None
            try:
                with suppress(Exception):  # it will be tried again
                    loaded = load()
            finally:
                outcome.set_result(loaded)

        thread = start_thread(work, "importer")
        self._by_form[id(form)] = guess, outcome
        try:
            yield
        finally:
            self._by_form.pop(id(form), None)
            thread.join()

    def take(self, form: bytes, settings: object) -> _Loaded | None:
        """None unless this very form loads under these settings."""
        guess, outcome = self._by_form.pop(id(form), (None, None))
        return outcome.result() if outcome and guess == settings else None
