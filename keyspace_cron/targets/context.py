"""What a handler knows about its run, and how it steers what happens next."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from keyspace_cron.model.host import Host
from keyspace_cron.timing.durations import parse_duration
from keyspace_cron.timing.instants import from_ms


@dataclass(slots=True)
class RunContext:
    """The attempt under way."""

    id: str  # the same for every attempt of the run, so it serves as an idempotency key
    job_id: str
    scheduled_ms: int
    attempt: int  # from 1
    handler: str | None = None  # None for a webhook
    group: str | None = None
    host: Host | None = None
    state: Any = field(default=None, repr=False)  # from `@lifespan` or `Scheduler(state=...)`

    @property
    def scheduled_at(self) -> datetime:
        return from_ms(self.scheduled_ms)


CURRENT: ContextVar[RunContext] = ContextVar("keyspace_cron.run")


def current_run() -> RunContext:
    """The run that called this handler."""
    try:
        return CURRENT.get()
    except LookupError:
        raise RuntimeError(
            "current_run() works only inside a handler; in a test, use keyspace_cron.testing.fake_run()"
        ) from None


class Retry(Exception):
    """Raise to have the run tried again, after the given time or else the job's backoff."""

    def __init__(self, reason: str = "", *, after: str | float | timedelta | None = None) -> None:
        super().__init__(reason)
        self.after = None if after is None else parse_duration(after)


class Fail(Exception):
    """Raise to end the run as failed, whatever retries it has left."""
