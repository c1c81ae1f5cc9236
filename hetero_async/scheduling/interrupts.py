"""Telling an exception that a signal handler raised in the middle of a run from the run's own failure."""

import threading
import traceback
from itertools import pairwise


def reraise_interrupt(error: BaseException, *, from_user_code: bool) -> None:
    if interrupt := interrupt_in(error, from_user_code=from_user_code):
        raise interrupt from interrupt.__cause__


def interrupt_in(error: BaseException, *, from_user_code: bool) -> BaseException | None:
    """Handlers run on the main thread only, where a cheap, an immediate or an async stage may be running."""
    if threading.current_thread() is not threading.main_thread():
        return None
    if isinstance(error, KeyboardInterrupt) or not (from_user_code or isinstance(error, Exception)):
        return error
    chain = [error]
    for each in chain:  # grows as it is walked, since a device may have wrapped the exception
        if _comes_from_handler(each):
            return each
        if each.__cause__ is not None and each.__cause__ not in chain:
            chain.append(each.__cause__)
    return None


def _comes_from_handler(error: BaseException) -> bool:
    """A handler is the one kind of function that is given its caller's frame."""
    for (caller, _), (callee, _) in pairwise(traceback.walk_tb(error.__traceback__)):
        for argument in callee.f_locals.values():
            if argument is caller or (type(argument) is tuple and any(each is caller for each in argument)):
                return True
    return False
