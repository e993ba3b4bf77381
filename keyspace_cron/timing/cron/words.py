"""A cron expression in English, and the phrases that recurrence rules share with it.

The words come from the parsed `Cron` and never from the text, so that they agree with the fires.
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
_ORDINALS = ("first", "second", "third", "fourth", "fifth")


@lru_cache(maxsize=4096)
def describe_cron(text: str) -> str:
    """For instance "At 09:00, on Monday through Friday"."""
    cron = parse_cron(text)
    calendar = cron.calendar
    parts = [describe_times(cron)]
    if days := _days(calendar):
        parts.append(f"on {days}")
    elif _has_few_times(cron):
        parts.append("every day")
    if len(calendar.months) < 12:
        parts.append(f"in {join_words(describe_ranges(calendar.months, ('', *MONTHS)))}")
    if calendar.years:
        parts.append(f"in {join_words(describe_ranges(calendar.years))}")
    return ", ".join(parts)


def describe_times(cron: Cron) -> str:
    """The times of day, as the start of a sentence."""
    return _listed_times(cron) if _has_few_times(cron) else _time_pattern(cron)


def _has_few_times(cron: Cron) -> bool:
    return len(cron.hours) * len(cron.minutes) * len(cron.seconds) <= _MAX_TIMES_LISTED


def _listed_times(cron: Cron) -> str:
    form = "{:02}:{:02}" if cron.seconds == (0,) else "{:02}:{:02}:{:02}"
    times = [form.format(*time) for time in product(cron.hours, cron.minutes, cron.seconds)]
    return f"At {join_words(times)}"


def _time_pattern(cron: Cron) -> str:
    """Times of day that are too many to list: a phrase each for the seconds, the minutes and the hours."""
    seconds, minutes, hours = cron.seconds, cron.minutes, cron.hours
    # "Every 5 minutes" is true only if there is one fire in each of those minutes. The same goes for hours.
    minute_step = _even_step(minutes, 60) if len(seconds) == 1 else None
    hour_step = _even_step(hours, 24) if len(seconds) == len(minutes) == 1 else None
    if hour_step and seconds == minutes == (0,):
        return _every(hour_step, "hour").capitalize()
    phrases = []
    if seconds != (0,):
        step = _even_step(seconds, 60)
        phrases.append(_every(step, "second") if step else _past(seconds, "second", "minute"))
    if len(minutes) < 60 or not phrases:
        phrases.append(_every(minute_step, "minute") if minute_step else _past(minutes, "minute", "hour"))
    if len(hours) < 24:
        phrases.append(_every(hour_step, "hour") if hour_step else _hours(hours))
    return ", ".join(phrases).capitalize()


def _even_step(values: tuple[int, ...], cycle: int) -> int | None:
    """The step between values that start at 0 and are evenly spaced all the way round. `*/45` has none."""
    step, rest = divmod(cycle, len(values))
    return step if len(values) > 1 and not rest and values == tuple(range(0, cycle, step)) else None


def _every(step: int, unit: str) -> str:
    return f"every {unit}" if step == 1 else f"every {step} {unit}s"


def _past(values: tuple[int, ...], unit: str, larger_unit: str) -> str:
    listed = join_words(describe_ranges(values))
    return f"at {listed} {unit}{'' if values == (1,) else 's'} past the {larger_unit}"


def _hours(hours: tuple[int, ...]) -> str:
    runs = _runs(hours)
    if len(runs) == 1:
        return f"between {hours[0]:02}:00 and {hours[-1]:02}:59"
    if len(runs) == len(hours) > _MAX_HOURS_SPELLED_OUT:
        return f"during the hours that start at {join_words([f'{hour:02}:00' for hour in hours])}"
    return f"during {join_words([f'{run[0]:02}:00 through {run[-1]:02}:59' for run in runs])}"


def _days(calendar: Calendar) -> str:
    """The words for both day fields, or nothing if every day matches."""
    days, weekdays = "", []
    if calendar.days and not calendar.days >= expand_days("*"):
        days = f"{join_words(_days_of_month(calendar.days))} of the month"
    if calendar.weekdays and not calendar.weekdays >= expand_weekdays("*"):
        weekdays = _weekdays(calendar.weekdays)
    if calendar.either:
        return f"{days} and also on {join_words(weekdays)}" if days and weekdays else ""
    if days and weekdays:
        return f"{days}, but only if it is {join_words(weekdays, 'or')}"
    return join_words(weekdays) if weekdays else days


def _days_of_month(items: frozenset[DayItem]) -> list[str]:
    plain = sorted(item.number for item in items if item.kind == "day" and item.number > 0)
    words = [describe_numbers("day", plain)] if plain else []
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
    words = describe_ranges(
        sorted(item.number or 7 for item in items if not item.nth), (*WEEKDAYS, WEEKDAYS[0])
    )
    return words + [
        f"the {_ordinal(nth)} {WEEKDAYS[day]} of the month" for _, day, nth in sorted(items) if nth
    ]


def describe_ranges(values: Iterable[int], names: Sequence[str] = ()) -> list[str]:
    words = []
    for run in _runs(values):
        named = [names[value] if names else str(value) for value in run]
        words += [f"{named[0]} through {named[-1]}"] if len(run) > 2 else named
    return words


def _runs(values: Iterable[int]) -> list[list[int]]:
    """Sorted values, grouped where they are consecutive."""
    groups = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in group] for _, group in groups]


def describe_numbers(unit: str, numbers: Sequence[int]) -> str:
    """For instance "days 1 and 15 and the last day"."""
    plain, from_end = [one for one in numbers if one > 0], [one for one in numbers if one < 0]
    words = [f"{unit}{'s' * (len(plain) > 1)} {join_words(describe_ranges(plain))}"] if plain else []
    return join_words([*words, f"the {ordinals(from_end)} {unit}"] if from_end else words)


def ordinals(numbers: Iterable[int]) -> str:
    return join_words([_ordinal(number) for number in sorted(numbers, key=lambda one: (one < 0, one))])


def _ordinal(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{_ordinal(-number)}-to-last"
    if number <= len(_ORDINALS):
        return _ORDINALS[number - 1]
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
