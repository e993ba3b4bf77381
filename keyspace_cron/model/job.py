"""A job is a schedule plus a target. This module also knows which of its features this release has."""

from collections.abc import Collection, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, tzinfo
from functools import lru_cache
from secrets import token_hex
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, get_args

from keyspace_cron.errors import InvalidInput, Problem, as_invalid_input
from keyspace_cron.model.base import MAX_BYTES, TOO_LARGE, FieldType, FrozenList, Model, option
from keyspace_cron.model.fields import (
    FLAG,
    ID,
    INSTANT,
    LAST_INSTANT,
    NAME,
    PROSE,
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
    write_instant,
)
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.settings import Fields, Inheritable
from keyspace_cron.model.targets import (
    CALLED,
    TARGETS,
    misplaced_digest,
    missing_host,
    target_conflicts,
    target_of,
)
from keyspace_cron.text import join_words
from keyspace_cron.timing import extras
from keyspace_cron.timing.cron import parse_cron
from keyspace_cron.timing.durations import DAY_MS, duration_ms
from keyspace_cron.timing.instants import LAST_MS, from_ms, instant_ms, parse_dates, parse_instant, to_ms
from keyspace_cron.timing.kinds import KINDS, recurrence_of
from keyspace_cron.timing.schedule import Schedule, describe
from keyspace_cron.timing.solar import EVENTS, SolarEvent
from keyspace_cron.timing.zones import canonical_zone, load_zone

if TYPE_CHECKING:
    from keyspace_cron.timing.rrule import RRule

SCHEDULES = tuple(KINDS)
BOUNDS = frozenset({"start", "end", "exclude", "holidays"})
TIMES = ("at", "start", "end")  # Without an offset, they are in the job's zone.
RULED_OUT = "start, end or exclude rules it out, so the job would never run"
_CALENDAR_FIELDS = frozenset({"rrule", "holidays", "on_excluded"})
_REMOTE = frozenset(name for name, target in CALLED.items() if target.on_every_node)
OnExcluded = Literal["skip", "previous", "next"]


class Solar(Model):
    """A daily event of the sun at some place."""

    event: Loose[str, SolarEvent] = option(choice(*EVENTS), "Which event.", ...)
    latitude: float = option(degrees(90), "Degrees north; negative for south.", ..., example="52.52")
    longitude: float = option(degrees(180), "Degrees east; negative for west.", ..., example="13.40")


def _read_exclude(value: object) -> list[str] | None:
    items = value if isinstance(value, Collection) and not isinstance(value, str | bytes) else [value]
    if not items and hasattr(value, "years"):  # Such a calendar fills itself only when a date is looked up.
        raise ValueError('this calendar has no dates yet; give its name as `holidays`, such as "US"')
    if len(items) > MAX_BYTES // len('"2030-01-31",'):
        raise ValueError(TOO_LARGE)
    spans = set(map(parse_dates, items))
    return (
        FrozenList(str(first) if first == last else f"{first}..{last}" for first, last in sorted(spans))
        or None
    )


def _parse_rrule(value: object) -> "RRule":
    from keyspace_cron.timing.rrule import parse_rrule  # Only a job with a rule pays for the import.

    return parse_rrule(text(value))


class StoredCalendar(str):
    """A calendar's name from Redis. The job must be readable where `holidays` is older and lacks it."""


def _read_holidays(value: object) -> str:
    if isinstance(value, StoredCalendar):
        return str(value)
    from keyspace_cron.timing.holidays import canonical_calendar

    return canonical_calendar(text(value))


_RRULE = FieldType(
    lambda value: _parse_rrule(value).text,
    lambda: {"type": "string", "minLength": 1, "examples": ["DTSTART:20300107T090000\nRRULE:FREQ=WEEKLY"]},
    shape="prose",
    metavar="RULE",
)
_HOLIDAYS = FieldType(_read_holidays, lambda: {"type": "string", "examples": ["DE-BY"]}, metavar="CALENDAR")
_CRON = FieldType(
    lambda value: parse_cron(text(value)).text,
    lambda: {"type": "string", "minLength": 1, "maxLength": 1000, "examples": ["0 9 * * MON-FRI"]},
    metavar="EXPR",
)
_ZONE = FieldType(canonical_zone, lambda: {"type": "string", "examples": ["UTC"]}, metavar="ZONE")
_EXCLUDE = FieldType(
    _read_exclude,
    lambda: {"type": ["array", "string"], "items": {"type": "string"}, "examples": [["2030-12-24"]]},
    shape="list",
    metavar="DATES",
)


