"""Cron expressions, as they are typed. `search` finds their fires, and `words` describes them.

An expression that dialects read differently is refused, never guessed at.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from keyspace_cron.text import counted, safe_repr, squeeze
from keyspace_cron.timing.cron.rewrites import rewrite
from keyspace_cron.timing.cron.search import DAILY, Calendar, Cron, DayItem
from keyspace_cron.timing.instants import MONTHS, WEEKDAYS

MAX_CHARS = 1000
MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_WILDCARDS = ("*", "0/", "00/")
_BARE_STEP = re.compile(r"(?<![^,])(?=/[0-9])")
_NO_COMMAND = "what follows the fields is not a weekday or year; a command belongs in `handler` or `webhook`"


@dataclass(frozen=True, eq=False)
class Field:
    """What one position in an expression accepts."""

    name: str
    low: int
    high: int
    cycle: int
    """How many values pass before the field repeats. Weekdays run from 0 to 7 but repeat after 7."""
    unit: str = ""
    names: dict[str, int] = field(default_factory=dict)


def _numbered(names: tuple[str, ...], first: int) -> dict[str, int]:
    return {form.upper(): number for number, name in enumerate(names, first) for form in (name[:3], name)}


SECOND = Field("second", 0, 59, 60, "s")
MINUTE = Field("minute", 0, 59, 60, "m")
HOUR = Field("hour", 0, 23, 24, "h")
DAY = Field("day of month", 1, 31, 31, "d")
MONTH = Field("month", 1, 12, 12, names=_numbered(MONTHS, 1))
WEEKDAY = Field("weekday", 0, 7, 7, "d", _numbered(WEEKDAYS, 0) | {"TUES": 2, "THUR": 4, "THURS": 4})
YEAR = Field("year", 1970, 2199, 230)

_ITEM = re.compile(r"(?:\*|(\w+)(?:-(\w+))?)(?:/(\d+))?", re.ASCII)
_ZONE_LIKE = re.compile(
    r"(AFRICA|AMERICA|ASIA|AUSTRALIA|EUROPE|PACIFIC)/\S+|"
    r"[ECMP][SD]T|CEST|BST|IST|JST|(UTC|GMT)?[+-]\d\d:?\d\d"
)
_FROM_END = re.compile(r"L(?:-(\d+))?(W?)", re.ASCII)


def parse_cron(text: str) -> Cron:
    """Read five fields, six or seven with seconds first, or a macro such as `@daily`."""
    if not isinstance(text, str):
        raise ValueError(f'{safe_repr(text)} is not a cron expression; give text such as "0 9 * * MON"')
    if len(text) > MAX_CHARS:
        raise ValueError(
            f"{safe_repr(text)} is over the limit of {MAX_CHARS:,} characters; use ranges and steps"
        )
    return _parse(text)


@lru_cache(maxsize=16_384)
def _parse(typed: str) -> Cron:
    text = squeeze(typed)
    fields = text.upper().split()
    try:
        return _build(text, _expand_macro(fields) if text.startswith("@") else fields)
    except ValueError as cause:
        problem = rewrite(text, _is_valid) or _misplaced(text.split()) or str(cause)
        text = text.partition(" #")[0]  # A pasted comment or command may hold a secret.
        if problem == _NO_COMMAND or len(text.split()) > 7:
            text = " ".join([*text.split()[: 1 if text.startswith("@") else 5], "..."])
        raise ValueError(f"{safe_repr(text)} is not a valid cron expression: {problem}") from None


def _expand_macro(fields: list[str]) -> list[str]:
    if fields[0] == "@REBOOT":
        raise ValueError("@reboot is not a time; use `@lifespan` for work at start, or `at` to run once")
    if fields[0] == "@EVERY":
        raise ValueError('for an interval use the field `every`, as in every = "5m"')
    if fields[0] not in MACROS:
        raise ValueError(f"the macros are {', '.join(MACROS).lower()}")
    if len(fields) > 1:
        raise ValueError(_NO_COMMAND)
    return MACROS[fields[0]].split()


def _build(text: str, fields: list[str]) -> Cron:
    if not 5 <= len(fields) <= 7:
        raise ValueError(
            f"it has {counted(len(fields), 'field')}; give five (minute hour day month weekday), "
            "or six or seven with seconds first and the year last"
        )
    if "/" in "".join(fields):
        fields = [_BARE_STEP.sub("*", field) for field in fields]  # Quartz lets /5 stand for */5.
    second, minute, hour, day, month, weekday = ["0", *fields] if len(fields) == 5 else fields[:6]
    year = fields[6] if len(fields) == 7 else "*"
    seconds, minutes, hours = expand(SECOND, second), expand(MINUTE, minute), expand(HOUR, hour)
    calendar = _build_calendar("*" if day == "?" else day, month, "*" if weekday == "?" else weekday, year)
    if len(fields) > 5 and weekday not in ("*", "?"):
        _refuse_dialect_clash(day, weekday, maybe_quartz=day == "?" or len(fields) == 7)
    wildcard = minute.startswith(_WILDCARDS) or hour.startswith(_WILDCARDS) or len(hours) == 24
    return Cron(text, seconds, minutes, hours, calendar, not wildcard)


@lru_cache(maxsize=4096)
def _build_calendar(day: str, month: str, weekday: str, year: str) -> Calendar:
    if day == month == weekday == year == "*":
        return DAILY
    if weekday != "*":
        # In `*/100,1-7` the step is no interval. It names the 1st, and its * makes both day fields count.
        day = re.sub(r"^\*/([0-9]+)", lambda step: f"*/{min(int(step[1]), DAY.cycle)}", day)
    calendar = Calendar(
        days=None if day == "*" else expand_days(day),
        months=expand(MONTH, month),
        weekdays=None if weekday == "*" else expand_weekdays(weekday),
        years=None if year == "*" else expand(YEAR, year),
        either=not day.startswith("*") and not weekday.startswith("*"),
    )
    if not calendar.ever_matches():
        raise ValueError("it never fires, because no date matches; choose a day that those months have, or L")
    return calendar


@lru_cache(maxsize=8192)
def expand(field: Field, text: str) -> tuple[int, ...]:
    """The sorted values of a list of numbers, names, ranges and steps."""
    return tuple(sorted({value for item in text.split(",") for value in _expand_item(field, item)}))


@lru_cache(maxsize=1024)
def expand_days(text: str) -> frozenset[DayItem]:
    """The day-of-month field, which also takes `L`, `L-3`, `LW` and `15W`."""
    items = set()
    for item in text.split(","):
        if match := _FROM_END.fullmatch(item):
            back = int(match[1] or 0)
            if back > 30:
                raise ValueError(f"day of month {safe_repr(item)} is out of range; use L-1 to L-30")
            items.add(DayItem("workday" if match[2] else "day", -1 - back))
        elif item.endswith("W") and item[:-1].isdigit():
            items.add(DayItem("workday", _value(DAY, item[:-1])))
        else:
            items.update(DayItem("day", day) for day in _expand_item(DAY, item))
    return frozenset(items)


@lru_cache(maxsize=1024)
def expand_weekdays(text: str) -> frozenset[DayItem]:
    """The weekday field, which also takes `FRIL` and `FRI#3`."""
    items = set()
    for item in text.split(","):
        name, mark, nth = item.partition("#")
        if item == "L":
            raise ValueError(
                "a bare L as the weekday differs between dialects; list the days, as in SAT or FRIL"
            )
        if mark:
            if nth not in ("1", "2", "3", "4", "5"):
                raise ValueError(f"weekday {safe_repr(item)} needs 1 to 5 after the #, as in FRI#3")
            items.add(DayItem("weekday", _value(WEEKDAY, name) % 7, int(nth)))
        elif item.endswith("L"):
            items.add(DayItem("weekday", _value(WEEKDAY, item[:-1]) % 7, -1))
        else:
            items.update(DayItem("weekday", day) for day in _expand_item(WEEKDAY, item))
    return frozenset(items)


def _expand_item(field: Field, item: str) -> list[int]:
    if not item:
        raise ValueError(
            f"the {field.name} list has an empty item; remove the extra comma or the space after it"
        )
    if re.match(r"[RH]($|[(/])", item):
        raise ValueError(
            f"{field.name} {safe_repr(item)} is not a time; give a number, and spread jobs with `jitter`"
        )
    match = _ITEM.fullmatch(item)
    if not match:
        raise ValueError(
            f"{field.name} {safe_repr(item)} cannot be read; use *, a value, a range (a-b) or a step (*/n)"
        )
    start, stop, step = match.groups()
    first = _value(field, start) if start else field.low
    last = _value(field, stop) if stop else field.high if step or not start else first
    if last < first:
        if field is YEAR:
            raise ValueError(f"the years {item} run backwards; put the earlier one first")
        last += field.cycle
    values = range(first, last + 1, _step(field, step or "1"))
    return [(value - field.low) % field.cycle + field.low for value in values]


def _step(field: Field, text: str) -> int:
    step = int(text)
    if step == 0:
        raise ValueError(f"the {field.name} step is 0; use 1 or more")
    if step > field.cycle:
        fix = (
            f'use every = "{step}{field.unit}"' if field.unit and step < 10**6 else f"use 1 to {field.cycle}"
        )
        raise ValueError(
            f"the {field.name} step {safe_repr(step)} is longer than the field, which starts over; {fix}"
        )
    return step


def _value(field: Field, text: str) -> int:
    if text in field.names:
        return field.names[text]
    if text.isascii() and text.isdigit() and field.low <= int(text) <= field.high:
        return int(text)
    problem = "is out of range" if text.isdigit() else "is unknown"
    names = f", or a name such as {next(iter(field.names))}" if field.names else ""
    raise ValueError(f"{field.name} {safe_repr(text)} {problem}; use {field.low} to {field.high}{names}")


def _refuse_dialect_clash(day: str, weekday: str, *, maybe_quartz: bool) -> None:
    """Refuse the weekday fields that Spring and Quartz, the dialects with seconds, read differently."""
    if day not in ("*", "?"):
        raise ValueError("with seconds, dialects differ on whether both day fields must match; set one to ?")
    if "/" in weekday:
        raise ValueError(
            "with seconds, a weekday step differs between dialects; list the days, as in MON,WED,FRI"
        )
    numbers = [int(number) for number in re.findall("(?<!#)[0-9]+", weekday)]
    # Quartz has no weekday 0, and 1-7 is the whole week either way.
    if maybe_quartz and numbers and 0 not in numbers and weekday != "1-7":
        names = {number: name for name, number in reversed(WEEKDAY.names.items())}
        spring, quartz = names[numbers[0] % 7], names[numbers[0] - 1]
        raise ValueError(f"weekday {numbers[0]} is {spring} in Spring but {quartz} in Quartz; write the name")


def _misplaced(fields: list[str]) -> str | None:
    """A better message for a refused expression that holds a zone, a command or a field out of place."""
    upper = [field.upper() for field in fields]
    if fields and (upper[0].startswith(("TZ=", "CRON_TZ=")) or _ZONE_LIKE.fullmatch(upper[-1])):
        return "the zone is not part of the expression; set `timezone`"
    if any(
        len(upper) > count and _is_valid(upper[:count]) and _is_command(upper[count]) for count in (5, 6, 7)
    ):
        return _NO_COMMAND
    if any(field.endswith(",") for field in fields[:-1]):  # The fields after it have all moved along.
        return "a list has an empty item; remove the extra comma or the space after it"
    if len(fields) != 6:
        return None
    if _is_valid(upper[:5]) and re.match(r"[0-9]{4}|\*$" if "?" in fields else "[0-9]{4}", fields[5]):
        return f"it has a year but no seconds; add seconds in front: {' '.join(['0', *fields])!r}"
    with suppress(ValueError):
        expand(SECOND, upper[5])
        if _is_valid(upper[:5]) and not _is_valid(upper[1:]):
            return f"seconds go first, not last: {' '.join([fields[5], *fields[:5]])!r}"
    return None


def _is_valid(fields: list[str]) -> bool:
    try:
        _build("", _expand_macro(fields) if fields and fields[0].startswith("@") else fields)
    except ValueError:
        return False
    return True


def _is_command(word: str) -> bool:
    """Whether a word looks like a path, a program or a comment rather than a weekday or a year."""
    words = {name.removesuffix("L") for name in re.findall("[A-Z]+", word)}
    return bool(re.match(r"#|/(?![0-9]+$)", word)) or not words <= {*WEEKDAY.names, "", "H", "R"}
