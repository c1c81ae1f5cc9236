"""Background threads, which never keep the process alive and are never left running at its end."""

import atexit
import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Protocol


class Stoppable(Protocol):
    def abort(self) -> None:
        """Make this object's threads end soon."""


_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_stoppables: weakref.WeakSet[Stoppable] = weakref.WeakSet()


def start_thread(target: Callable[[], object], name: str) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"hetero-async {name}", daemon=True)
    thread.start()
    _threads.add(thread)
    return thread


def abort_at_exit(stoppable: Stoppable) -> None:
    _stoppables.add(stoppable)


@atexit.register
def _end_threads() -> None:
    """A daemon thread that is still inside a runtime when the interpreter ends aborts the process."""
    while _stoppables or any(thread.is_alive() for thread in list(_threads)):
        for stoppable in list(_stoppables):  # again each time, since a thread that is compiling makes more
            _stoppables.discard(stoppable)
            stoppable.abort()
        for thread in [thread for thread in list(_threads) if thread.is_alive()][:1]:
            thread.join(0.05)


def after_fork(repair: Callable[[], object]) -> None:
    """Have it called in each forked child, on the systems that fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


after_fork(_stoppables.clear)


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


def thread_budget() -> int:
    """`OMP_NUM_THREADS`, or else the cores that the affinity mask and the cgroup's quota allow."""
    stated = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if stated.isdigit() and int(stated):
        return int(stated)
    cores = len(usable_cores())
    return min(cores, cgroup_quota(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")) or cores)


def cgroup_quota(root: Path, membership: Path) -> int | None:
    """In cores: the least of the quotas of the process's group and of those above it."""
    return min(filter(None, map(_quota_of, _cgroup_folders(root, membership, "cpu"))), default=None)


def memory_budget(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """In bytes: the machine's memory, or the least of the limits of the process's group and of those above it."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf]
    for folder in _cgroup_folders(root, membership, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # another version of cgroups, or "max"
                limits.append(int((folder / name).read_text()))
    return min(limits)


def _cgroup_folders(root: Path, membership: Path, controller: str) -> Iterator[Path]:
    """Some may not exist: a container often has its own group mounted as the root, under the host's name for it."""
    try:
        lines = os.fsdecode(membership.read_bytes()).splitlines()
    except OSError:
        lines = ["0::/", f"1:{controller}:/"]
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        if ".." in group.parts:  # the process is outside the groups that it can see
            continue
        for mount in {controllers, controller} if controllers else {""}:  # version 2 names no controller
            yield from (root / mount / each for each in (group, *group.parents))


def _quota_of(folder: Path) -> int | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
        except (OSError, ValueError):
            continue  # another version of cgroups, or "max"
        return math.ceil(quota / period) if quota > 0 and period > 0 else None
    return None
