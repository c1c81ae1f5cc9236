"""Telling an exception that a signal handler raised in the middle of a run from the run's own failure."""

import threading
import traceback
from itertools import pairwise


def reraise_interrupt(error: BaseException, *, from_user_code: bool) -> None:
    """Handlers run on the main thread only, where a cheap or an immediate stage may be running."""
    if threading.current_thread() is not threading.main_thread():
        return
    if isinstance(error, KeyboardInterrupt) or not (from_user_code or isinstance(error, Exception)):
        raise error
    chain: list[BaseException | None] = [error]
    for each in chain:  # grows as it is walked, since a device may have wrapped the exception
        if each is not None:
            if _comes_from_handler(each):
                raise each from None
            chain += [each.__cause__] if each.__cause__ not in chain else []


def _comes_from_handler(error: BaseException) -> bool:
    """A handler is the one kind of function that is given its caller's frame."""
    for (caller, _), (callee, _) in pairwise(traceback.walk_tb(error.__traceback__)):
        for argument in callee.f_locals.values():
            if argument is caller or (type(argument) is tuple and any(each is caller for each in argument)):
                return True
    return False
