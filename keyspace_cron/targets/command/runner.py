"""Runs commands to their end: it gathers their output, stops them when asked, and leaves nothing behind.

asyncio's subprocesses are not used. They wait for every holder of the pipe, need a thread each on Python
3.11, and under uvloop cannot change user.
"""

import asyncio
import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress
from secrets import token_hex

from keyspace_cron.targets.base import Call, HandlerError, RunnerOptions
from keyspace_cron.targets.command import watchdog
from keyspace_cron.targets.command.program import Inheritance, Program, run_variables
from keyspace_cron.targets.function.guards import EXIT_WAIT_S, Guard, describe_exit, exit_code, reap_group
from keyspace_cron.targets.threads import in_thread

GRACE_S = 10.0  # from SIGTERM to SIGKILL
_LOST_GRACE_S = 0.5  # the same for a run that another node may be starting already
_LINGER_S = 1  # how long what a command leaves running gets to end by itself, as a `tee` will
_STARTS_PER_TURN = 25  # With fewer, the runs that end reach Redis in batches too small to be cheap.
_LEFTOVERS = b"keyspace-cron: stopping what the command left running; end it with `wait`, or use setsid\n"
_SHELL_CODES = {126: ": the shell could not execute a program", 127: ": the shell did not find a program"}


class Commands:
    """A node's commands, and the one watchdog that kills them if the node dies or lets its lease run out."""

    def __init__(self, programs: Iterable[Program], options: RunnerOptions) -> None:
        for_own_user, for_others = Inheritance(is_own_user=True), Inheritance(is_own_user=False)
        for program in programs:
            program.prepare(for_own_user, for_others)
        self._lease_s = options.lease_s
        self._watchdog: Guard | None = None
        self._executions: dict[str, _Execution] = {}  # by mark
        self._turn = asyncio.Semaphore(_STARTS_PER_TURN)
        options.pulses.append(self._pulse)

    async def run(self, program: Program, call: Call) -> None:
        call.more_secrets, call.clean_up_s = program.secrets, GRACE_S
        call.keeps_output = not call.settings.sets_keep_output
        mark = token_hex(8)
        variables = run_variables(call.run) | {watchdog.MARK: mark}
        async with self._turn:  # A start blocks the loop for a moment, so a burst takes several turns.
            await asyncio.sleep(0)
        self._tell(f"{mark} 0\n")
        try:
            execution = self._executions[mark] = _Execution(program, variables, call)
            self._tell(f"{mark} {execution.pid}\n")
            code = await execution.finish()
        finally:
            if ended := self._executions.pop(mark, None):
                ended.close()
            if self._watchdog:
                self._tell(f"{mark}\n")
        if code:
            hint = _SHELL_CODES.get(code, "") if isinstance(program.command.run, str) else ""
            raise HandlerError(f"the command {describe_exit(code)}{hint}")

    async def close(self) -> None:
        """The watchdog kills whatever is still running, and then exits."""
        guard, self._watchdog = self._watchdog, None
        if guard:
            guard.release()
            await exit_code(guard.process)

    def _pulse(self) -> None:
        if guard := self._watchdog:
            with suppress(OSError, ValueError):  # The next `_tell` replaces a watchdog that is gone.
                guard.lifeline.write(b"\n")

    def _tell(self, line: str) -> None:
        if self._watchdog:
            with suppress(BrokenPipeError):
                self._watchdog.lifeline.write(line.encode())
                return
            self._watchdog.release()  # Someone has killed it, so another takes its place.
            self._watchdog.process.wait()
            self._watchdog = None
        self._watchdog = Guard(watchdog.__file__, str(os.getpid()), str(self._lease_s))
        for known in [*(f"{mark} {one.pid}\n" for mark, one in self._executions.items()), line]:
            self._watchdog.lifeline.write(known.encode())


