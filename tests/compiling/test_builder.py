import threading
from functools import partial

from hetero_async.compiling.builder import Builder


def test_jobs_take_turns_on_one_thread_and_those_with_a_delay_go_last():
    builder, may_start, done = Builder(), threading.Event(), []
    builder.submit("a", may_start.wait)
    jobs = [
        builder.submit("a", lambda name=name: done.append((name, threading.current_thread())), delay)
        for name, delay in [("trim", 0.0), ("first", None), ("second", None)]
    ]
    assert builder.is_wanted and builder.is_busy_with(["a"]) and not builder.is_busy_with(["b"])
    may_start.set()
    builder.wait(jobs[0])
    names, threads = zip(*done, strict=True)
    assert names == ("first", "second", "trim") and len(set(threads)) == 1
    threads[0].join(10)
    assert not builder.is_busy_with(["a"])


def test_a_job_may_wait_for_one_that_it_submits():
    builder, done = Builder(), []

    def outer():
        builder.wait(builder.submit("a", partial(done.append, "inner")))
        done.append("outer")

    assert builder.submit("a", outer).ended.wait(10)
    assert done == ["inner", "outer"]


def test_a_cancelled_job_frees_its_waiters_and_the_thread():
    builder, before = Builder(), set(threading.enumerate())
    job = builder.submit("a", lambda: 1 / 0, 100.0)
    threads = set(threading.enumerate()) - before
    builder.cancel(job)
    builder.wait(job)
    for thread in threads:
        thread.join(10)
        assert not thread.is_alive()


def test_a_job_that_fails_does_not_stop_the_next():
    builder = Builder()
    builder.submit("a", lambda: 1 / 0)
    assert builder.submit("a", bool).ended.wait(10)
