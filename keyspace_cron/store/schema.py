"""The stored format: each packed record and its flags, declared once for both Python and Lua.

Released fields, flags and words never move or change their meaning. To add a field to a stored record, put it
last and give it a default. records.py explains the packing, and docs/architecture.md lists the keys.
"""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from keyspace_cron.model import run
from keyspace_cron.model.run import Cause, FailingCause, NotRun, Status
from keyspace_cron.model.settings import Overlap
from keyspace_cron.store.records import (
    Bool,
    Codec,
    Float,
    Int64,
    RequestCodec,
    Text,
    UInt8,
    UInt16,
    UInt32,
    UInt48,
    one_of,
)

FORMAT = 2
NEVER = 2**50  # an instant later than any other, in ms
DAY_MS = 86_400_000
BATCH_BYTES = 1 << 20
OVERDUE_AFTER_MS = 5000
SOON_MS = 3500  # Even an idle node has a heartbeat, and then a sweep, well within this time.
MAX_HISTORY = 1000
MAX_DETAILS_BYTES = 32 << 20
MAX_OUTPUT_BYTES = run.MAX_OUTPUT_BYTES

ENDINGS = ("succeeded", "failed", "timed_out", "cancelled", "lost", "skipped", "missed")
StatusField = Annotated[Status | None, one_of(*ENDINGS)]
CauseField = Annotated[Cause | None, one_of("schedule", "trigger", "notice", "backfill")]
NotRunField = Annotated[
    NotRun | None, one_of("late", "overlap", "paused", "request", "superseded", "rescheduled")
]

Action = Literal["fire", "reschedule", "set_aside", "leave"]


class JobFlag:
    MANUAL = 1
    KEPT = 2  # A file, `sync` or a node stored it, so it stays when it has finished.
    DECLARED = 4
    RETIRED = 8
    GATED = 16  # It has been paused at some time, so it has a gate of its own.
    HELD = 32  # A pause stopped its fire, which will run whatever `misfire` says.
    POSTPONED = 64  # Its fire waits for its active runs to end.
    CATCHING_UP = 128  # It is running missed fires one after another.
    FAILING = 256
    BROKEN = 512
    BACKDATED = 1024  # Its fire was already past when it was stored, so it does not count as late.
    ONE_OFF = 2048
    NAMED = 4096  # It is a one-off that was given an id and a time, so it is remembered after it has gone.
    JITTERED = 8192
    KILLED_NODES = 16384  # Its last run was found to kill the nodes that it ran on.
    HAS_QUEUED_RUN = 32768  # One of its runs may be waiting for an earlier one to end.


@dataclass(slots=True)
class JobRecord:
    incarnation: Int64  # tells a job from an earlier one with the same id
    revision: UInt32
    fire_ms: Int64
    last_fire_ms: Int64  # -1 before the first
    run_count: UInt32
    size: UInt32  # of its spec
    flags: UInt16
    anchor_ms: UInt48  # the time of a one-off, before jitter; for any other job, when it was created
    group: Text
    host: Text
    runs: Text  # the ids of its active runs, each followed by a space
    needs: Text  # the feature for which it was left to other nodes
    earlier: Text  # a line for each edit that is not settled: its instant, and the schedule that it replaced
    skipped: Text  # the instants of the fires to come that were skipped, before jitter
    last_success_ms: UInt48 = 0
    has_details: Bool = False  # whether any of its runs has ever had details, which must go with their rows


class RunFlag:
    RECOVER = 1
    UNTIMED = 4  # It is left out of the lateness figures.
    RUNNING = 8
    RETRYING = 16
    OVERDUE = 32
    CANCELLING = 64
    APART = 128  # It may have killed nodes, so it is kept apart from other suspects.
    DELAYED = 256  # It had to wait for a backfill, so later fires wait for it and are not skipped.
    RETRIED = 512  # It had ended, and `retry` gave it more attempts.
    HAS_DETAILS = 1024
    KEEPS_OUTPUT = 2048  # even if it succeeds
    AWAITING = 4096  # Its target has started the work, which will report back.
    WAITING = 8192  # It is listed in `waiting_runs`, and counts among its group's waiting runs.