class _Execution:
    """One attempt's processes, and the pipe that they write to."""

    def __init__(self, program: Program, variables: dict[str, str], call: Call) -> None:
        self._call = call
        self._mark = variables[watchdog.MARK]
        self._loop = asyncio.get_running_loop()
        self._pipe, theirs = os.pipe()
        try:
            self._process = program(variables, theirs)
        except BaseException:
            os.close(self._pipe)
            raise
        finally:
            os.close(theirs)
        self.pid = self._process.pid  # also the id of its process group and its session
        self._sessions = frozenset({self.pid})
        self._is_silent = False  # whether every process has closed the pipe
        self._pause: asyncio.Future[None] | None = None
        os.set_blocking(self._pipe, False)
        self._loop.add_reader(self._pipe, self._read)

    async def finish(self) -> int:
        """Wait for the command, and return its exit code. Cancelling this stops the command first."""
        try:
            await self._until(lambda: self._process.poll() is not None)
            # What has left the session, such as a server that the command restarted, is meant to stay.
            if not await self._until(self._is_over, _LINGER_S) and self._has_any(await self._find(marks=())):
                self._call.output.write(_LEFTOVERS)
                await self._stop(GRACE_S, marks=())
        except asyncio.CancelledError:
            await self._stop(_LOST_GRACE_S if self._call.is_lost else GRACE_S, marks=(self._mark,))
            raise
        return self._process.returncode

    def close(self) -> None:
        self._read()
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)

    async def _stop(self, grace_s: float, marks: tuple[str, ...]) -> None:
        """Send SIGTERM, and SIGKILL to what outlasts the grace. Another cancel cuts the grace short."""
        try:
            await self._signal_and_wait(signal.SIGTERM, grace_s, marks)
        finally:
            await self._signal_and_wait(signal.SIGKILL, EXIT_WAIT_S, marks)

    async def _signal_and_wait(self, number: int, most_s: float, marks: tuple[str, ...]) -> None:
        deadline_s, pause_s = self._loop.time() + most_s, 0.01
        watchdog.send(number, [self.pid])
        alive = await self._find(marks)
        watchdog.send(number, (), [one for one in alive if one.group != self.pid])
        while self._has_any(alive) and (left_s := deadline_s - self._loop.time()) > 0:
            await asyncio.sleep(min(pause_s, left_s))
            alive, pause_s = await self._find(marks), min(pause_s * 2, 0.5)
            if number == signal.SIGKILL:  # One of them may have forked just in time.
                watchdog.send(number, (), alive)

    async def _find(self, marks: tuple[str, ...]) -> list[watchdog.Process]:
        """Its processes that are alive. Those that have ended are reaped, if the node has inherited them."""
        found = await in_thread(watchdog.find, self._sessions, marks)
        self._sessions |= {one.session for one in found}  # A zombie no longer shows its mark.
        self._process.poll()
        for one in found:
            if one.state == b"Z" and one.pid != self.pid:
                with suppress(ChildProcessError):
                    os.waitpid(one.pid, os.WNOHANG)
        return [one for one in found if one.state != b"Z"]

    def _has_any(self, found: list[watchdog.Process]) -> bool:
        """Only what was found counts, if it can be had. A group also lasts while it has a zombie."""
        return bool(found or self._process.poll() is None) if watchdog.is_visible() else self._has_group()

    def _is_over(self) -> bool:
        return not self._has_group() and self._is_silent

    def _has_group(self) -> bool:
        if self._process.poll() is None:
            return True
        reap_group(self.pid)
        try:
            os.killpg(self.pid, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    async def _until(self, condition: Callable[[], bool], most_s: float = float("inf")) -> bool:
        """Wait for processes to end. The pipe's closing announces most ends, and polling finds the rest."""
        deadline_s, pause_s = self._loop.time() + most_s, 0.001
        while not condition():
            if (left_s := deadline_s - self._loop.time()) <= 0:
                return False
            was_silent, self._pause = self._is_silent, self._loop.create_future()
            timer = self._loop.call_later(min(pause_s if was_silent else 0.25, left_s), self._wake)
            try:
                await self._pause
            finally:
                timer.cancel()
            if was_silent:
                pause_s = min(pause_s * 2, 0.25)
        return True

    def _wake(self) -> None:
        if self._pause and not self._pause.done():
            self._pause.set_result(None)

    def _read(self) -> None:
        """Read once in each turn of the loop, so that a flood of output holds up nothing else."""
        with suppress(BlockingIOError):
            if data := os.read(self._pipe, 65536):
                self._call.output.write(data)
            else:
                self._is_silent = True
                self._loop.remove_reader(self._pipe)
                self._wake()
