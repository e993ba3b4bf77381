"""Running handlers in child processes that can be killed: first the node's side, then the child's.

Each child shares a process group with a tiny guard process. The group lets one signal end the child and
what it started, and keeps the terminal's Ctrl-C away from them. The guard waits on a pipe from the node and
kills the group when that closes, which covers a node that dies by SIGKILL. A thread in the child could not
do that job: a handler stuck in C code holds the interpreter lock.
"""

import asyncio
import contextvars
import copy
import dataclasses
import importlib
import inspect
import json
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial, reduce
from importlib.machinery import all_suffixes
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, NamedTuple

from keyspace_cron.targets.base import (
    CURRENT,
    Clients,
    Fail,
    HandlerError,
    Question,
    Retry,
    RunContext,
    describe_failure,
)
from keyspace_cron.targets.function import django as orm
from keyspace_cron.targets.function.calls import (
    call_plain,
    finish,
    flush_output,
    must_await,
    typed,
    wrapped_coroutines,
)
from keyspace_cron.targets.function.guards import Guard, describe_exit, exit_code, poll_until, reap_group
from keyspace_cron.targets.function.relay import Relay, log_levels, send_to_node
from keyspace_cron.targets.logs import follow_records
from keyspace_cron.targets.output import result_json
from keyspace_cron.targets.tracebacks import Trace

GUARD_PROGRAM = "import os; os.read(0, 1); os.killpg(0, 9)"
CHILD_PROGRAM = (
    "import json, sys; sys.path[:], sys.argv[:], *setup = json.loads(sys.argv[1]); "
    "from keyspace_cron.targets.function.processes import serve; serve(*setup)"
)
LENGTH = struct.Struct("!I")
SCRIPT_MODULE = "__keyspace_cron_main__"  # Under the name `__main__`, a script's guarded part would run.

_loading = False  # whether this process is a child that is importing a handler


class Reference(NamedTuple):
    """Where another process finds a function."""

    module: str
    file: str | None
    name: str
    package_file: str | None  # of the outermost package, which may have been imported by path too
    needs_django: bool  # Modules that use Django's models can be imported only after `django.setup()`.

    @classmethod
    def to(cls, function: Callable[..., Any]) -> "Reference":
        name = getattr(function, "__qualname__", "<object>")
        if "<" in name or inspect.ismethod(function):
            raise Fail(f"{name} cannot run in a process: define it at the top level of a module")
        module = function.__module__
        names = vars(sys.modules[module]) if module in sys.modules else inspect.unwrap(function).__globals__
        if module == "__main__":
            spec = names.get("__spec__")  # `python -m` sets it.
            module = spec.name if spec else SCRIPT_MODULE
        file = names.get("__file__")
        if module == SCRIPT_MODULE and not (file and os.path.isfile(file)):
            raise Fail(f"{name} cannot run in a process: define it in a file")
        django = sys.modules.get("django.apps")
        needs_django = bool(django and django.apps.ready and "DJANGO_SETTINGS_MODULE" in os.environ)
        package = sys.modules.get(module.partition(".")[0]) if "." in module else None
        return cls(module, file, name, getattr(package, "__file__", None), needs_django)


class Invocation(NamedTuple):
    """What the node sends to a child for one attempt."""

    function: Reference
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    run: RunContext
    keeps_result: bool


class Answer(NamedTuple):
    """What the child sends back. A handler's own value or error may not be picklable."""

    result: str = ""  # JSON
    error: Exception | None = None  # a Retry, Fail or HandlerError with the finished text
    trace: Trace | None = None  # of the error that the handler raised

    def value(self) -> object:
        if self.error is None or self.trace is None:
            return json.loads(self.result) if self.result else None
        original = self.trace.as_error()
        if isinstance(self.error, HandlerError):
            raise self.error from original
        raise self.error.with_traceback(original.__traceback__) from original.__cause__


def pack(message: object) -> bytes:
    data = pickle.dumps(message)
    return LENGTH.pack(len(data)) + data


