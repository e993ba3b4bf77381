"""What a handler knows about its run, and how it steers what happens next."""

import linecache
import os
import traceback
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


MAX_ERROR_BYTES = 2048
MAX_FRAMES = 8
MAX_FRAMES_BYTES = 1200  # so that a deep traceback leaves room for the message
MAX_FRAME_BYTES = 400

_NOT_THE_USERS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.join(os.path.dirname(traceback.__file__), "asyncio", ""),
    "<frozen ",
)


class HandlerError(Exception):
    """Stands in for an error that cannot leave its thread or process. Its message is the finished text."""


def describe_failure(error: BaseException) -> str:
    """`ValueError: message`, then the user's innermost frames; at most 2 KiB of UTF-8."""
    if isinstance(error, HandlerError | Fail):
        return cut(_message(error) or "the handler gave up")
    if isinstance(error, Retry):
        return cut(_message(error) or "the handler asked for a retry")
    headline = _headline(error)
    if isinstance(error, BaseExceptionGroup):
        # A task group's own message says only how many of its tasks failed.
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        headline = f"{_headline(error)}\nin {headline}"
    frames = _frames(error)
    return cut(headline, MAX_ERROR_BYTES - len(frames.encode())) + frames


def cut(text: str, limit_bytes: int = MAX_ERROR_BYTES) -> str:
    """Text that encodes as UTF-8 within the limit."""
    encoded = text[: limit_bytes + 1].encode(errors="backslashreplace")
    if len(encoded) <= limit_bytes:
        return encoded.decode()
    return encoded[: limit_bytes - 3].decode(errors="ignore") + "..."


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except BaseException:  # `__str__` is the user's code too
        return "(its message cannot be shown)"


def _headline(error: BaseException) -> str:
    name, message = type(error).__name__, _message(error)
    return f"{name}: {message}" if message else name


def _frames(error: BaseException) -> str:
    places = [
        (frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not frame.f_code.co_filename.startswith(_NOT_THE_USERS)
    ]
    text = ""
    for code, line in reversed(places[-MAX_FRAMES:]):
        source = linecache.getline(code.co_filename, line or 0).strip()
        entry = f'\n  File "{code.co_filename}", line {line}, in {code.co_name}\n    {source}'
        longer = cut(entry.rstrip(), MAX_FRAME_BYTES) + text
        if len(longer.encode()) > MAX_FRAMES_BYTES:
            break
        text = longer
    return text
