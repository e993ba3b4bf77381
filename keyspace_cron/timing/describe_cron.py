"""A cron expression in plain English.

The words come from the parsed expression, never from its text, so they agree with its fires.
cron-descriptor words the time of day; it does not know our rule for the two day fields.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import groupby, product

from keyspace_cron.text import join_words
from keyspace_cron.timing.cron import parse_cron
from keyspace_cron.timing.cron_days import Calendar
from keyspace_cron.timing.cron_fields import DayItem, expand_days, expand_weekdays
from keyspace_cron.timing.cron_search import Cron
from keyspace_cron.timing.instants import MONTHS, WEEKDAYS

_MAX_TIMES_LISTED = 6
_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", -1: "last"}


@lru_cache(maxsize=4096)
def describe_cron(text: str) -> str:
    """For instance "At 09:00, on Monday through Friday"."""
    cron = parse_cron(text)
    calendar = cron.calendar
    listed = len(cron.hours) * len(cron.minutes) * len(cron.seconds) <= _MAX_TIMES_LISTED
    parts = [_listed_times(cron) if listed else _rhythm(cron)]
    if days := _days(calendar):
        parts.append(f"on {days}")
    elif listed:
        parts.append("every day")
    if len(calendar.months) < 12:
        parts.append(f"in {join_words(_ranges(calendar.months, ('', *MONTHS)))}")
    if calendar.years:
        parts.append(f"in {join_words(_ranges(calendar.years))}")
    return ", ".join(parts)


def _listed_times(cron: Cron) -> str:
    form = "{:02}:{:02}" if cron.seconds == (0,) else "{:02}:{:02}:{:02}"
    return (
        f"At {join_words([form.format(*time) for time in product(cron.hours, cron.minutes, cron.seconds)])}"
    )


def _rhythm(cron: Cron) -> str:
    from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]

    # "Every 5 minutes" is true only if one fire happens in each of those minutes, and so for hours.
    seconds = _field(cron.seconds, 60, may_step=True)
    minutes = _field(cron.minutes, 60, may_step=len(cron.seconds) == 1)
    hours = _field(cron.hours, 24, may_step=len(cron.seconds) == len(cron.minutes) == 1)
    if not hours.startswith("*"):  # A listed hour would read "at 09:00", where the whole hour is meant.
        hours = ",".join(f"{run[0]}-{run[-1]}" for run in _runs(cron.hours))
    options = Options(use_24hour_time_format=True, locale_code="en_US")
    text: str = ExpressionDescriptor(f"{seconds} {minutes} {hours} * * *", options).get_description()
    return re.sub(r", at (?=\d\d:00 through)", ", during ", text)


def _field(values: tuple[int, ...], cycle: int, *, may_step: bool) -> str:
    """Spell values as a step only if it is even all the way round, which `*/45` is not."""
    if len(values) == cycle:
        return "*"
    if (
        may_step
        and len(values) > 1
        and cycle % values[1] == 0
        and values == tuple(range(0, cycle, values[1]))
    ):
        return f"*/{values[1]}"
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in _runs(values))


def _days(calendar: Calendar) -> str:
    """Empty if every day matches."""
    days = [] if not calendar.days or calendar.days >= expand_days("*") else _days_of_month(calendar.days)
    every_weekday = not calendar.weekdays or calendar.weekdays >= expand_weekdays("*")
    weekdays = [] if every_weekday else _weekdays(calendar.weekdays or ())
    if calendar.either:
        return (
            f"{join_words(days)} of the month and also on {join_words(weekdays)}" if days and weekdays else ""
        )
    if days and weekdays:
        return f"{join_words(days)} of the month, but only if it is {join_words(weekdays, 'or')}"
    return f"{join_words(days)} of the month" if days else join_words(weekdays) if weekdays else ""


def _days_of_month(items: frozenset[DayItem]) -> list[str]:
    plain = sorted(item.number for item in items if item.kind == "day" and item.number > 0)
    words = [f"day{'s' * (len(plain) > 1)} {join_words(_ranges(plain))}"] if plain else []
    for kind, number, _ in sorted(items):
        day = f"day {number}" if number > 0 else "the last day"
        if number < -1:
            day = f"the day {-1 - number} before the last day"
        if kind == "workday":
            words.append("the last weekday" if number == -1 else f"the weekday nearest {day}")
        elif number < 0:
            words.append(day)
    return words


def _weekdays(items: Collection[DayItem]) -> list[str]:
    # Sunday goes last, so that a weekend reads "Saturday and Sunday".
    words = _ranges(sorted(item.number or 7 for item in items if not item.nth), (*WEEKDAYS, WEEKDAYS[0]))
    return words + [f"the {_NTH[nth]} {WEEKDAYS[day]} of the month" for _, day, nth in sorted(items) if nth]


def _ranges(values: Iterable[int], names: Sequence[str] = ()) -> list[str]:
    words = []
    for run in _runs(values):
        named = [names[value] if names else str(value) for value in run]
        words += [f"{named[0]} through {named[-1]}"] if len(run) > 2 else named
    return words


def _runs(values: Iterable[int]) -> list[list[int]]:
    """Sorted values, grouped where they are consecutive."""
    groups = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]