class Job(Inheritable):
    """Exactly one of cron, rrule, every, at, delay, solar and manual, and a target or a group with one."""

    _implying: ClassVar[str] = "rrule"

    id: Loose[str | None, str] = option(
        ID, "Unique in the namespace. Generated if left out.", make_default=lambda fields: token_hex(12)
    )
    cron: str | None = option(
        _CRON,
        "Five fields, or six or seven with seconds first.",
        label="Cron expression",
        example="0 9 * * MON-FRI",
    )
    rrule: str | None = option(
        _RRULE,
        "An RFC 5545 rule, daily or coarser. It counts from its DTSTART, or else from start.",
        label="Recurrence rule",
        example="FREQ=WEEKLY;INTERVAL=2;BYDAY=MO;BYHOUR=9;BYMINUTE=0",
    )
    every: Duration = option(
        duration(100),
        "Elapsed time between fires, from start or else from creation.",
        label="Interval",
        example="5m",
    )
    at: Instant = option(
        INSTANT,
        "Once, at this time. With no offset it needs an explicit timezone.",
        label="Time",
        example="2030-01-31 09:00",
    )
    delay: Duration = option(duration(), "Once, this long after the job is stored.", example="30m")
    solar: Loose[Solar | Mapping[str, Any] | None, Solar | None] = option(
        nested(Solar, "EVENT,LAT,LON"), "Daily, by the sun at a place.", example="sunrise,52.52,13.4"
    )
    manual: bool = option(
        replace(FLAG, read=lambda value: read_flag(value) or None), "Run only when triggered.", False
    )
    timezone: Loose[str | tzinfo | None, str] = option(
        _ZONE, "An IANA name, such as Europe/Berlin.", "UTC", label="Time zone", example="UTC"
    )
    start: Instant = option(INSTANT, "No fire comes before this time.")
    end: Instant = option(LAST_INSTANT, "No fire comes after this time. A bare date includes its day.")
    max_runs: int | None = option(
        whole_number(1, 2**31 - 1), "The job finishes after this many runs.", label="Most runs"
    )
    exclude: Loose[str | date | Collection[str | date] | None, list[str]] = option(
        _EXCLUDE,
        "Local dates, or ranges like 2030-12-24..2030-12-26, to leave out.",
        [],
        label="Dates to leave out",
        example="2030-12-24..2030-12-26",
    )
    holidays: str | None = option(
        _HOLIDAYS,
        "Exclude the holidays of a country, region or market, such as US, DE-BY or NYSE.",
        example="DE-BY",
    )
    on_excluded: Loose[str | None, OnExcluded] = option(
        choice(*get_args(OnExcluded)),
        "Skip a fire on an excluded date, or move it to the previous or next working day.",
        "skip",
        label="On an excluded date",
    )
    jitter: Duration = option(duration(zero_is_unset=True), "Delay by up to this much, stable per job.")
    group: str | None = option(NAME, "The group that supplies what the job leaves unset.")
    host: str | None = option(NAME, "The host that the job is aimed at.")
    description: str | None = option(PROSE, "A note for people.")

    @staticmethod
    def _with_implied(given: Mapping[str, Any]) -> Mapping[str, Any]:
        if given["rrule"] is not None and given.get("timezone") is None:
            with suppress(ValueError):  # The field itself reports the mistake.
                return {**given, "timezone": _parse_rrule(given["rrule"]).zone}
        return given

    @staticmethod
    def _check(fields: Mapping[str, Any], given: Set[str], problems: list[Problem]) -> None:
        problems += _combination_problems(*given)
        if not given.isdisjoint(_REMOTE):
            problems += misplaced_digest(fields) + ([] if "host" in given else missing_host(fields))
        if "end" in fields and "start" in fields and instant_ms(fields["end"]) <= instant_ms(fields["start"]):
            problems.append(Problem("end", f"{fields['end']} must be after start, {fields['start']}"))
        if not given.isdisjoint(_CALENDAR_FIELDS):
            problems += _calendar_problems(fields, {problem.place for problem in problems})
        if "at" in fields and not problems and is_ruled_out(fields):
            problems.append(Problem("at", RULED_OUT))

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
        with as_invalid_input():
            after_ms = to_ms(parse_instant(after, None))
            schedule = Schedule(without_delay(self.canonical, after_ms))
        shift_ms = schedule.shift_ms(self.id)
        zone = load_zone(self.timezone)
        count = min(count, schedule.max_runs or count)
        fires: list[datetime] = []
        fire_ms = schedule.first(after_ms, shift_ms)
        while fire_ms is not None and len(fires) < count:
            if fire_ms > after_ms:
                # Late on the last day of the year 9999, local time in some zones would overflow.
                fires.append(from_ms(fire_ms).astimezone(zone if fire_ms < LAST_MS - DAY_MS else UTC))
            fire_ms = schedule.after(fire_ms, shift_ms)
        return fires

    def describe(self) -> str:
        """The schedule in English."""
        return describe(self.to_dict())


