"""When a parsed cron expression fires in a time zone.

The search is in wall time, one span of constant offset at a time; see `zones` for both terms.
"""

from bisect import bisect_left
from dataclasses import dataclass

from keyspace_cron.timing.cron_days import Calendar
from keyspace_cron.timing.instants import ceil_s
from keyspace_cron.timing.zones import DAY_S, Span, span_at

# A search takes a few hops, and a few more for each match that falls in a gap. Only an expression whose
# every match does so runs out, after many decades of them.
_MAX_HOPS = 400


@dataclass(eq=False, slots=True)
class Cron:
    """A valid cron expression. Instances are shared, so never change one."""

    text: str
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    calendar: Calendar
    fixed: bool
    """Whether it names times of day, which fire once when the clocks change, rather than a rhythm."""

    def next_s(self, zone: str, from_s: int) -> int | None:
        """The first fire at or after an instant."""
        for _ in range(_MAX_HOPS):
            span = span_at(zone, from_s)
            wall_s = self._next_wall_s(self._unfired_wall_s(span, from_s))
            fire_s = None if wall_s is None else max(wall_s - span.offset_s, from_s)
            if fire_s is not None and fire_s < span.end_s:
                return fire_s
            if span.end_s - from_s < DAY_S:
                from_s = span.end_s  # The clocks may be about to go back over times just passed.
            elif fire_s is None:
                return None
            else:
                from_s = max(span.end_s, fire_s - 2 * DAY_S)
        return None

    def count(self, zone: str, from_s: int, end_s: int) -> int:
        """How many fires lie from `from_s` up to but not including `end_s`."""
        total = 0
        while (fire_s := self.next_s(zone, from_s)) is not None and fire_s < end_s:
            # A span's first fire is counted apart, since it may stand for all the times in a gap.
            span = span_at(zone, fire_s)
            from_s = min(span.end_s, end_s)
            total += 1 + self._count_wall(fire_s + 1 + span.offset_s, from_s + span.offset_s)
        return total

    def _unfired_wall_s(self, span: Span, instant_s: int) -> int:
        """The earliest wall time that can still fire at this instant."""
        wall_s = instant_s + span.offset_s
        if not self.fixed:
            return wall_s
        left_off_s = span.changed_s + span.earlier_offset_s
        # At a change, go on from what the old clock showed: that takes in a gap and leaves out a repeat.
        return left_off_s if instant_s == span.changed_s else max(wall_s, left_off_s)

    def _next_wall_s(self, wall_s: int) -> int | None:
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

    def _count_wall(self, from_s: int, end_s: int) -> int:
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


class CronRule:
    """The rule of `cron`: an expression in one time zone."""

    anchored = False

    def __init__(self, cron: Cron, zone: str) -> None:
        self._cron = cron
        self._zone = zone

    def next_ms(self, from_ms: int, anchor_ms: int) -> int | None:
        fire_s = self._cron.next_s(self._zone, ceil_s(from_ms))
        return None if fire_s is None else fire_s * 1000

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        return self._cron.count(self._zone, ceil_s(from_ms), ceil_s(end_ms))