@dataclass(slots=True)
class RunRecord:
    incarnation: Int64
    fire_ms: Int64
    ready_ms: Int64
    started_ms: Int64
    duration_ms: UInt32
    trigger_nonce: UInt32  # makes the id of a triggered or backfilled run unique; otherwise 0
    size: UInt32  # of its call
    attempt: UInt32
    history_limit: UInt16
    failures: UInt16
    recoveries: UInt8  # how many nodes have died while running it
    status: StatusField  # of the latest attempt
    flags: UInt16
    cause: CauseField
    blames: UInt8  # how many of those deaths it alone was suspected of
    keep_ms: Int64  # its job's `keep_finished`, or -1
    job_id: Text
    group: Text
    host: Text
    target: Text
    notify: Text  # the target of its job's notices
    place: Text
    node: Text
    error: Text
    needs: Text  # a feature that a node's release must know to take it
    round: UInt32 = 0  # how many attempts it had had when its present callback token began


@dataclass(slots=True)
class RowRecord:
    """A row of history: an ended run, or a streak of fires that did not run."""

    status: StatusField
    not_run: NotRunField
    amount: UInt32  # the attempts of a run, or the fires in a streak
    trigger_nonce: UInt32
    fire_ms: UInt48
    started_ms: UInt48  # of a streak: its last fire
    duration_ms: UInt32
    node: Text
    error: Text
    is_backfill: Bool = False


@dataclass(slots=True)
class DetailsRecord:
    last_attempt: UInt32
    attempts: Text  # a line of JSON for each: number, status, start, duration, node and error
    output: Text
    result: Text  # JSON, or empty


@dataclass(slots=True)
class FailingRecord:
    since_ms: UInt48
    cause: Annotated[
        FailingCause | None,
        one_of("failed", "overdue", "retrying", "unserved", "missed", "no_success", "abandoned"),
    ]
    detail: Text  # the start of the error, what no node has, or `expect_success` in ms


@dataclass(slots=True)
class ExpectationRecord:
    within_ms: Int64  # the job's `expect_success`
    since_ms: Int64  # when it got that value


@dataclass(slots=True)
class UndeliveredRecord:
    at_ms: UInt48
    error: Text


@dataclass(slots=True)
class BackfillRecord:
    nonce: UInt32  # the `trigger_nonce` of its runs
    first_ms: Int64
    last_ms: Int64
    next_ms: Int64  # the first fire that has no run yet, or NEVER
    keep_ms: Int64  # its job's `keep_finished`, or -1
    total: UInt32
    done: UInt32
    failed: UInt32


@dataclass(slots=True)
class AuditRecord:
    at_ms: UInt48
    amount: UInt32  # of subjects, of which only the first are named
    batch: Text  # tells the scripts of one call that they share this entry
    actor: Text
    action: Text
    kind: Text
    subjects: Text  # each followed by a line break
    fields: Text  # each followed by a space
    note: Text


class GateFlag:
    HOLD = 1
    DECLARED_OFF = 2  # The file that declares the host last said `enabled = false`.
    AGENT = 4  # Only the host's agent runs its jobs.


@dataclass(slots=True)
class GateRecord:
    definitions_version: Int64  # the namespace's, when this group or host was last edited
    paused_since: Int64
    paused_until: Int64
    flags: UInt8
    concurrency: UInt32
    running: UInt32
    interval_ms: Float  # between starts, under a `rate`
    next_start_ms: Float
    reason: Text = ""  # why it was paused
    past_pauses: Text = ""  # "<since>-<until> " for each earlier pause that skipped fires, newest first
    paused_by: Text = ""
    paused_at: Int64 = 0
    expect_ms: Int64 = 0  # a group's `expect_success`
    waiting: UInt32 = 0  # a group's runs


class NodeFlag:
    PAUSED = 1
    DEAD = 2


@dataclass(slots=True)
class NodeRecord:
    started_us: Int64
    beat_ms: Int64
    steady_ms: Int64  # since when it has reached Redis without a long gap
    lease_ms: Int64
    fence: UInt32
    flags: UInt8
    name: Text
    manifest: Text
    agent: Text = ""  # the tag of the host whose agent it is


