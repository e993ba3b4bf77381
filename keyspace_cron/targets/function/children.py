"""The processes that handlers start from the node's own: what they inherit, and how they end with it."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

_STOP_SIGNALS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
_STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}  # audit events
_nodes: set[object] = set()  # one entry for each node that runs in this process
_forking = threading.local()
_barred: set[int] = set()  # the threads that may start no more processes


@contextmanager
def forks_kept_apart() -> Iterator[None]:
    """Within this block, a signal to a forked child acts on that child alone.

    A child inherits the loop's signal handlers, which do nothing, and its wake-up socket, which tells the
    parent of each signal. So `multiprocessing`'s `terminate` would stop the node and spare the child.
    """
    _register_fork_hooks()
    _nodes.add(node := object())
    try:
        yield
    finally:
        _nodes.discard(node)


@cache
def _register_fork_hooks() -> None:
    def block() -> None:  # A signal may come before the child has had time to do anything.
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def in_child() -> None:
        try:
            if _nodes:
                _nodes.clear()
                signal.set_wakeup_fd(-1)
                for number, default in _STOP_SIGNALS.items():
                    if callable(signal.getsignal(number)):
                        signal.signal(number, default)
        finally:
            unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=in_child)


class Subprocesses:
    """What one call in a thread starts. A thread cannot be stopped, but the commands that it runs can."""

    def __init__(self) -> None:
        self._since_s = time.monotonic()
        self._thread: int | None = None
        self._killed = False

    def watch(self, function: Callable[..., Any], *args: Any) -> Any:
        """Make the call, in the thread that is to run it."""
        self._thread = thread = threading.get_native_id()
        if self._killed:
            _barred.add(thread)
        try:
            return function(*args)
        finally:
            self._thread = None
            _barred.discard(thread)

    def kill(self) -> None:
        """Kill them, and keep the call from starting more, as it would if it runs commands in turn."""
        _enforce_bars()
        self._killed = True
        if thread := self._thread:
            _barred.add(thread)
            if self._thread is None:  # The call has ended meanwhile, and the thread may get another.
                _barred.discard(thread)
            kill_trees(_started_since(self._since_s, thread))


@cache
def _enforce_bars() -> None:
    """An audit hook stays for good, so it is added only when it is first needed."""

    def check(event: str, _: object) -> None:
        if event in _STARTS and threading.get_native_id() in _barred:
            raise RuntimeError("this attempt has been given up, so it can start no more processes")

    sys.addaudithook(check)


def _started_since(since_s: float, thread: int) -> list[int]:
    """The children that one thread has started since then, give or take a tick of the kernel's clock."""
    found = []
    for pid in children_of("self", thread):
        with suppress(OSError):
            ticks = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
            age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (ticks + 1) / os.sysconf("SC_CLK_TCK")
            if age_s <= time.monotonic() - since_s:
                found.append(pid)
    return found


def kill_trees(pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGSTOP)  # It must start nothing while its children are listed.
            kill_trees(children_of(pid))
            os.kill(pid, signal.SIGKILL)


def children_of(process: int | str, thread: int | str = "*") -> list[int]:
    """Only Linux can tell. Elsewhere the list is empty."""
    pids: list[int] = []
    with suppress(OSError):
        for listing in list(Path(f"/proc/{process}/task").glob(f"{thread}/children")):
            with suppress(OSError):  # The thread has ended.
                pids += map(int, listing.read_bytes().split())
    return pids