@lru_cache(maxsize=1024)
def _combination_problems(*given: str) -> tuple[Problem, ...]:
    """What is wrong with a job that sets these fields, whatever their values."""
    problems = []
    schedules = [name for name in SCHEDULES if name in given]
    if not schedules:
        problems.append(Problem("", f"a job needs a schedule: set one of {', '.join(SCHEDULES)}"))
    elif len(schedules) > 1:
        message = f"a job has one schedule, and this one has {' and '.join(schedules)}; keep one"
        problems.append(Problem(schedules[-1], message))
    if not target_of(given) and "group" not in given:
        problems.append(
            Problem("", f"a job needs a target: set {join_words(list(TARGETS), 'or')}, or name a group")
        )
    return (*problems, *target_conflicts(given))


def _calendar_problems(fields: Fields, wrong: Set[str]) -> Iterator[Problem]:
    """What keeps `rrule`, `holidays` and `on_excluded` from working with the other fields that are right."""
    if "rrule" in fields and wrong.isdisjoint(("start", "timezone")):
        try:
            recurrence_of(fields)
        except ValueError as error:
            yield Problem("rrule", str(error))
    kind = next((KINDS[name] for name in SCHEDULES if name in fields), None)
    if kind is None or kind.manual:
        return
    if "holidays" in fields and not kind.recurring:
        yield Problem("holidays", "is for jobs that recur; remove it, and give a time that is no holiday")
    if "on_excluded" in fields and not kind.movable:
        fix = f"with {kind.field}, remove it"
        yield Problem("on_excluded", f"can move only the fires of cron and rrule; use one of those or, {fix}")


def needs_zone(fields: Mapping[str, Any]) -> bool:
    """Whether a job's unchecked fields have a time, while neither they nor their rule name a zone."""
    has_time = not fields.keys().isdisjoint(TIMES)
    return has_time and Job._with_implied({"rrule": None, **fields}).get("timezone") is None


def is_ruled_out(one_off: Fields) -> bool:
    """Whether a one-off's own bounds leave out its time."""
    return not BOUNDS.isdisjoint(one_off) and Schedule(one_off).first(0, 0) is None


def without_delay(fields: Fields, now_ms: int) -> Fields:
    """The fields as they would be stored at `now_ms`, with any `delay` turned into `at`."""
    if "delay" not in fields:
        return fields
    stored = dict(fields)
    stored["at"] = write_instant(from_ms(min(now_ms + duration_ms(stored.pop("delay")), LAST_MS)))
    return stored


def _features(model: type[Model]) -> dict[str, Any]:
    """For each field: the same table for its own fields, or its choices, or None if any value will do."""
    abouts = {name: model.about(name) for name in model.model_fields}
    return {
        name: _features(about.model) if about.model else frozenset(about.choices) or None
        for name, about in abouts.items()
    }


# A later release may give groups a field that only jobs have today, so each model has its own feature names.
_FEATURES = {
    "job": ("", _features(Job)),
    "group": ("group.", _features(Group)),
    "host": ("host.", _features(Host)),
}


def known_features() -> frozenset[str]:
    """Every field, nested field and choice of jobs, groups and hosts, as `unknown_feature` names it.

    A field whose extra is not installed is left out, so that its jobs go to the nodes that have it.
    """

    def names(features: dict[str, Any]) -> Iterator[str]:
        for name, inner in features.items():
            yield name
            if isinstance(inner, dict):
                yield from (f"{name}.{feature}" for feature in names(inner))
            elif inner:
                yield from (f"{name}={word}" for word in inner)

    known = {prefix + name for prefix, features in _FEATURES.values() for name in names(features)}
    return frozenset(known - extras.missing_features() | extras.holidays_features())


def unknown_feature(fields: Fields, kind: str = "job") -> str | None:
    """The first thing in a stored job, group or host that only a later release knows, if there is one.

    That is a field ("tags", "host.region"), a nested field ("webhook.tls") or a choice ("overlap=replace").
    A value of the wrong shape is damage, which is reported where the value is used.
    """
    prefix, features = _FEATURES[kind]
    feature = _first_unknown(fields, features)
    return feature and prefix + feature


def _first_unknown(fields: Fields, features: dict[str, Any]) -> str | None:
    if not isinstance(fields, dict):
        return None
    for name, value in fields.items():
        if name not in features:
            return str(name)
        inner = features[name]
        if inner is None:
            continue
        if type(inner) is dict:
            if feature := _first_unknown(value, inner):
                return f"{name}.{feature}"
        elif type(value) is str and value not in inner:
            return f"{name}={value}"
    return None