@dataclass(slots=True)
class MinuteRecord:
    number: UInt32  # minutes since 1970
    runs: Float
    failures: Float
    timed: Float  # first attempts, which the two figures below are about
    late_ms: Float  # in total
    latest_ms: Float


# The records below only travel to scripts, so they can change freely. Each starts with its subject's id.


@dataclass(slots=True)
class EntryRecord:
    """A job for `put`, with the fire that was planned for it."""

    job_id: Text
    fire_ms: Int64
    anchor_ms: Int64
    group: Text
    host: Text
    flags: UInt16  # JobFlag
    anchored: Bool  # whether its fires depend on the job's earlier ones, as intervals and moved fires do
    max_runs: UInt32
    keep_ms: Int64
    expects_success: Bool
    # These are set for a job from an export, which goes on where it was.
    last_fire_ms: Int64 = -1
    run_count: UInt32 = 0
    paused_until: Int64 = 0
    hold: Bool = False
    pause_reason: Text = ""
    paused_by: Text = ""
    paused_at: Int64 = 0
    last_success_ms: Int64 = 0
    incarnation: Int64 = 0
    skipped: Text = ""


@dataclass(slots=True)
class PlanRecord:
    """What was worked out for one fire, for `commit`, `trigger`, `retry`, `reschedule` or a review."""

    job_id: Text
    incarnation: Int64
    revision: UInt32
    run_id: Text = ""  # empty if the fire does not run
    fire_ms: Int64 = 0  # It becomes the job's last fire.
    next_ms: Int64 = NEVER
    max_runs: UInt32 = 0
    target: Text = ""
    notify: Text = ""
    history_limit: UInt16 = 0
    keep_ms: Int64 = -1
    skipped: Text = ""
    needs: Text = ""  # a feature that this node lacks, for which the job is left to others
    overlap: Annotated[Overlap, one_of("skip", "queue", "allow")] = "skip"
    one_off: Bool = False
    follows_host: Bool = False  # whether `target` changes with the address of the job's host
    run_flags: UInt16 = 0
    cause: CauseField = "schedule"
    trigger_nonce: UInt32 = 0
    in_turn: Bool = False  # whether the run must wait for the job's active runs to end
    not_run: NotRunField = None  # why some fires that were due do not run
    not_run_count: Int64 = 0
    not_run_first_ms: Int64 = 0
    not_run_last_ms: Int64 = 0
    is_missed: Bool = False  # whether they are missed, and no run takes their place
    action: Annotated[Action, one_of(*get_args(Action))] = "fire"


@dataclass(slots=True)
class ResultRecord:
    """How an attempt ended, for `finish`."""

    run_id: Text
    attempt: UInt32
    status: Annotated[Status | Literal["declined"], one_of(*ENDINGS, "overdue", "declined", "awaiting")]
    started_ms: Int64 = 0
    duration_ms: UInt32 = 0
    error: Text = ""  # or the feature for which the run is declined
    retry_ms: Int64 = NEVER  # the wait before the next attempt, or from the start until a report is late
    output: Text = ""  # if it is to be kept
    value: Text = ""  # the result as JSON, if it is to be kept


JOB, RUN, ROW = Codec(JobRecord), Codec(RunRecord), Codec(RowRecord)
GATE, NODE, MINUTE = Codec(GateRecord), Codec(NodeRecord), Codec(MinuteRecord)
DETAILS, FAILING, EXPECTATION = Codec(DetailsRecord), Codec(FailingRecord), Codec(ExpectationRecord)
UNDELIVERED, BACKFILL, AUDIT = Codec(UndeliveredRecord), Codec(BackfillRecord), Codec(AuditRecord)
ENTRY = RequestCodec(EntryRecord, "group")
PLAN = RequestCodec(PlanRecord, "max_runs")
RESULT = RequestCodec(ResultRecord, "error")


def run_id(incarnation: int, fire_ms: int, trigger_nonce: int = 0) -> str:
    """A fire has one id wherever and however often it is planned, even if a failover loses its run."""
    return (
        f"{incarnation:x}-{fire_ms:x}-{trigger_nonce:x}" if trigger_nonce else f"{incarnation:x}-{fire_ms:x}"
    )
