"""Threads of our own, for handlers and for whatever else would block the loop.

Nothing here uses the loop's default executor. It has only a few threads, and handlers that hang in
`asyncio.to_thread` can take them all.
"""

import asyncio
import contextvars
import queue
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from ipaddress import ip_address
from typing import Any, TypeVar

from keyspace_cron.targets.base import HandlerError, describe_failure

IDLE_S = 60  # how long a thread stays with nothing to do

T = TypeVar("T")
_ThreadCall = tuple[asyncio.Future[Any], contextvars.Context, Callable[..., Any], tuple[Any, ...]]
_Result = tuple[asyncio.Future[Any], Any, Exception | None]


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but in a new thread, so that the call never waits for another."""
    with closing(Threads()) as threads:
        return threads.call(partial(function, *args, **kwargs))


async def look_up(host: str, family: int, flags: int = 0) -> list[tuple[socket.AddressFamily, str]]:
    """A host's IP addresses, each with its family, in the order in which to try them."""
    with suppress(ValueError):
        return [(socket.AF_INET if ip_address(host).version == 4 else socket.AF_INET6, host)]
    found: list[Any] = await in_thread(socket.getaddrinfo, host, None, family, socket.SOCK_STREAM, 0, flags)
    return [(kind, _with_scope(*address)) for kind, *_, address in found]


def _with_scope(ip: str, _port: int, _flow: int = 0, scope: int = 0) -> str:
    """A link-local address means nothing without its interface."""
    return f"{ip}%{scope}" if scope else ip


class Threads:
    """Daemon threads for one event loop, made on demand and reused. The caller limits the calls at once.

    `ThreadPoolExecutor` does not fit: the interpreter joins its threads at exit, so one stuck handler would
    keep a stopped node alive, and it wakes the loop once for every result.

    Each queued call has a thread set aside for it, so none waits for another. But any thread may take any
    call, so one that is awake gets through a burst of quick ones, whose results then wake the loop once.
    """

    def __init__(self) -> None:
        # None tells one thread to leave. The class is looked up late, since gevent may replace it.
        self._calls: queue.SimpleQueue[_ThreadCall | None] = queue.SimpleQueue()
        # The two ends of a deque are atomic, so these need no lock.
        self._spare: deque[None] = deque()  # an item for each idle thread that no queued call counts on
        self._results: deque[_Result] = deque()
        self._is_delivery_due = False
        self._closed = False

    def call(self, function: Callable[..., T], /, *args: Any) -> asyncio.Future[T]:
        """Start the function in a copy of this context. The future resolves when the function ends."""
        future = asyncio.get_running_loop().create_future()
        if not self._take_spare():
            threading.Thread(target=self._work, name="keyspace-cron worker", daemon=True).start()
        self._calls.put((future, contextvars.copy_context(), function, args))
        return future

    def close(self) -> None:
        """Let idle threads leave now, and busy ones when their function ends. Does not wait."""
        self._closed = True
        while self._take_spare():
            self._calls.put(None)

    def _take_spare(self) -> bool:
        try:
            self._spare.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        """Run one call, and say whether the thread stays. Returning frees the call's arguments."""
        try:
            call = self._calls.get(timeout=IDLE_S)
        except queue.Empty:
            return not self._take_spare()  # With none spare, a call counts on this thread.
        if call is None:
            return False

        future, context, function, args = call
        result: _Result
        try:
            result = future, context.run(function, *args), None
        except BaseException as error:
            result = future, None, _ordinary(error)

        self._spare.append(None)
        self._results.append(result)
        if not self._is_delivery_due:
            self._is_delivery_due = True
            with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
                future.get_loop().call_soon_threadsafe(self._deliver)
        if self._closed:
            self.close()
        return True

    def _deliver(self) -> None:
        self._is_delivery_due = False  # This comes first, so that no result is left behind.
        while self._results:
            future, value, error = self._results.popleft()
            if future.done():
                continue
            if error is None:
                future.set_result(value)
            else:
                future.set_exception(error)


def _ordinary(error: BaseException) -> Exception:
    """An error that a future can carry. It refuses StopIteration, and SystemExit would stop the loop."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    stand_in = HandlerError(describe_failure(error))  # A CancelledError would look like the node's own.
    stand_in.__cause__ = error
    return stand_in
