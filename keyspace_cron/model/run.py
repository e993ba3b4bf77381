"""The work for one fire, or the trace of fires that did not run."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

Status = Literal[
    "waiting",
    "running",
    "overdue",
    "succeeded",
    "failed",
    "timed_out",
    "cancelled",
    "lost",
    "skipped",
    "missed",
]
ACTIVE: frozenset[Status] = frozenset({"waiting", "running", "overdue"})
FAILURES: frozenset[Status] = frozenset({"failed", "timed_out", "lost"})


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
    reason: str | None = None  # why it is waiting, or why it did not run
    count: int = 1  # the fires in a streak
    last_scheduled_at: datetime | None = None  # of a streak: its last fire
    retry_at: datetime | None = None
    triggered: bool = False

    @property
    def duration(self) -> timedelta | None:
        """How long the latest attempt took."""
        return self.finished_at - self.started_at if self.finished_at and self.started_at else None