def _refuse_while_loading() -> None:
    """Stop a script that starts a node on import from starting another one in each of its children."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return  # A node that is only being built is harmless.
    if _loading:
        raise Fail(
            "the handler's file starts a node when it is imported, so it cannot be loaded in a process; "
            'move that code under `if __name__ == "__main__":`'
        )


class Processes:
    """Children, spawned on demand and reused. The caller limits how many calls run at once."""

    def __init__(self, capture_logs: bool = False) -> None:
        _refuse_while_loading()
        self._capture_logs = capture_logs
        self._children: set[_Child] = set()
        self._idle: list[_Child] = []

    async def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        run: RunContext,
        keeps_result: bool = False,
    ) -> object:
        """Run a module-level function in a child. Cancelling kills the child and what it started."""
        clients = run.clients
        run = dataclasses.replace(
            run, state=None, clients=None, read_arguments=partial(copy.copy, (list(args), dict(kwargs)))
        )
        message = pack(Invocation(Reference.to(function), args, kwargs, run, keeps_result))
        child = await self._take()
        try:
            answer = await child.exchange(message, clients)
            is_quiet = await child.end_attempt()
        except BaseException:
            await self._end(child)
            await child.end_attempt()
            raise
        if is_quiet:
            self._idle.append(child)
        else:  # The rest of its output would count as another run's.
            await self._end(child)
        return answer.value()

    async def close(self) -> None:
        """Kill every child. A call still under way fails."""
        idle, self._idle = self._idle, []
        for child in self._children:
            child.kill()
        await asyncio.gather(*map(self._end, idle), *(child.reap() for child in self._children))

    async def _take(self) -> "_Child":
        while self._idle:
            child = self._idle.pop()
            if child.alive:
                return child
            await self._end(child)
        child = _Child(self._capture_logs)
        self._children.add(child)
        return child

    async def _end(self, child: "_Child") -> None:
        self._children.discard(child)
        child.kill()
        child.channel.close()
        await child.reap()


class _Child:
    """The node's handle on one child and its guard."""

    def __init__(self, capture_logs: bool) -> None:
        self._killed = False
        self.channel, theirs = socket.socketpair()
        self.channel.setblocking(False)
        path = [entry for entry in sys.path if isinstance(entry, str)]
        # This uses Popen because uvloop's subprocesses cannot join a process group.
        with theirs, ExitStack() as stack:
            self._relay = relay = Relay() if capture_logs else None
            if relay:
                stack.callback(relay.close_child_ends)
            self._guard = Guard("-c", GUARD_PROGRAM)
            try:
                # The node's other arguments stay behind: they may hold a password.
                descriptors = [theirs.fileno(), relay.records] if relay else [theirs.fileno()]
                setup = json.dumps([path, sys.argv[:1], log_levels(), *descriptors])
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", CHILD_PROGRAM, setup],
                    stdin=subprocess.DEVNULL,
                    stdout=relay.stdout if relay else None,
                    stderr=relay.stderr if relay else None,
                    pass_fds=descriptors,
                    process_group=self._guard.pid,
                )
            except BaseException:
                self.kill()
                self.channel.close()
                self._guard.process.wait()
                raise

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    async def exchange(self, message: bytes, clients: Any) -> Answer:
        """Send an invocation, and answer the child's questions until its attempt has ended."""
        if self._relay:
            self._relay.context = contextvars.copy_context()
        with suppress(ConnectionError, EOFError):
            while True:
                await asyncio.get_running_loop().sock_sendall(self.channel, message)
                header = await self._receive(LENGTH.size)
                reply: Answer | Question = pickle.loads(await self._receive(*LENGTH.unpack(header)))
                if isinstance(reply, Answer):
                    return reply
                message = pack(await clients.answer(reply))
        code = await exit_code(self._process)
        ending = "closed its connection to the node" if code is None else describe_exit(code)
        raise HandlerError(f"the handler's process {ending}")

    async def end_attempt(self) -> bool:
        """Whether all that the child has written has reached the node."""
        return self._relay is None or await self._relay.end_attempt()

    def kill(self) -> None:
        """Kill the group, but only once. After the guard is reaped, another group may get the same id."""
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.release()

    async def reap(self) -> None:
        self._process.kill()  # The handler may have left the group.
        await exit_code(self._process)
        await exit_code(self._guard.process)
        await poll_until(lambda: not reap_group(self._guard.pid))

    async def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            chunk = await asyncio.get_running_loop().sock_recv(self.channel, size - len(data))
            if not chunk:
                raise EOFError
            data += chunk
        return data


