"""Running handlers in child processes that can be killed.

Each child shares a process group with a tiny guard process. The group lets one signal end the child and
what it started, and keeps the terminal's Ctrl-C away from them. The guard waits on a pipe from the node and
kills the group when that closes, which covers a node that dies by SIGKILL. A thread in the child could not
do that job: a handler stuck in C code holds the interpreter lock.
"""

import asyncio
import dataclasses
import json
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from keyspace_cron.targets.base import HandlerError, RunContext
from keyspace_cron.targets.function.child import LENGTH, Call, Reference, pack, refuse_while_loading

GUARD_PROGRAM = "import os; os.read(0, 1); os.killpg(0, 9)"
CHILD_PROGRAM = (
    "import json, sys; sys.path[:], sys.argv[:], descriptor = json.loads(sys.argv[1]); "
    "from keyspace_cron.targets.function.child import serve; serve(descriptor)"
)
EXIT_WAIT_S = 2
EXIT_POLL_S = 0.005


class Processes:
    """Children, spawned on demand and reused. The caller limits how many calls run at once."""

    def __init__(self) -> None:
        refuse_while_loading()
        self._children: set[_Child] = set()
        self._idle: list[_Child] = []

    async def call(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], run: RunContext
    ) -> None:
        """Run a module-level function in a child. Cancelling kills the child and what it started."""
        message = pack(Call(Reference.to(function), args, kwargs, dataclasses.replace(run, state=None)))
        child = await self._take()
        try:
            error = await child.exchange(message)
        except BaseException:
            await self._end(child)
            raise
        self._idle.append(child)
        if error is not None:
            raise error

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
        child = _Child()
        self._children.add(child)
        return child

    async def _end(self, child: "_Child") -> None:
        self._children.discard(child)
        child.kill()
        child.channel.close()
        await child.reap()


class _Child:
    def __init__(self) -> None:
        self._killed = False
        self.channel, theirs = socket.socketpair()
        self.channel.setblocking(False)
        path = [entry for entry in sys.path if isinstance(entry, str)]
        # Popen, because uvloop's subprocesses cannot join a process group.
        with theirs:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", GUARD_PROGRAM], stdin=subprocess.PIPE, process_group=0
            )
            try:
                # The node's other arguments stay behind: they may hold a password.
                setup = json.dumps([path, sys.argv[:1], theirs.fileno()])
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", CHILD_PROGRAM, setup],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    process_group=self._guard.pid,
                )
            except BaseException:
                self.kill()
                self.channel.close()
                self._guard.wait()
                raise

    @property
    def alive(self) -> bool:
        return not self._killed and self._process.poll() is None

    async def exchange(self, message: bytes) -> Exception | None:
        """Send a call, and return what the handler raised."""
        with suppress(ConnectionError, EOFError):
            await asyncio.get_running_loop().sock_sendall(self.channel, message)
            header = await self._receive(LENGTH.size)
            outcome: Exception | None = pickle.loads(await self._receive(*LENGTH.unpack(header)))
            return outcome
        raise HandlerError(f"the handler's process {_ending(await _exit_code(self._process))}")

    def kill(self) -> None:
        """Signal only once, and before the guard is reaped: until then nobody else can have its group id."""
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            assert self._guard.stdin is not None
            self._guard.stdin.close()

    async def reap(self) -> None:
        self._process.kill()  # in case the handler left the group
        await _exit_code(self._process)
        await _exit_code(self._guard)

    async def _receive(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            chunk = await asyncio.get_running_loop().sock_recv(self.channel, size - len(data))
            if not chunk:
                raise EOFError
            data += chunk
        return data


async def _exit_code(process: subprocess.Popen[bytes]) -> int | None:
    """Wait for a process that is on its way out; None if it lingers."""
    for _ in range(int(EXIT_WAIT_S / EXIT_POLL_S)):
        if process.poll() is not None:
            break
        await asyncio.sleep(EXIT_POLL_S)
    return process.returncode


def _ending(code: int | None) -> str:
    if code is None:
        return "closed its connection to the node"
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
