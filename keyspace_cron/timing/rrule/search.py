"""When a recurrence rule fires.

dateutil walks from a rule's start, and to the year 9999 if nothing matches. So it is asked only which days of
one year match. That depends only on the year's *shape*: the weekday it starts on, and whether it or the year
before is a leap year. INTERVAL then picks every so many *periods*, which are the days, weeks, months or years
of FREQ. That depends only on the year's *phase*: how many of its periods come before one that is picked.
Years are cached by shape and phase, so an old start costs nothing, and rules that differ only in their start
share them.
"""

from bisect import bisect_left, bisect_right
from calendar import isleap
from collections.abc import Iterator, Sequence
from datetime import MAXYEAR, date, datetime
from functools import cache, lru_cache
from itertools import chain, groupby, product
from typing import NamedTuple

from keyspace_cron.timing.instants import ceil_s, instant_ms
from keyspace_cron.timing.rrule import RRule, parse_rrule
from keyspace_cron.timing.wall_times import WallTimes
from keyspace_cron.timing.windows import cut, window_from
from keyspace_cron.timing.zones import DAY_S, LAST_DAY, SAMPLE_YEARS, date_of, day_of, instant_to_wall_s

_MAX_TIMES_A_DAY = 1440
_SEARCH_YEARS = 400  # The calendar repeats after that.
_MAX_PERIODS = 366  # in a year
_END_S = (LAST_DAY + 1) * DAY_S

Numbers = tuple[int, ...]


class Days(NamedTuple):
    """Which days match, whatever the interval. An empty part allows every day."""

    frequency: str
    week_start: int
    months: Numbers
    weeks: Numbers
    year_days: Numbers
    month_days: Numbers
    weekdays: tuple[tuple[int, int], ...]

    def period(self, day: date) -> int:
        """The number of the period that holds a day."""
        if self.frequency == "DAILY":
            return day.toordinal()
        if self.frequency == "WEEKLY":
            return (day.toordinal() - 1 - self.week_start) // 7  # The first ordinal is a Monday.
        return day.year * 12 + day.month if self.frequency == "MONTHLY" else day.year


class _Year(NamedTuple):
    """A year's wall times, which are each of `times_s` after each of `starts_s` after its first midnight."""

    first_s: int
    starts_s: Numbers
    times_s: Numbers

    @property
    def total(self) -> int:
        return len(self.starts_s) * len(self.times_s)

    def rank(self, wall_s: int) -> int:
        """How many of them come before a wall time."""
        offset_s = wall_s - self.first_s
        if (index := bisect_right(self.starts_s, offset_s) - 1) < 0:
            return 0
        return index * len(self.times_s) + bisect_left(self.times_s, offset_s - self.starts_s[index])

    def at(self, rank: int) -> int:
        index, time_index = divmod(rank, len(self.times_s))
        return self.first_s + self.starts_s[index] + self.times_s[time_index]


