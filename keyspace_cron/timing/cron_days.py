"""Which days a cron expression fires on. Days are counted from 1970-01-01.

A month's matches depend only on its length and the weekday it starts on. There are 28 such shapes,
so croniter searches once for each entry and shape, however many jobs and months there are.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache

from keyspace_cron.timing.cron_fields import MONTH, YEAR, DayItem, expand, expand_days, expand_weekdays
from keyspace_cron.timing.zones import EPOCH_ORDINAL, LAST_DAY

_SAMPLE_YEARS = range(2001, 2029)  # Each month takes each of its shapes within these.
_ALL_YEARS = range(1970, 10_000)

Items = frozenset[DayItem]
Shape = tuple[int, int]


@dataclass(eq=False, slots=True)
class Calendar:
    """The day-of-month, month, weekday and year fields. None stands for a field that allows everything."""

    days: Items | None
    months: tuple[int, ...]
    weekdays: Items | None
    years: tuple[int, ...] | None
    either: bool
    """Whether a day needs to match only one of `days` and `weekdays`."""

    def next_day(self, day: int) -> int | None:
        """The first matching day from `day` on."""
        return day if self is _DAILY and day <= LAST_DAY else _next_day(self, day)

    def count(self, first_day: int, end_day: int) -> int:
        """How many days match from `first_day` up to but not including `end_day`."""
        total = 0
        for eve, matches in self.months_from(first_day):
            if eve >= end_day:
                break
            total += bisect_left(matches, end_day - eve) - bisect_left(matches, first_day - eve)
        return total

    def months_from(self, day: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """For each allowed month from that of `day` on: the day before its first, and its matches."""
        if day > LAST_DAY:
            return
        start = date.fromordinal(day + EPOCH_ORDINAL)
        years = self.years or _ALL_YEARS
        for year in years[bisect_left(years, start.year) :]:
            for month in self.months[bisect_left(self.months, start.month) if year == start.year else 0 :]:
                eve, shape = _month(year, month)
                yield eve, _matches(self.days, self.weekdays, self.either, shape)


_DAILY = Calendar(None, expand(MONTH, "*"), None, None, either=False)


@lru_cache(maxsize=4096)
def parse_calendar(day: str, month: str, weekday: str, year: str) -> Calendar:
    """Read the four calendar fields, and refuse them if no date matches."""
    if day == month == weekday == year == "*":
        return _DAILY
    days = None if day == "*" else expand_days(day)
    months = expand(MONTH, month)
    weekdays = None if weekday == "*" else expand_weekdays(weekday)
    years = None if year == "*" else expand(YEAR, year)
    either = not day.startswith("*") and not weekday.startswith("*")
    shapes = (_month(year, month)[1] for year in years or _SAMPLE_YEARS for month in months)
    if not any(_matches(days, weekdays, either, shape) for shape in shapes):
        raise ValueError("it never fires, because no date matches; choose a day that those months have, or L")
    return Calendar(days, months, weekdays, years, either)


@lru_cache(maxsize=16_384)
def _next_day(calendar: Calendar, day: int) -> int | None:
    for eve, matches in calendar.months_from(day):
        if matches and eve + matches[-1] >= day:
            return eve + matches[bisect_left(matches, day - eve)]
    return None


@lru_cache(maxsize=4096)
def _month(year: int, month: int) -> tuple[int, Shape]:
    first = date(year, month, 1)
    length = 31 if month == 12 else (date(year, month + 1, 1) - first).days
    return first.toordinal() - EPOCH_ORDINAL - 1, (first.weekday(), length)


@cache
def _sample_months() -> dict[Shape, date]:
    return {_month(year, month)[1]: date(year, month, 1) for year in _SAMPLE_YEARS for month in range(1, 13)}


@lru_cache(maxsize=8192)
def _matches(days: Items | None, weekdays: Items | None, either: bool, shape: Shape) -> tuple[int, ...]:
    by_day, by_weekday = (
        {day for item in items for day in _item_matches(item, shape)}
        if items
        else set(range(1, shape[1] + 1))
        for items in (days, weekdays)
    )
    return tuple(sorted(by_day | by_weekday if either else by_day & by_weekday))


def _item_matches(item: DayItem, shape: Shape) -> tuple[int, ...]:
    if item.kind == "weekday":
        found = _search(f"* * {item.number}", shape)
        return found[-1:] if item.nth < 0 else found[item.nth - 1 : item.nth] if item.nth else found
    length = shape[1]
    day = item.number if item.number > 0 else length + 1 + item.number
    if not 1 <= day <= length:
        return ()  # croniter would move 30W back into February.
    return _search(f"{day}W * *", shape) if item.kind == "workday" else (day,)


@lru_cache(maxsize=2048)
def _search(day_fields: str, shape: Shape) -> tuple[int, ...]:
    """The days that croniter finds in a month of this shape. It sees naive dates only, never a zone."""
    from croniter import croniter  # Slow to import, and most expressions need no search.

    first = _sample_months()[shape]
    search = croniter(f"0 0 {day_fields}", datetime.combine(first, time()) - timedelta(minutes=1))
    found = []
    while (hit := search.get_next(datetime)).month == first.month:
        found.append(hit.day)
    return tuple(found)
