"""One field of a cron expression, expanded to the values it stands for."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from keyspace_cron.text import safe_repr
from keyspace_cron.timing.instants import MONTHS, WEEKDAYS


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
_FROM_END = re.compile(r"L(?:-(\d+))?(W?)", re.ASCII)


class DayItem(NamedTuple):
    """One entry of a day field."""

    kind: Literal["day", "workday", "weekday"]
    """A day of the month, the Monday to Friday nearest to one, or a day of the week."""
    number: int
    """Days of the month count from 1, or back from -1 for the last. Sunday is 0."""
    nth: int = 0
    """Which of the month's such weekdays: 0 for all, -1 for the last."""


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
