"""A cron expression in plain English.

The words come from the parsed expression, never from its text, so they agree with its fires.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import groupby, product

from keyspace_cron.text import join_words
from keyspace_cron.timing.cron import expand_days, expand_weekdays, parse_cron
from keyspace_cron.timing.cron.search import Calendar, Cron, DayItem
from keyspace_cron.timing.instants import MONTHS, WEEKDAYS

_MAX_TIMES_LISTED = 6
_MAX_HOURS_SPELLED_OUT = 3
_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", -1: "last"}


@lru_cache(maxsize=4096)
def describe_cron(text: str) -> str:
    """For instance "At 09:00, on Monday through Friday"."""
    cron = parse_cron(text)
    calendar = cron.calendar
    listed = len(cron.hours) * len(cron.minutes) * len(cron.seconds) <= _MAX_TIMES_LISTED
    parts = [_listed_times(cron) if listed else _time_pattern(cron)]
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


def _time_pattern(cron: Cron) -> str:
    """Times of day that are too many to list: a phrase each for the seconds, the minutes and the hours."""
    seconds, minutes, hours = cron.seconds, cron.minutes, cron.hours
    # "Every 5 minutes" is true only if there is one fire in each of those minutes. The same goes for hours.
    minute_step = _step(minutes, 60) if len(seconds) == 1 else None
    hour_step = _step(hours, 24) if len(seconds) == len(minutes) == 1 else None
    if hour_step and seconds == minutes == (0,):
        return _every(hour_step, "hour").capitalize()
    phrases = []
    if seconds != (0,):
        step = _step(seconds, 60)
        phrases.append(_every(step, "second") if step else _past(seconds, "second", "minute"))
    if len(minutes) < 60 or not phrases:
        phrases.append(_every(minute_step, "minute") if minute_step else _past(minutes, "minute", "hour"))
    if len(hours) < 24:
        phrases.append(_every(hour_step, "hour") if hour_step else _hours(hours))
    return ", ".join(phrases).capitalize()


def _step(values: tuple[int, ...], cycle: int) -> int | None:
    """The step between values that start at 0 and are evenly spaced all the way round. `*/45` has none."""
    step, rest = divmod(cycle, len(values))
    return step if len(values) > 1 and not rest and values == tuple(range(0, cycle, step)) else None


def _every(step: int, unit: str) -> str:
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _past(values: tuple[int, ...], unit: str, larger_unit: str) -> str:
    return f"at {join_words(_ranges(values))} {unit}{'' if values == (1,) else 's'} past the {larger_unit}"


def _hours(hours: tuple[int, ...]) -> str:
    runs = _runs(hours)
    if len(runs) == 1:
        return f"between {hours[0]:02}:00 and {hours[-1]:02}:59"
    if len(runs) == len(hours) > _MAX_HOURS_SPELLED_OUT:
        return f"during the hours that start at {join_words([f'{hour:02}:00' for hour in hours])}"
    return f"during {join_words([f'{run[0]:02}:00 through {run[-1]:02}:59' for run in runs])}"


def _days(calendar: Calendar) -> str:
    """The words for both day fields, or nothing if every day matches."""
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
