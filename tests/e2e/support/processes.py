"""The processes of a running proxy, as /proc shows them."""

import contextlib
import glob
import os
import select
import signal
import time
from pathlib import Path

from support import PATIENCE, wait_for


def children_of(pid):
    found = []
    # glob.glob, unlike Path.glob, passes over a process that ends meanwhile.
    for listing in glob.glob(f"/proc/{pid}/task/*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found += map(int, Path(listing).read_text().split())
    return found


def descendants_of(pid):
    return [each for child in children_of(pid) for each in (child, *descendants_of(child))]


def name_of(pid):
    """None for a process that has ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        name, _, rest = Path(f"/proc/{pid}/stat").read_text().partition("(")[2].rpartition(") ")
        return None if rest[0] == "Z" else name
    return None


def find_role(pid, role):
    """The descendants that are a keyd, worker, resolver, console or supervisor, oldest first."""
    return [each for each in descendants_of(pid) if name_of(each) == role]


@contextlib.contextmanager
def awaiting_ends(pids):
    """Waits, after the block, until each of these processes has ended."""
    handles = []
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            handles.append(os.pidfd_open(pid))
    try:
        yield
        for handle in handles:
            ending = select.poll()
            ending.register(handle, select.POLLIN)
            assert ending.poll(PATIENCE * 1000), "a process has outlived its supervisor"
    finally:
        for handle in handles:
            os.close(handle)


def cpu_seconds(pids):
    """The id of each one's clock is as clock_getcpuclockid makes it."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


@contextlib.contextmanager
def stopped(pid):
    def has_stopped():
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # One has just ended.
            return all(") T " in thread.read_text() for thread in threads)

    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(has_stopped, "every thread to stop")
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
