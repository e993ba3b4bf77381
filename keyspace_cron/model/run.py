"""The work for one fire, or the trace of fires that did not run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from keyspace_cron.model.queues import describe_queue, parse_queue
from keyspace_cron.timing.durations import describe_duration

MAX_OUTPUT_BYTES = 16 * 1024  # of a run's output, and of its result

Status = Literal[
    "waiting",
    "running",
    "overdue",
    "awaiting",
    "succeeded",
    "failed",
    "timed_out",
    "cancelled",
    "lost",
    "skipped",
    "missed",
]
ACTIVE: frozenset[Status] = frozenset({"waiting", "running", "overdue", "awaiting"})
FAILURES: frozenset[Status] = frozenset({"failed", "timed_out", "lost"})
Cause = Literal["schedule", "trigger", "backfill", "notice"]
FailingCause = Literal["failed", "overdue", "retrying", "unserved", "missed", "no_success", "abandoned"]
NotRun = Literal["late", "overlap", "paused", "request", "superseded", "rescheduled"]

_NOT_RUN_WORDS: dict[NotRun, str] = {
    "late": "no node could run it within its grace",
    "overlap": "overlap: an earlier run was still active",
    "paused": "paused",
    "request": "skipped on request",
    "superseded": "overlap: a later fire was due as well",
    "rescheduled": "the job was given another time before this fire ran",
}
_FAILING_WORDS = {
    "failed": "a run failed",
    "overdue": "a run is overdue",
    "retrying": "a run keeps failing, and is being retried",
    "missed": "a fire was missed, since no node could run it within its grace",
    "abandoned": "every node that declared it has died",
}
_WAIT_WORDS = {
    "node": "for a node with room for {}",
    "retry": "to retry",
    "earlier_run": "for an earlier run to end",
    "group_limits": 'for the limits of group "{}"',
    "job_pause": 'job "{}" is paused',
    "group_pause": 'group "{}" is paused',
    "host_pause": 'host "{}" is paused',
    "later_release": "for a node whose release knows {}",
}


@dataclass(frozen=True, slots=True)
class Wait:
    """What a waiting run waits for."""

    kind: Literal[
        "node",
        "retry",
        "earlier_run",
        "group_limits",
        "job_pause",
        "group_pause",
        "host_pause",
        "later_release",
    ]
    # It is the target of a "node" or "retry", the name of what is paused or limited, or a feature.
    subject: str = ""

    def __str__(self) -> str:
        is_for_agent = self.kind == "node" and parse_queue(self.subject)[2]
        return _WAIT_WORDS[self.kind].format(describe_queue(self.subject) if is_for_agent else self.subject)


@dataclass(slots=True)
class Run:
    """A run, active or ended; or a streak of fires that were skipped or missed."""

    id: str
    job_id: str
    status: Status
    scheduled_at: datetime  # of a streak: its first fire
    started_at: datetime | None = None  # of the latest attempt
    finished_at: datetime | None = None
    attempt: int = 0  # how many attempts have started
    node: str | None = None  # where the latest attempt ran
    error: str | None = None  # why the latest attempt failed
    count: int = 1  # the fires in a streak
    last_scheduled_at: datetime | None = None  # of a streak: its last fire
    retry_at: datetime | None = None
    cause: Cause = "schedule"  # a "notice" is a delivery to the job's `notify`
    waiting_for: Wait | None = None
    not_run: NotRun | None = None  # why a skipped or missed fire did not run
    cancelling: bool = False  # whether its node has yet to stop it
    report_by: datetime | None = None  # when an awaiting run times out

    @property
    def duration(self) -> timedelta | None:
        """How long the latest attempt took."""
        return self.finished_at - self.started_at if self.finished_at and self.started_at else None

    @property
    def has_failed(self) -> bool:
        """Whether it ended as failed, timed out or lost."""
        return self.status in FAILURES

    @property
    def triggered(self) -> bool:
        return self.cause == "trigger"

    @property
    def reason(self) -> str | None:
        """In words: why it is waiting, or why it did not run."""
        if self.not_run:
            return _NOT_RUN_WORDS[self.not_run]
        if self.cause == "notice":
            return "a delivery to notify"
        if self.status == "awaiting":
            return "its work has started, and will report back"
        if self.cancelling:
            return "being cancelled"
        return str(self.waiting_for) if self.waiting_for else None


@dataclass(slots=True)
class Attempt:
    number: int
    status: Status
    node: str | None
    started_at: datetime
    finished_at: datetime | None
    error: str | None


@dataclass(slots=True)
class RunDetails(Run):
    """A run, with what else is still kept of it."""

    attempts: list[Attempt] = field(default_factory=list)  # oldest first
    output: str = ""  # the last 16 KiB of all its attempts, as `keep_output` allows
    result: Any = None  # what the handler returned, or the body of the 2xx reply


def failing_reason(cause: FailingCause | None, detail: str, quote: Callable[[str], str] = str) -> str:
    """Why a job is failing, in words. The detail is as `FailingRecord` has it."""
    if cause == "no_success":
        return f"no run has succeeded for {describe_duration(f'{detail}ms')}"
    if cause == "unserved":
        target, _, agent = parse_queue(detail)
        lacking = quote(describe_queue(detail))
        if agent and not target:
            return f"work is due, and {lacking} is not working"
        if not detail:
            return "work is due, and no node is working"
        return f"work is due, and no working node has {lacking}"
    words = _FAILING_WORDS[cause or "failed"]
    return f"{words}: {quote(detail)}" if detail else words
