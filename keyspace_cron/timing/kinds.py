"""The kinds of schedule. Each is a field of a job and a row of `KINDS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from keyspace_cron.timing.cron import parse_cron
from keyspace_cron.timing.cron.words import describe_cron
from keyspace_cron.timing.durations import describe_duration, duration_ms
from keyspace_cron.timing.instants import describe_instant, instant_ms
from keyspace_cron.timing.solar import Sun, describe_solar, identify_solar
from keyspace_cron.timing.wall_times import LocalRule

if TYPE_CHECKING:
    from keyspace_cron.timing.rrule.search import Recurrence

Fields = Mapping[str, Any]
"""A job's fields in their canonical JSON form. Those that are unset are absent."""


class Rule(Protocol):
    """A series of instants, before bounds, exclusions and jitter. `anchor_ms` is any one of them."""

    def next_ms(self, from_ms: int, anchor_ms: int) -> int | None:
        """The first instant at or after `from_ms`."""

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        """How many instants lie from `from_ms` up to but not including `end_ms`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ScheduleKind:
    """One way to say when a job fires."""

    field: str
    """The field of a job that selects this kind."""
    describe: Callable[[Fields], str]
    """The start of the schedule's description in English."""
    identify: Callable[[Fields], str] | None = None
    """The fields that identify the rule, as text. An edit that keeps them keeps the job's pending fire.

    Every kind that has fires needs it. Redis holds a digest of the text, so a release must never change it.
    """
    rule: Callable[[Fields], Rule] | None = None
    """Builds the rule of a kind that recurs. It raises ValueError if it cannot."""
    instant_ms: Callable[[Fields], int] | None = None
    """Gives the only fire of a kind that does not recur."""
    anchored: bool = False
    """Whether the rule depends on `anchor_ms`, so that jobs with equal fields fire at different times."""
    manual: bool = False
    """Whether the job runs only when it is triggered."""
    shows_zone: bool = False
    """Whether the description has local times, and so must name the time zone."""
    is_expression: bool = False
    """Whether the field is written in a notation of its own, which is worth showing beside the English."""
    movable: bool = False
    """Whether its fires are times on local days, which `on_excluded` can move to other days."""

    def __post_init__(self) -> None:
        if (self.rule or self.instant_ms) and not self.identify:
            raise TypeError(
                f'"{self.field}" has fires, so it needs `identify` to tell when an edit changes them'
            )

    @property
    def recurring(self) -> bool:
        return self.rule is not None


class Interval:
    """The rule of `every`: instants a fixed time apart."""

    def __init__(self, every: str) -> None:
        self._every_ms = duration_ms(every)
        if not self._every_ms:
            raise ValueError(f'{every!r} is not an interval; give one above zero, such as "5m"')

    def next_ms(self, from_ms: int, anchor_ms: int) -> int:
        return from_ms + (anchor_ms - from_ms) % self._every_ms

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        return (self.next_ms(end_ms, anchor_ms) - self.next_ms(from_ms, anchor_ms)) // self._every_ms


def _describe_interval(every: str) -> str:
    length = describe_duration(every)
    return f"Every {length.removeprefix('1 ') if length.count(' ') == 1 else length}"


def zone_of(fields: Fields) -> str:
    zone: str = fields.get("timezone", "UTC")
    return zone


def recurrence_of(fields: Fields) -> "Recurrence":
    """The times of a job's `rrule`. Raises ValueError if it does not fit the job's `start` and `timezone`."""
    from keyspace_cron.timing.rrule.search import recurrence  # Only a job with a rule pays for the import.

    return recurrence(fields["rrule"], zone_of(fields), fields.get("start"))


def _describe_rrule(fields: Fields) -> str:
    from keyspace_cron.timing.rrule.words import describe_rrule

    return describe_rrule(recurrence_of(fields))


def _identify_rrule(fields: Fields) -> str:
    start = "" if "DTSTART" in fields["rrule"] else fields["start"]
    return f"{fields['rrule']}|{fields.get('timezone', '')}|{start}"


KINDS: dict[str, ScheduleKind] = {
    kind.field: kind
    for kind in (
        ScheduleKind(
            field="cron",
            describe=lambda job: describe_cron(job["cron"]),
            identify=lambda job: f"{job['cron']}|{job.get('timezone', '')}",
            rule=lambda job: LocalRule(parse_cron(job["cron"]), zone_of(job)),
            shows_zone=True,
            is_expression=True,
            movable=True,
        ),
        ScheduleKind(
            field="rrule",
            describe=_describe_rrule,
            identify=_identify_rrule,
            rule=lambda job: LocalRule(recurrence_of(job), zone_of(job)),
            shows_zone=True,
            is_expression=True,
            movable=True,
        ),
        ScheduleKind(
            field="every",
            describe=lambda job: _describe_interval(job["every"]),
            identify=lambda job: f"{job['every']}|{job.get('start', '')}",
            rule=lambda job: Interval(job["every"]),
            anchored=True,
        ),
        ScheduleKind(
            field="at",
            describe=lambda job: f"Once, at {describe_instant(job['at'], zone_of(job))}",
            identify=lambda job: job["at"],
            instant_ms=lambda job: instant_ms(job["at"]),
            shows_zone=True,
        ),
        # A delay has no fire of its own, because it is turned into `at` when the job is stored.
        ScheduleKind(
            field="delay",
            describe=lambda job: f"Once, {describe_duration(job['delay'])} after it is stored",
        ),
        ScheduleKind(
            field="solar",
            describe=lambda job: describe_solar(**job["solar"]),
            identify=lambda job: identify_solar(**job["solar"]),
            rule=lambda job: Sun(**job["solar"]),
        ),
        ScheduleKind(field="manual", describe=lambda job: "Only when triggered", manual=True),
    )
}

SCHEDULE_FIELDS = (
    *KINDS,
    "timezone",
    "start",
    "end",
    "max_runs",
    "exclude",
    "holidays",
    "on_excluded",
    "jitter",
)
"""Every field of a job that has a say in when it fires."""


def kind_of(fields: Fields) -> ScheduleKind:
    """The kind of a job's schedule. Raises ValueError if it has none that this release knows."""
    for name in fields:
        if name in KINDS:
            return KINDS[name]
    raise ValueError(f"the schedule has none of {', '.join(KINDS)}")