class Recurrence(WallTimes):
    """A rule with its start, on the clocks of one zone. The start supplies what the rule leaves open."""

    fixed = True

    def __init__(self, rule: RRule, zone: str, start_s: int) -> None:
        self.rule, self.start_s = rule, start_s
        start, time_s = date_of(start_s // DAY_S), start_s % DAY_S
        self.days = _days(rule, start)
        self.hours = rule.numbers.get("BYHOUR", (time_s // 3600,))
        self.minutes = rule.numbers.get("BYMINUTE", (time_s // 60 % 60,))
        self.seconds = rule.numbers.get("BYSECOND", (time_s % 60,))
        if len(self.hours) * len(self.minutes) * len(self.seconds) > _MAX_TIMES_A_DAY:
            raise ValueError(f"it has over {_MAX_TIMES_A_DAY:,} times a day; use `cron` or `every`")
        clock = product(self.hours, self.minutes, self.seconds)
        self._times_s = tuple(hour * 3600 + minute * 60 + second for hour, minute, second in clock)
        self.positions = self._positions = rule.numbers.get("BYSETPOS", ())
        if self.positions and rule.frequency == "DAILY":  # It then chooses the same times on every day.
            ranks = _ranks(self.positions, len(self._times_s))
            self._times_s, self._positions = tuple(self._times_s[rank] for rank in ranks), ()
        self._first_period = self.days.period(start)
        self.end_s = min(rule.until.span_in(zone)[1], _END_S) if rule.until else _END_S
        if rule.count and (last_s := self._nth_s(start_s, rule.count - 1)) is not None:
            self.end_s = last_s + 1
        self._windows = cut([(start_s, self.end_s)], (one.span_in(zone) for one in rule.exceptions))

    def next_wall_s(self, wall_s: int) -> int | None:
        while window := window_from(self._windows, wall_s):
            found_s = self._nth_s(max(wall_s, window[0]), 0)
            if found_s is None or found_s < window[1]:
                return found_s
            wall_s = found_s
        return None

    def count_wall(self, from_s: int, end_s: int) -> int:
        total = 0
        while (window := window_from(self._windows, from_s)) and (from_s := max(from_s, window[0])) < end_s:
            until_s = min(end_s, window[1])
            total += sum(year.rank(until_s) - year.rank(from_s) for year in self._years(from_s, until_s))
            from_s = window[1]
        return total

    def _nth_s(self, from_s: int, nth: int) -> int | None:
        """The time that comes `nth` after the first one from `from_s` on, whatever EXDATE says."""
        empty_years = 0
        for year in self._years(from_s, self.end_s):
            nth += year.rank(from_s)
            if nth < year.total:
                return year.at(nth)
            nth -= year.total
            empty_years = 0 if year.total else empty_years + 1
            if empty_years == _SEARCH_YEARS:
                break
        return None

    def _years(self, from_s: int, end_s: int) -> Iterator[_Year]:
        interval, positions, times_s = self.rule.interval, self._positions, self._times_s
        for year in range(date_of(from_s // DAY_S).year, MAXYEAR + 1):
            new_year = date(year, 1, 1)
            if (first_s := day_of(new_year) * DAY_S) >= end_s:
                return
            phase = min((self._first_period - self.days.period(new_year)) % interval, _MAX_PERIODS)
            sample = _samples()[_shape(year)]
            if positions:
                yield _Year(first_s, _picked_s(self.days, sample, interval, phase, times_s, positions), (0,))
            else:
                yield _Year(first_s, _picked_s(self.days, sample, interval, phase), times_s)


@lru_cache(maxsize=4096)
def recurrence(text: str, zone: str, start: str | None) -> Recurrence:
    """A job's rule, from its canonical fields. Raises ValueError if they do not fit, or it never fires."""
    rule = parse_rrule(text)
    if rule.zone not in (None, zone):
        raise ValueError(
            f'its DTSTART is in {rule.zone}, but the job is in {zone}; set timezone = "{rule.zone}"'
        )
    if rule.start:
        start_s = rule.start.span_in(zone)[0]
    elif start:
        start_s = instant_to_wall_s(zone, ceil_s(instant_ms(start)))
    else:
        raise ValueError(
            'it has nothing to count from; set `start`, or add a line like "DTSTART:20300107T090000"'
        )
    found = Recurrence(rule, zone, start_s)
    if found.next_wall_s(start_s) is None:
        if found.end_s <= start_s:
            raise ValueError("it never fires, because UNTIL is before its start; give a later one")
        limits = " and ".join(name for name in ("INTERVAL", "UNTIL", "EXDATE") if name in text)
        fix = f"check its BY parts against each other, and against {limits or 'its start'}"
        raise ValueError(f"it never fires, because no date matches; {fix}")
    return found


def _days(rule: RRule, start: date) -> Days:
    months, weeks, year_days, month_days = (
        rule.numbers.get(name, ()) for name in ("BYMONTH", "BYWEEKNO", "BYYEARDAY", "BYMONTHDAY")
    )
    weekdays = rule.weekdays
    if not (weeks or year_days or month_days or weekdays):
        if rule.frequency == "WEEKLY":
            weekdays = ((0, start.weekday()),)
        elif rule.frequency != "DAILY":
            month_days = (start.day,)
        if rule.frequency == "YEARLY":
            months = months or (start.month,)
    return Days(rule.frequency, rule.week_start, months, weeks, year_days, month_days, weekdays)


@lru_cache(maxsize=4096)
def _picked_s(
    days: Days, year: int, interval: int, phase: int, times_s: Numbers = (0,), positions: Numbers = ()
) -> Numbers:
    """The times in the periods of a year that INTERVAL picks."""
    return tuple(chain.from_iterable(_periods_s(days, year, times_s, positions)[phase::interval]))


@lru_cache(maxsize=1024)
def _periods_s(days: Days, year: int, times_s: Numbers, positions: Numbers) -> list[Numbers]:
    """The times in each period of a year, in seconds from its start. BYSETPOS may choose among them."""
    new_year = date(year, 1, 1)
    found: dict[int, Numbers] = dict.fromkeys(
        range(days.period(new_year), days.period(date(year, 12, 31)) + 1), ()
    )
    # A week can span two years, and its positions count in both.
    years = (year - 1, year, year + 1) if positions and days.frequency == "WEEKLY" else (year,)
    for period, group in groupby((day for one in years for day in _matches(days, one)), days.period):
        if period in found:
            dates = list(group)
            total = len(dates) * len(times_s)
            chosen = (divmod(rank, len(times_s)) for rank in _ranks(positions, total))
            found[period] = tuple(
                (dates[day] - new_year).days * DAY_S + times_s[at]
                for day, at in chosen
                if dates[day].year == year
            )
    return list(found.values())


def _ranks(positions: Numbers, total: int) -> Sequence[int]:
    """Which of so many times BYSETPOS chooses, counted from 0. Without it, all are chosen."""
    if not positions:
        return range(total)
    return sorted({one - 1 if one > 0 else total + one for one in positions if abs(one) <= total})


@lru_cache(maxsize=1024)
def _matches(days: Days, year: int) -> tuple[date, ...]:
    """The days that dateutil finds in one year. It sees naive dates only, never a zone."""
    from dateutil.rrule import YEARLY, rrule, weekday

    weekdays = [weekday(day, nth or None) for nth, day in days.weekdays or [(0, day) for day in range(7)]]
    found: set[datetime] = set()
    # Given MO and 1TU together, dateutil would ask a day to be both.
    for alike in ([one for one in weekdays if one.n], [one for one in weekdays if not one.n]):
        if alike:
            found.update(
                rrule(
                    YEARLY,
                    date(year, 1, 1),
                    interval=MAXYEAR,  # So it stops after this year, even if it has found nothing.
                    wkst=days.week_start,
                    # With months named, "the first Tuesday" is that of each month, and not of the year.
                    bymonth=days.months or (range(1, 13) if days.frequency == "MONTHLY" else None),
                    byweekno=days.weeks or None,
                    byyearday=days.year_days or None,
                    bymonthday=days.month_days or None,
                    byweekday=alike,
                )
            )
    return tuple(sorted(map(datetime.date, found)))


def _shape(year: int) -> tuple[int, bool, bool]:
    return date(year, 1, 1).weekday(), isleap(year), isleap(year - 1)


@cache
def _samples() -> dict[tuple[int, bool, bool], int]:
    return {_shape(year): year for year in SAMPLE_YEARS}
