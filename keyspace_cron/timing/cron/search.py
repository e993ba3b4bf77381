"""When a parsed cron expression fires: on which days, and at which times.

`Calendar` finds the days, counted from 1970-01-01. Which dates of a month match depends only on the month's
*shape*: the weekday it starts on and its length. There are 28 shapes, so croniter searches once for each
entry and shape, however many jobs and months there are.

`Cron` adds the times of day. The module `wall_times` turns those into instants.
"""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from keyspace_cron.timing.wall_times import WallTimes
from keyspace_cron.timing.zones import DAY_S, LAST_DAY, SAMPLE_YEARS, date_of, day_of

_ALL_YEARS = range(1970, 10_000)


class DayItem(NamedTuple):
    """One entry of a day field."""

    kind: Literal["day", "workday", "weekday"]
    """A day of the month, the Monday to Friday nearest to one, or a day of the week."""
    number: int
    """Days of the month count from 1, or back from -1 for the last. Sunday is 0."""
    nth: int = 0
    """Which of the month's such weekdays: 0 for all, -1 for the last."""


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
        return day if self is DAILY and day <= LAST_DAY else _next_day(self, day)

    def count(self, first_day: int, end_day: int) -> int:
        """How many days match from `first_day` up to but not including `end_day`."""
        total = 0
        for eve, matches in self.months_from(first_day):
            if eve >= end_day:
                break
            total += bisect_left(matches, end_day - eve) - bisect_left(matches, first_day - eve)
        return total

    def ever_matches(self) -> bool:
        """Whether any date matches at all. February 30 does not."""
        shapes = (_month(year, month)[1] for year in self.years or SAMPLE_YEARS for month in self.months)
        return any(_matches(self.days, self.weekdays, self.either, shape) for shape in shapes)

    def months_from(self, day: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each allowed month from that of `day` on: the day before its 1st, and its matching dates."""
        if day > LAST_DAY:
            return
        start = date_of(day)
        years = self.years or _ALL_YEARS
        for year in years[bisect_left(years, start.year) :]:
            for month in self.months[bisect_left(self.months, start.month) if year == start.year else 0 :]:
                eve, shape = _month(year, month)
                yield eve, _matches(self.days, self.weekdays, self.either, shape)


DAILY = Calendar(None, tuple(range(1, 13)), None, None, either=False)


@lru_cache(maxsize=16_384)
def _next_day(calendar: Calendar, day: int) -> int | None:
    for eve, matches in calendar.months_from(day):
        if matches and eve + matches[-1] >= day:
            return eve + matches[bisect_left(matches, day - eve)]
    return None


@lru_cache(maxsize=4096)
def _month(year: int, month: int) -> tuple[int, Shape]:
    """The day before a month's 1st, and its shape."""
    return day_of(date(year, month, 1)) - 1, monthrange(year, month)


@cache
def _sample_months() -> dict[Shape, date]:
    return {_month(year, month)[1]: date(year, month, 1) for year in SAMPLE_YEARS for month in range(1, 13)}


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


@dataclass(eq=False, slots=True)
class Cron(WallTimes):
    """A valid cron expression. Instances are shared, so never change one."""

    text: str
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    calendar: Calendar
    fixed: bool
    """Whether it names times of day, as "30 2 * * *" does and "*/5 * * * *" does not.

    A fixed time fires once on a day when the clocks skip or repeat it. Other expressions follow the clocks.
    """

    def next_wall_s(self, wall_s: int) -> int | None:
        today, time_s = divmod(wall_s, DAY_S)
        day = self.calendar.next_day(today)
        rank = self._rank(time_s) if day == today else 0
        minute_rank, second = divmod(rank, len(self.seconds))
        hour, minute = divmod(minute_rank, len(self.minutes))
        if hour == len(self.hours):
            day, hour = self.calendar.next_day(today + 1), 0
        if day is None:
            return None
        return day * DAY_S + self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]

    def count_wall(self, from_s: int, end_s: int) -> int:
        (first_day, from_time_s), (last_day, end_time_s) = divmod(from_s, DAY_S), divmod(end_s, DAY_S)
        total = self.calendar.count(first_day, last_day) * self._rank(DAY_S)
        if self.calendar.next_day(first_day) == first_day:
            total -= self._rank(from_time_s)
        if self.calendar.next_day(last_day) == last_day:
            total += self._rank(end_time_s)
        return total

    def _rank(self, time_s: int) -> int:
        """How many of a day's fires come before this time of day."""
        hour, minute = time_s // 3600, time_s // 60 % 60
        rank = bisect_left(self.hours, hour) * len(self.minutes)
        if hour not in self.hours:
            return rank * len(self.seconds)
        rank = (rank + bisect_left(self.minutes, minute)) * len(self.seconds)
        return rank + bisect_left(self.seconds, time_s % 60) if minute in self.minutes else rank
