"""A plan: what Python worked out for one fire, in the form that `commit`, `trigger` and `skip` take."""

from functools import lru_cache

from keyspace_cron.model.definition import Settings, merge
from keyspace_cron.store import records
from keyspace_cron.store.records import PLAN

_OVERLAP = {"skip": records.PLAN_OVERLAP_SKIP, "queue": records.PLAN_OVERLAP_QUEUE, "allow": 0}


class Terms:
    """The part of a plan that jobs with the same settings share."""

    __slots__ = ("call", "flags", "run_flags", "settings", "targets")

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.flags = _OVERLAP[settings.overlap] | (0 if settings.recurring else records.PLAN_ONE_OFF)
        self.run_flags = records.RUN_RECOVER if settings.recover else 0
        self.targets = f"{settings.target}\0{settings.notify_target}\0".encode()
        self.call = settings.text + b"\n"


def _terms(line: bytes, group: bytes, host: bytes, recurring: bool) -> Terms:
    return Terms(merge(line, group, host, recurring))


_cached_terms = lru_cache(maxsize=4096)(_terms)


def terms_of(line: bytes, group: bytes, host: bytes, recurring: bool) -> Terms:
    short = len(line) + len(group) + len(host) < 4096
    return (_cached_terms if short else _terms)(line, group, host, recurring)


class Plan:
    __slots__ = (
        "arguments",
        "fire_ms",
        "flags",
        "incarnation",
        "job_id",
        "max_runs",
        "next_ms",
        "passed",
        "revision",
        "run_flags",
        "run_id",
        "serial",
        "terms",
    )

    def __init__(
        self,
        job_id: bytes,
        incarnation: int,
        revision: int,
        fire_ms: int,
        next_ms: int | None,
        terms: Terms,
        arguments: bytes = b"",
        max_runs: int = 0,
        serial: int = 0,
    ) -> None:
        self.job_id = job_id
        self.incarnation = incarnation
        self.revision = revision
        self.fire_ms = fire_ms
        self.next_ms = records.NEVER if next_ms is None else next_ms
        self.terms = terms
        self.arguments = arguments
        self.max_runs = max_runs
        self.serial = serial
        self.run_id = records.run_id(incarnation, fire_ms, serial)  # "" if the fire does not run
        self.flags = terms.flags
        self.run_flags = terms.run_flags
        self.passed = (0, 0, 0, 0)  # fires that do not run: how many, the first, the last, and why

    def pack(self) -> bytes:
        return b"%b%b\0%b\0%b" % (
            PLAN.numbers(
                self.incarnation,
                self.revision,
                self.fire_ms,
                self.next_ms,
                *self.passed,
                self.serial,
                self.max_runs,
                self.terms.settings.history,
                self.flags,
                self.run_flags,
            ),
            self.job_id,
            self.run_id.encode(),
            self.terms.targets,
        )

    def call(self) -> bytes:
        return self.terms.call + self.arguments


def pack_unreadable(job_id: bytes, incarnation: int, revision: int) -> bytes:
    numbers = PLAN.numbers(incarnation, revision, *[0] * 9, records.PLAN_UNREADABLE, 0)
    return numbers + job_id + b"\0\0\0\0"
