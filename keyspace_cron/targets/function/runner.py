"""Calls a handler: on the event loop, in a thread, or in a child process."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack
from types import CodeType
from typing import TYPE_CHECKING, Any, cast

from keyspace_cron.targets.base import Call, Fail, RunnerOptions
from keyspace_cron.targets.function.calls import call_plain, finish, must_await, typed, wrapped_coroutines
from keyspace_cron.targets.function.children import Subprocesses, forks_kept_apart
from keyspace_cron.targets.function.processes import Processes
from keyspace_cron.targets.threads import Threads

if TYPE_CHECKING:
    from keyspace_cron.targets.command.program import Program


class FunctionRunner:
    def __init__(self, options: RunnerOptions) -> None:
        self._handlers = options.handlers
        self._wrapped = {name: wrapped_coroutines(one.function) for name, one in self._handlers.items()}
        # A child process reads its own arguments, so that only JSON is sent to it.
        self._functions = {
            name: typed(one.function)
            for name, one in self._handlers.items()
            if one.kind in ("async", "thread")
        }
        self._threads = Threads()
        self._processes = Processes(options.capture_logs)
        self._stack = ExitStack()
        self._commands = None
        if programs := [one.function for one in self._handlers.values() if one.kind == "command"]:
            from keyspace_cron.targets.command.runner import Commands

            self._commands = Commands(cast("list[Program]", programs), options)
        if self._handlers:
            self._stack.enter_context(forks_kept_apart())

    def call(self, call: Call) -> Awaitable[object]:
        handler = self._handlers.get(call.settings.target_value)
        if handler is None:  # A node takes only the runs of its own handlers, so this one's call is damaged.
            raise Fail("the run's stored definition cannot be read")
        if self._commands and handler.kind == "command":
            return self._commands.run(cast("Program", handler.function), call)
        args, kwargs = call.settings.arguments(call.arguments)
        if handler.kind == "process":
            return self._processes.call(handler.function, args, kwargs, call.run, call.keeps_result)
        if handler.kind == "async":
            work = finish(self._functions[handler.name](*args, **kwargs))
        else:
            work = self._in_thread(call, self._functions[handler.name], args, kwargs)
        wrapped = self._wrapped[handler.name]
        return _unless_dropped(wrapped, work) if wrapped else work

    async def close(self) -> None:
        self._stack.close()
        self._threads.close()
        await self._processes.close()
        if self._commands:
            await self._commands.close()

    async def _in_thread(
        self, call: Call, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> object:
        call.unstoppable = True
        try:
            value = await call_in_thread(self._threads, function, args, kwargs)
        finally:
            call.unstoppable = False
        # A plain wrapper around an `async def` has yet to do its work.
        call.ran_to_its_end = value is None or not inspect.isawaitable(value)
        return value if value is None else await finish(value)


async def _unless_dropped(wrapped: frozenset[CodeType], work: Awaitable[object]) -> object:
    with must_await(wrapped):
        return await work


async def call_in_thread(
    threads: Threads, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Cancelling this kills the commands that the function runs, since the run may start again elsewhere."""
    subprocesses = Subprocesses()
    try:
        return await threads.call(subprocesses.watch, call_plain, function, args, kwargs)
    except asyncio.CancelledError:
        subprocesses.kill()
        raise
