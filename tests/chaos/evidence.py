"""What the fault run writes down. Times are milliseconds on this machine's clock, which is Redis's too."""

import time
from dataclasses import dataclass, field

FOREVER = 2**60
LEASE_MS = 3000
STALL_MS = 400  # a process that gets no CPU for this long says so


def now_ms():
    return time.time_ns() // 1_000_000


@dataclass
class Span:
    """A request took effect somewhere between being sent and being answered."""

    sent_ms: int
    answered_ms: int


@dataclass
class Schedule:
    """Fires at `first_ms` and every `period_ms` up to `last_ms`. A one-off has the same first and last."""

    first_ms: int
    period_ms: int
    last_ms: int
    stored: Span
    # If an edit or a delete ended it: the next fire as read just before, and when that was answered.
    unhandled_ms: int = FOREVER
    dropped_ms: int = FOREVER

    def possible(self):
        return range(self.first_ms, min(self.last_ms, self.dropped_ms) + 1, self.period_ms)

    def certain(self):
        """Leaves out the fires that raced with the requests that began and ended it."""
        since_ms = 0 if self.first_ms == self.last_ms else self.stored.answered_ms
        return [fire_ms for fire_ms in self.possible() if since_ms < fire_ms < self.unhandled_ms]


@dataclass
class Pause:
    began: Span
    ended: Span
    hold: bool = False


@dataclass(slots=True)
class Row:
    """A row of history, or an active run."""

    status: str
    fire_ms: int
    run_id: str = ""
    attempt: int = 0
    node: str = ""
    reason: str = ""  # of a streak: late, overlap, superseded or paused
    count: int = 1
    last_ms: int = 0


@dataclass(slots=True)
class Attempt:
    """Written by a handler, or around a webhook's call."""

    run_id: str
    fire_ms: int
    number: int
    node: str
    start_ms: int
    end_ms: int | None = None
    outcome: str | None = None  # succeeded, failed or stopped
    version: int | None = None  # of the job's arguments; a webhook's is on its receipt


@dataclass(slots=True)
class Receipt:
    """Written by the receiver of webhooks."""

    run_id: str
    fire_ms: int
    number: int
    at_ms: int
    accepted: bool
    version: int


@dataclass
class Life:
    """A job from its creation to its deletion, or to the end of the run."""

    id: str
    webhook: bool = False
    overlap: str = "skip"
    misfire: str = "once"
    grace_ms: int = 60_000
    retries: int = 0
    backoff_ms: int = 500
    recover: bool = True
    group: str | None = None
    schedules: list[Schedule] = field(default_factory=list)
    versions: list[Span] = field(default_factory=list)  # each put gives the arguments the next number
    pauses: list[Pause] = field(default_factory=list)
    deleted: Span | None = None


@dataclass
class Trace:
    """What became of a life: Redis's last account of it, and what its targets saw."""

    rows: list[Row] = field(default_factory=list)  # oldest first
    active: list[Row] = field(default_factory=list)
    armed_ms: int | None = None
    attempts: list[Attempt] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)


@dataclass
class Fault:
    kind: str
    node: str | None  # the process that it struck; None for all
    start_ms: int
    end_ms: int