class _Node:
    """A child's line to its node. The child's clients come from here, once a handler wants one."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._incoming = channel, channel.makefile("rb")
        self._clients: Clients | None = None
        # The node listens only during an attempt, so between attempts the main thread holds this.
        self.turn = threading.Lock()
        self.turn.acquire()

    def send(self, message: Answer | Question) -> None:
        self._channel.sendall(pack(message))

    def receive(self) -> Any:
        header = self._incoming.read(LENGTH.size)
        return pickle.loads(self._incoming.read(*LENGTH.unpack(header))) if header else None

    def current(self) -> Any:
        # It is named as text because it belongs to a higher layer, which few children need to import.
        self._clients = self._clients or resolve_name("keyspace_cron.client.for_handlers:OwnClients")(
            self._ask
        )
        return self._clients.current()

    def _ask(self, question: Question) -> Any:
        with self.turn:
            self.send(question)
            return self.receive()


def serve(levels: dict[str, int], descriptor: int, records_descriptor: int | None = None) -> None:
    """The child's program. It answers each call, until the node goes away."""
    follow_records()
    if records_descriptor is not None:
        send_to_node(records_descriptor, levels)
    channel = socket.socket(fileno=descriptor)
    # The node learns of our death when the channel closes, so nothing a handler starts may hold it open.
    channel.set_inheritable(False)
    os.register_at_fork(after_in_child=lambda: os.close(channel.detach()) if channel.fileno() >= 0 else None)
    node = _Node(channel)
    # All calls share one loop, since a module may keep connections between them. It is made on first use.
    runner = asyncio.Runner()
    while call := node.receive():
        call.run.clients = node
        node.turn.release()
        answer = contextvars.copy_context().run(_attempt, call, runner)
        flush_output()  # A child ends by SIGKILL, which flushes nothing.
        node.turn.acquire()
        node.send(answer)


def _attempt(call: Invocation, runner: asyncio.Runner) -> Answer:
    CURRENT.set(call.run)
    try:
        function = _load(call.function)
        with must_await(wrapped_coroutines(function)):
            result = call_plain(function, call.args, call.kwargs)
            if result is not None:
                result = runner.run(finish(result), context=contextvars.copy_context())
    except Retry as error:
        retry = Retry(describe_failure(error))
        retry.after = error.after
        return Answer(error=retry, trace=Trace.of(error))
    except BaseException as error:
        kind = Fail if isinstance(error, Fail) else HandlerError
        return Answer(error=kind(describe_failure(error)), trace=Trace.of(error))
    return Answer(result_json(result) if call.keeps_result else "")


@cache  # It holds at most one entry for each of the node's handlers.
def _load(reference: Reference) -> Any:
    global _loading
    _loading = True
    try:
        if reference.needs_django:
            importlib.import_module("django").setup()
        if reference.package_file:
            _import(reference.module.partition(".")[0], reference.package_file)
        module = _import(reference.module, reference.file)
    finally:
        _loading = False
    function: Any = reduce(getattr, reference.name.split("."), module)
    if reference.needs_django:
        return partial(orm.call_async if inspect.iscoroutinefunction(function) else orm.call, typed(function))
    return typed(function)


def _import(name: str, file: str | None) -> ModuleType:
    """Import by name if that leads to the same file. Otherwise import by path, as the node must have done."""
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if file is None or (spec and spec.origin and os.path.realpath(spec.origin) == os.path.realpath(file)):
        return importlib.import_module(name)
    if not file.endswith(tuple(all_suffixes())):
        raise Fail(f"{file} cannot be loaded in a process: give it a name that ends in .py")
    return import_as(name, file)


def import_as(name: str, file: str) -> ModuleType:
    """Run a file as the module `name`. If it fails, no half-made module stays behind."""
    spec = spec_from_file_location(name, file)
    assert spec and spec.loader  # A file with a module's suffix always has both.
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
