"""One try at a run on this node, and what its ending means."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from keyspace_cron.model.definition import Settings, settings_of
from keyspace_cron.store import records
from keyspace_cron.store.records import CANCELLED, FAILED, LOST, NEVER, RESULT, RUN_NOTICE, TIMED_OUT
from keyspace_cron.store.session import Given
from keyspace_cron.targets.base import Fail, Retry, cut, describe_failure
from keyspace_cron.timing.durations import backoff_ms, format_duration

NOTICE_RETRIES, NOTICE_BACKOFF_MS, NOTICE_TIMEOUT_MS = 8, 5000, 30_000
_UNREADABLE = Settings(b'{"handler":"","recurring":true}')


class Attempt:
    # What most attempts never change is kept on the class, which makes them cheaper to create.
    number = 1
    failures = 0
    task: "asyncio.Task[None] | None" = None
    timer: asyncio.TimerHandle | None = None
    in_thread = False
    ran_to_its_end = False  # its thread did, whatever was asked of it
    interruptions: tuple[int, ...] = ()  # the statuses that it was stopped with; the first counts
    started_ms = 0.0
    duration_ms = 0
    status = 0  # once it has ended
    error = ""
    retry_ms = NEVER

    def __init__(
        self,
        run_id: str,
        job_id: str,
        fire_ms: int,
        flags: int,
        target: str,
        settings: Settings,
        arguments: bytes,
    ) -> None:
        self.run_id = run_id
        self.job_id = job_id
        self.fire_ms = fire_ms
        self.flags = flags
        self.target = target
        self.settings = settings
        self.arguments = arguments

    @classmethod
    def given(cls, run: Given) -> "Attempt":
        state, settings = run.state, _UNREADABLE
        line, _, arguments = run.call.partition(b"\n")
        with suppress(Exception):
            settings = settings_of(line)
        attempt = cls(run.id, state.job_id, state.fire_ms, state.flags, state.target, settings, arguments)
        attempt.number, attempt.failures = state.attempt, state.failures
        return attempt

    @property
    def timeout_ms(self) -> int:
        return NOTICE_TIMEOUT_MS if self.flags & RUN_NOTICE else self.settings.timeout_ms

    def result(self, status: int) -> bytes:
        numbers = RESULT.numbers(status, self.number, int(self.started_ms), self.duration_ms, self.retry_ms)
        return numbers + self.error.encode() + b"\0"

    def restore(self, result: bytes) -> bool:
        """Take on the ending in a result, unless that is of an earlier attempt or is no ending."""
        status, number, *ending = RESULT.unpack(result)
        if number < self.number or status == records.OVERDUE:
            return False
        self.status, (self.started_ms, self.duration_ms, self.retry_ms, self.error) = status, ending
        return True

    def timeout_text(self) -> str:
        return f"timed out after {format_duration(timedelta(milliseconds=self.timeout_ms))}"

    def judge(self, error: BaseException | None) -> None:
        """Set the status, the error and any retry of an attempt that raised or was interrupted."""
        settings, notice = self.settings, self.flags & RUN_NOTICE
        self.status = self.interruptions[0] if self.interruptions else FAILED
        retries = NOTICE_RETRIES if notice else settings.retries
        wait_ms = None
        if self.status == LOST:
            self.error = "its node stopped before the attempt ended"
        elif self.status == CANCELLED:
            self.error = "cancelled on request"
        elif self.status == TIMED_OUT:
            self.error = self.timeout_text()
            # The receiver may be doing the work, and a recurring job will ask again anyway.
            if settings.webhook and settings.recurring and not notice:
                retries = 0
        elif error is not None:
            self.error = cut(describe_failure(error).replace("\0", "\\0"))
            if isinstance(error, Retry):
                retries = retries if notice else settings.retries_on_request
                wait_ms = None if error.after is None else error.after // timedelta(milliseconds=1)

        if self.ran_to_its_end and error is None:
            self.error += ", but ran to its end: a thread cannot be stopped"  # so a retry would do it twice
        elif self.status in (FAILED, TIMED_OUT) and self.failures < retries and not isinstance(error, Fail):
            first_ms = NOTICE_BACKOFF_MS if notice else settings.backoff_ms
            self.retry_ms = backoff_ms(first_ms, self.failures + 1) if wait_ms is None else wait_ms
