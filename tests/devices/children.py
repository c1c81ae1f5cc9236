"""Trials that may end their process."""

import faulthandler
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

_SECONDS = 60


def outcomes(trial, items):
    """What `trial` returns for each item, or a sentence if it raises or the process dies."""
    # The workers are forked from a fresh process, since the runtimes' threads do not survive a fork.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_in_workers, trial, list(items)).result()


def _in_workers(trial, items):
    context, results = multiprocessing.get_context("fork"), []
    while len(results) < len(items):
        ours, theirs = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(trial, items[len(results) :], theirs))
        worker.start()
        theirs.close()
        try:
            while len(results) < len(items):
                results.append(ours.recv())
        except EOFError:
            results.append("the process died")
        worker.join()
    return results


def _work(trial, items, pipe):
    for item in items:
        faulthandler.dump_traceback_later(_SECONDS, exit=True)
        try:
            pipe.send(trial(item))
        except Exception as error:
            pipe.send(f"raised {error!r}")
