"""Calls a handler: on the event loop, in a thread, or in a child process."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from keyspace_cron.targets.base import Call, Fail, HandlerError, RunnerOptions, describe_failure
from keyspace_cron.targets.function.processes import Processes

_ThreadCall = tuple[asyncio.Future[Any], Callable[[], Any]]
_Result = tuple[asyncio.Future[Any], Any, Exception | None]


class FunctionRunner:
    def __init__(self, options: RunnerOptions) -> None:
        self._handlers = options.handlers
        self._threads = Threads()
        self._processes = Processes()

    def call(self, call: Call) -> Awaitable[object]:
        handler = self._handlers.get(call.settings.target_value)
        if handler is None:  # A node takes only the runs of its own handlers, so this one's call is damaged.
            raise Fail("the run's stored definition cannot be read")
        args, kwargs = call.settings.arguments(call.arguments)
        if handler.kind == "async":
            return handler.function(*args, **kwargs)  # type: ignore[no-any-return]
        if handler.kind == "process":
            return self._processes.call(handler.function, args, kwargs, call.run)
        return self._in_thread(call, handler.function, args, kwargs)

    async def close(self) -> None:
        self._threads.close()
        await self._processes.close()

    async def _in_thread(
        self, call: Call, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> object:
        call.unstoppable = True
        try:
            value = await self._threads.call(function, args, kwargs)
        finally:
            call.unstoppable = False
        if value is not None and inspect.isawaitable(value):  # It is a plain wrapper around an `async def`.
            return await value
        call.ran_to_its_end = True
        return value


class Threads:
    """Daemon threads, made on demand and reused. The caller limits how many calls run at once.

    `ThreadPoolExecutor` does not fit: the interpreter joins its threads at exit, so one stuck handler would
    keep a stopped node alive, and it wakes the loop once for every result.
    """

    def __init__(self, idle_s: float = 60) -> None:
        self._idle_s = idle_s
        self._calls: SimpleQueue[_ThreadCall | None] = SimpleQueue()  # None tells one thread to leave.
        self._lock = threading.Lock()
        self._idle = 0  # how many threads are waiting, less those that queued calls will take
        self._results: dict[asyncio.AbstractEventLoop, list[_Result]] = {}
        self._closed = False

    def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> asyncio.Future[Any]:
        """Start the function in a copy of this context. The future resolves when the function ends."""
        future = asyncio.get_running_loop().create_future()
        with self._lock:
            reuse = self._idle > 0
            self._idle -= reuse
        if not reuse:
            threading.Thread(target=self._work, name="keyspace-cron-handler", daemon=True).start()
        self._calls.put((future, partial(contextvars.copy_context().run, function, *args, **kwargs)))
        return future

    def close(self) -> None:
        """Let idle threads leave now, and busy ones when their function ends. Does not wait."""
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, 0
        for _ in range(idle):
            self._calls.put(None)

    def _work(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        """Run one call, and say whether the thread stays. Returning frees the call's arguments."""
        try:
            call = self._calls.get(timeout=self._idle_s)
        except Empty:
            with self._lock:
                needed = self._idle == 0  # A call that counts on this thread is about to be queued.
                self._idle -= not needed
            return needed
        if call is None:
            return False

        future, function = call
        result: _Result
        try:
            result = future, function(), None
        except BaseException as error:
            result = future, None, _ordinary(error)

        loop = future.get_loop()
        with self._lock:
            stay = not self._closed
            self._idle += stay
            batch = self._results.setdefault(loop, [])
            batch.append(result)
            first = len(batch) == 1
        if first:
            try:
                loop.call_soon_threadsafe(self._deliver, loop)
            except RuntimeError:  # The loop has closed, so nobody is waiting.
                with self._lock:
                    del self._results[loop]
        return stay

    def _deliver(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            batch = self._results.pop(loop)
        for future, value, error in batch:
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
    return HandlerError(describe_failure(error))  # A CancelledError would look like the node's own.
