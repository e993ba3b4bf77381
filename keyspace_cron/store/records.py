"""The stored format: the layout of each packed record, and its flags.

Every constant in capitals is also given to the Lua scripts, so both sides read one definition.
A record is little-endian numbers followed by texts, each ending in a NUL.
"""

import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

FORMAT = 1
NEVER = 2**50  # an instant later than any other, in ms
BATCH_BYTES = 1 << 20
OVERDUE_AFTER_MS = 5000


class Layout:
    def __init__(self, numbers: str, texts: int = 0) -> None:
        """`numbers` are codes of the `struct` module, or T for an instant in six bytes."""
        self._struct = struct.Struct("<" + numbers.replace("T", "6s"))
        self.numbers = self._struct.pack
        self.unpack_numbers = self._struct.unpack_from
        self.size = self._struct.size
        self._texts = texts
        in_lua = {"q": "i8", "I": "I4", "H": "I2", "B": "B", "d": "d", "T": "I6"}
        self.lua = "<" + "".join(in_lua[code] for code in numbers) + "s" * texts

    def unpack(self, record: bytes) -> tuple[Any, ...]:
        texts = record[self.size :].decode(errors="replace").split("\0")[: self._texts]
        numbers: Iterable[Any] = self.unpack_numbers(record)
        if "s" in self._struct.format:
            numbers = [int.from_bytes(one, "little") if type(one) is bytes else one for one in numbers]
        return (*numbers, *texts)


class JobState(NamedTuple):
    incarnation: int  # tells a job from an earlier one with the same id
    revision: int
    fire_ms: int
    last_fire_ms: int  # -1 before the first
    fired: int
    size: int
    flags: int
    group: str
    host: str
    runs: str


JOB = Layout("qIqqIIH", 3)
JOB_MANUAL = 1
JOB_KEPT = 2  # by a file, `sync` or a node: it stays when finished
JOB_DECLARED = 4
JOB_RETIRED = 8
JOB_GATED = 16  # it has been paused, so it has a gate of its own
JOB_HELD = 32  # its fire was stopped by a pause, and runs whatever `misfire` says
JOB_BEHIND = 64  # its fire waits for its active runs to end
JOB_CATCHING_UP = 128
JOB_FAILING = 256
JOB_BROKEN = 512
JOB_BACKDATED = 1024  # its fire was already past when stored, so its lateness is not ours


class RunState(NamedTuple):
    incarnation: int
    fire_ms: int
    ready_ms: int
    started_ms: int
    duration_ms: int
    serial: int  # not 0 if triggered
    size: int
    attempt: int
    keep: int
    failures: int
    recoveries: int
    status: int  # of the latest attempt
    flags: int
    job_id: str
    group: str
    host: str
    target: str
    notify: str
    place: str
    node: str
    error: str


RUN = Layout("qqqqIIIIHHBBH", 8)
RUN_RECOVER = 1
RUN_TRIGGERED = 2
RUN_UNTIMED = 4  # left out of the lateness figures
RUN_RUNNING = 8
RUN_RETRYING = 16
RUN_OVERDUE = 32
RUN_CANCELLING = 64
RUN_SAYS_FAILING = 128  # this and the next: a delivery to `notify`
RUN_SAYS_RECOVERED = 256
RUN_NOTICE = RUN_SAYS_FAILING | RUN_SAYS_RECOVERED


class Row(NamedTuple):
    status: int
    reason: int
    amount: int  # attempts, or the fires in a streak
    serial: int
    fire_ms: int
    started_ms: int  # of a streak: its last fire
    duration_ms: int
    node: str
    error: str


ROW = Layout("BBIITTI", 2)
SUCCEEDED, FAILED, TIMED_OUT, CANCELLED, LOST, SKIPPED, MISSED, OVERDUE = range(1, 9)
STATUS_NAMES = ("succeeded", "failed", "timed_out", "cancelled", "lost", "skipped", "missed", "overdue")
REASON_LATE, REASON_OVERLAP, REASON_PAUSED, REASON_OPERATOR, REASON_SUPERSEDED = range(1, 6)


class Gate(NamedTuple):
    edited: int  # the count of edits in the namespace when its definition last changed
    paused_since: int
    paused_until: int
    flags: int
    concurrency: int
    running: int
    interval_ms: float
    next_start_ms: float


GATE = Layout("qqqBIIdd")
GATE_HOLD = 1
GATE_DECLARED_OFF = 2


class NodeState(NamedTuple):
    started_us: int
    beat_ms: int
    steady_ms: int  # since when it has reached Redis without a long gap
    lease_ms: int
    fence: int
    flags: int
    name: str
    manifest: str


NODE = Layout("qqqqIB", 2)
NODE_PAUSED = 1
NODE_DEAD = 2

MINUTE = Layout("Iddddd")  # minute since 1970, runs, failures, timed runs, their lateness, the worst

# The rest travel to scripts, and are not stored.

# first fire, last fire, paused until, the change of its jitter's shift if it goes on from a stored fire
# or else NEVER, runs so far, max_runs, JOB flags, hold; group, host
ENTRY = Layout("qqqqIIHB", 2)

# incarnation, revision, fire, next fire, fires passed over, the first and the last of them, why, serial,
# max_runs, history, PLAN flags, RUN flags; job id, run id or "" for no run, target, notify's target
PLAN = Layout("qIqqqqqBIIHHH", 4)
PLAN_HERE = 1
PLAN_OVERLAP_SKIP = 2
PLAN_OVERLAP_QUEUE = 4
PLAN_ONE_OFF = 8
PLAN_IN_TURN = 16
PLAN_UNREADABLE = 32

# status, attempt, started, duration, wait before a retry or NEVER; error
RESULT = Layout("BIqIq", 1)


def run_id(incarnation: int, fire_ms: int, serial: int = 0) -> str:
    """A fire has one id wherever and however often it is planned, even if a failover loses its run."""
    return f"{incarnation:x}-{fire_ms:x}-{serial:x}" if serial else f"{incarnation:x}-{fire_ms:x}"
