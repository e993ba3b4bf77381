"""A schedule plus a target."""

from collections.abc import Mapping, Sequence, Set
from datetime import UTC, date, datetime
from secrets import token_hex
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_BYTES, TOO_LARGE, Kind, Model, option
from keyspace_cron.model.definition import schedule_of, spec_lines, without_delay
from keyspace_cron.model.fields import (
    FLAG,
    ID,
    INSTANT,
    NAME,
    TEXT,
    Duration,
    Instant,
    Loose,
    choice,
    degrees,
    duration,
    nested,
    read_flag,
    text,
    whole_number,
)
from keyspace_cron.model.inheritable import Inheritable, webhook_conflicts
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.cron import parse_cron
from keyspace_cron.timing.durations import DAY_MS
from keyspace_cron.timing.instants import LAST_MS, from_ms, parse_dates, to_ms
from keyspace_cron.timing.schedule import Schedule, describe
from keyspace_cron.timing.zones import canonical_zone

SCHEDULES = ("cron", "every", "at", "delay", "solar", "manual")
_SCHEDULES = frozenset(SCHEDULES)


class Solar(Model):
    """A daily event of the sun at some place."""

    event: Loose[str, Literal["dawn", "sunrise", "noon", "sunset", "dusk"]] = option(
        choice("dawn", "sunrise", "noon", "sunset", "dusk"), "Which event.", ...
    )
    latitude: float = option(degrees(90), "Degrees north; negative for south.", ...)
    longitude: float = option(degrees(180), "Degrees east; negative for west.", ...)


def _read_exclude(value: object) -> list[str] | None:
    items = value if isinstance(value, list | tuple) else [value]
    if len(items) > MAX_BYTES // len('"2030-01-31",'):
        raise ValueError(TOO_LARGE)
    spans = set()
    for item in items:
        if not isinstance(item, str | date):
            raise ValueError(f"{safe_repr(item)} is not a date; write 2030-12-24 or 2030-12-24..2030-12-26")
        spans.add(parse_dates(item))
    return [str(first) if first == last else f"{first}..{last}" for first, last in sorted(spans)] or None


_CRON = Kind(
    lambda value: parse_cron(text(value)).text,
    lambda: {"type": "string", "minLength": 1, "maxLength": 1000, "examples": ["0 9 * * MON-FRI"]},
)
_ZONE = Kind(lambda value: canonical_zone(text(value)), lambda: {"type": "string", "examples": ["UTC"]})
_EXCLUDE = Kind(
    _read_exclude,
    lambda: {"type": ["array", "string"], "items": {"type": "string"}, "examples": [["2030-12-24"]]},
)


class Job(Inheritable):
    """Exactly one of cron, every, at, delay, solar and manual, and a handler, webhook or group to run."""

    id: Loose[str | None, str] = option(ID, "Unique in the namespace. Generated if left out.")
    cron: str | None = option(_CRON, "Five fields, or six or seven with seconds first.")
    every: Duration = option(duration(100), "Elapsed time between fires, from start or else from creation.")
    at: Instant = option(INSTANT, "Once, at this time. With no offset it needs an explicit timezone.")
    delay: Duration = option(duration(), "Once, this long after the job is stored.")
    solar: Loose[Solar | Mapping[str, Any] | None, Solar | None] = option(
        nested(Solar), "Daily, by the sun at a place."
    )
    manual: bool = option(
        Kind(lambda value: read_flag(value) or None, FLAG.schema), "True: only when triggered.", False
    )
    timezone: Loose[str | None, str] = option(_ZONE, "An IANA name, such as Europe/Berlin.", "UTC")
    start: Instant = option(INSTANT, "No fire comes before this time.")
    end: Instant = option(INSTANT, "No fire comes after this time.")
    max_runs: int | None = option(whole_number(1, 2**31 - 1), "The job finishes after this many runs.")
    exclude: Loose[str | date | Sequence[str | date] | None, list[str]] = option(
        _EXCLUDE, "Local dates, or ranges like 2030-12-24..2030-12-26, to leave out.", []
    )
    jitter: Duration = option(duration(zero_is_unset=True), "Delay by up to this much, stable per job.")
    group: str | None = option(NAME, "The group that supplies what the job leaves unset.")
    host: str | None = option(NAME, "The host that the job is aimed at.")
    description: str | None = option(TEXT, "A note for people.")

    @staticmethod
    def _complete(
        values: dict[str, Any], canonical: dict[str, Any], given: Set[str], problems: list[Problem]
    ) -> None:
        if "id" not in given:
            values["id"] = canonical["id"] = token_hex(12)
        if len(given & _SCHEDULES) != 1:
            problems.append(_schedule_problem(given))
        if "webhook" in given:
            problems += webhook_conflicts(given)
        elif "handler" not in given and "group" not in given:
            problems.append(Problem("", "a job needs a target: set handler or webhook, or name a group"))
        for name in ("webhook", "notify"):
            if name in values and "host" not in given and "{host}" in values[name].url:
                problems.append(Problem("host", f"is required, because the {name} URL has {{host}}"))
        if "end" in values and "start" in values and values["end"] <= values["start"]:
            problems.append(Problem("end", f"{canonical['end']} must be after start, {canonical['start']}"))
        is_bounded_one_off = "at" in values and not given.isdisjoint(("start", "end", "exclude"))
        if is_bounded_one_off and not problems and Schedule(canonical).first(0, 0) is None:
            problems.append(Problem("at", "start, end or exclude rules it out, so the job would never run"))

    def replace(self, /, **changes: Any) -> Self:
        """A checked copy with some fields changed. None unsets; a new schedule displaces the old one."""
        if any(changes.get(name) is not None and changes[name] is not False for name in SCHEDULES):
            changes = {name: None for name in SCHEDULES if name not in changes} | changes
        return super().replace(**changes)

    def upcoming(self, after: datetime | None = None, count: int = 5) -> list[datetime]:
        """The next fires in the job's time zone, if it were stored at `after` (default: now)."""
        if after is None:
            after = datetime.now(UTC)
        elif after.utcoffset() is None:
            raise InvalidInput.at("after", f"{after} has no time zone; pass an aware datetime")
        after_ms = to_ms(after)
        schedule = schedule_of(spec_lines(without_delay(self.canonical, after_ms))[0])
        shift_ms = schedule.shift_ms(self.id)
        zone = ZoneInfo(self.timezone)
        count = min(count, schedule.max_runs or count)
        fires: list[datetime] = []
        fire_ms = schedule.first(after_ms, shift_ms)
        while fire_ms is not None and len(fires) < count:
            if fire_ms > after_ms:
                # In the calendar's last hours, some zones have already run off its end.
                fires.append(from_ms(fire_ms).astimezone(zone if fire_ms < LAST_MS - DAY_MS else UTC))
            fire_ms = schedule.after(fire_ms, shift_ms)
        return fires

    def describe(self) -> str:
        """The schedule in English."""
        return describe(self.to_dict())


def _schedule_problem(given: Set[str]) -> Problem:
    names = [name for name in SCHEDULES if name in given]
    if names:
        return Problem(names[-1], f"a job has one schedule, and this one has {' and '.join(names)}; keep one")
    return Problem("", f"a job needs a schedule: set one of {', '.join(SCHEDULES)}")
