"""What handlers' processes and commands share: a guard that outlives the node, and waiting for an exit."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

EXIT_WAIT_S = 2

_lifelines: set[IO[bytes]] = set()  # the node's ends of the guards' pipes


def _drop_lifelines() -> None:
    """A process that a handler has forked from the node must not keep the guards waiting."""
    while _lifelines:
        _lifelines.pop().close()


os.register_at_fork(after_in_child=_drop_lifelines)


class Guard:
    """A tiny Python process with a process group of its own. Its stdin closes however the node ends."""

    def __init__(self, *arguments: str) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", *arguments], stdin=subprocess.PIPE, bufsize=0, process_group=0
        )
        assert self.process.stdin is not None
        self.pid, self.lifeline = self.process.pid, self.process.stdin
        _lifelines.add(self.lifeline)

    def release(self) -> None:
        """Let it act as if the node had ended."""
        _lifelines.discard(self.lifeline)
        self.lifeline.close()


async def poll_until(
    condition: Callable[[], bool], most_s: float = EXIT_WAIT_S, every_s: float = 0.005
) -> bool:
    """Whether the condition came true in time."""
    deadline_s = time.monotonic() + most_s
    while not (is_true := condition()) and time.monotonic() < deadline_s:
        await asyncio.sleep(every_s)
    return is_true


async def exit_code(process: subprocess.Popen[bytes]) -> int | None:
    """Wait for a process that is exiting. The code is None if it does not exit in time."""
    await poll_until(lambda: process.poll() is not None)
    return process.returncode


def reap_group(group: int) -> bool:
    """Reap the orphans of a group, which the node inherits as PID 1. Returns whether some are still alive."""
    with suppress(ChildProcessError):
        while os.waitpid(-group, os.WNOHANG)[0]:
            pass
        return True
    return False


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
