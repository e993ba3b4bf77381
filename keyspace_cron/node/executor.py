"""Runs attempts as tasks, and stops them for a timeout, a cancel, a shutdown or a lost lease."""

import asyncio
from collections.abc import Iterable

from keyspace_cron.node.attempt import Attempt
from keyspace_cron.node.caller import Caller
from keyspace_cron.node.recorder import Recorder
from keyspace_cron.node.room import Room
from keyspace_cron.store.clock import Clock
from keyspace_cron.store.records import CANCELLED, LOST, OVERDUE, SUCCEEDED, TIMED_OUT

CLEAN_UP_S = 1  # what a cancelled coroutine gets before it counts as unstoppable
_MAX_DURATION_MS = 2**32 - 1


class Executor:
    def __init__(self, caller: Caller, room: Room, recorder: Recorder, clock: Clock) -> None:
        self.running: dict[str, Attempt] = {}  # by run id
        self.is_starting = False  # whether some attempts have yet to take their first step
        self._caller = caller
        self._room = room
        self._recorder = recorder
        self._clock = clock
        self._loop = asyncio.get_running_loop()

    def start(self, attempts: list[Attempt]) -> None:
        """Each has its place in the room already."""
        running, create_task = self.running, self._loop.create_task
        for attempt in attempts:
            # A failover can lose the record of a run that is under way here, which is then given again.
            if earlier := running.get(attempt.run_id):
                earlier.number = attempt.number
                self._room.release(attempt.target)
            elif self._recorder.repeat(attempt):
                self._room.release(attempt.target)
            else:
                running[attempt.run_id] = attempt
                attempt.task = create_task(self._run(attempt))
        self.is_starting = True
        self._loop.call_soon(self._set_timers, attempts)  # after their first step: many need none

    def cancel(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            if attempt := self.running.get(run_id):
                self._interrupt(attempt, CANCELLED)

    def abandon(self) -> None:
        """Stop everything, and report nothing: the runs are no longer this node's."""
        attempts, self.running = self.running, {}
        for attempt in attempts.values():
            self._interrupt(attempt, LOST)

    async def wait(self, most_s: float | None = None) -> None:
        if tasks := [attempt.task for attempt in self.running.values() if attempt.task]:
            await asyncio.wait(tasks, timeout=most_s)

    async def hand_on(self) -> int:
        """Stop everything and give it back, without waiting long for what will not stop."""
        count = len(self.running)
        for attempt in list(self.running.values()):
            self._interrupt(attempt, LOST)
            if attempt.in_thread and attempt.task:
                attempt.task.cancel()
        await self.wait(CLEAN_UP_S)
        for attempt in list(self.running.values()):
            attempt.judge(asyncio.CancelledError())
            self._report(attempt)
        return count

    def timed_out_since(self, since_ms: float) -> bool:
        """Whether a timeout should have struck by now. Called from the lease's thread."""
        now_ms = self._clock.precise_ms()
        return any(
            since_ms <= one.started_ms + one.timeout_ms <= now_ms for one in list(self.running.values())
        )

    async def _run(self, attempt: Attempt) -> None:
        attempt.started_ms = self._clock.precise_ms()
        try:
            if not attempt.interruptions:
                await self._caller.call(attempt)
        except GeneratorExit:
            raise
        except BaseException as error:  # a handler's SystemExit or CancelledError ends only its own run
            attempt.judge(error)
        else:
            if attempt.interruptions:
                attempt.judge(None)
            else:
                attempt.status = SUCCEEDED
        if attempt.timer:
            attempt.timer.cancel()
        attempt.task = attempt.timer = None
        self._room.release(attempt.target)
        if self.running.get(attempt.run_id) is attempt:
            self._report(attempt)

    def _report(self, attempt: Attempt) -> None:
        del self.running[attempt.run_id]
        attempt.duration_ms = min(
            max(int(self._clock.precise_ms()) - int(attempt.started_ms), 0), _MAX_DURATION_MS
        )
        self._recorder.add(attempt, attempt.status)

    def _set_timers(self, attempts: list[Attempt]) -> None:
        self.is_starting = False
        now_ms = self._clock.precise_ms()
        for attempt in attempts:
            if attempt.task:
                left_s = (attempt.started_ms + attempt.timeout_ms - now_ms) / 1000
                attempt.timer = self._loop.call_later(max(left_s, 0), self._time_out, attempt)

    def _time_out(self, attempt: Attempt) -> None:
        self._interrupt(attempt, TIMED_OUT)
        attempt.timer = self._loop.call_later(0 if attempt.in_thread else CLEAN_UP_S, self._overdue, attempt)

    def _overdue(self, attempt: Attempt) -> None:
        if self.running.get(attempt.run_id) is attempt:
            attempt.error = f"{attempt.timeout_text()}, and is still running"
            self._recorder.add(attempt, OVERDUE)

    def _interrupt(self, attempt: Attempt, status: int) -> None:
        if status in attempt.interruptions:
            return
        attempt.interruptions += (status,)  # each cancels anew, in case its clean-up hangs
        # A task that has not begun would end without running any of `_run`, which checks for itself.
        if attempt.task and attempt.started_ms and not attempt.in_thread:
            attempt.task.cancel()
