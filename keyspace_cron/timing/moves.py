"""`on_excluded`: fires on excluded dates move to the same time on the nearest working day.

A *working day* is a Monday to Friday that is not excluded. A day's *sources* are the days whose fires it has:
itself, and for a working day the excluded ones between it and its neighbour. Days count from 1970-01-01.
"""

from collections.abc import Iterable, Iterator

from keyspace_cron.timing.cron.search import Cron
from keyspace_cron.timing.holidays import Holidays
from keyspace_cron.timing.wall_times import WallTimes
from keyspace_cron.timing.windows import Window, cut, window_from
from keyspace_cron.timing.zones import DAY_S, LAST_DAY, instant_to_wall_s, wall_to_instant_s

_MAX_MOVE_DAYS = 366  # A fire with no working day this near is left out.
_MAX_DISPUTED_DAYS = 14  # How far holidays that only another process knows of may have moved a fire.
_EPOCH_WEEKDAY = 3  # Thursday, with Monday as 0.


class Moved(WallTimes):
    """A series of wall times, with those on excluded dates moved."""

    def __init__(
        self, times: WallTimes, direction: str, excluded: Iterable[Window], holidays: Holidays | None
    ) -> None:
        self.fixed = times.fixed
        self._times = times
        self.step = {"previous": -1, "next": 1}[direction]
        self._open_days = cut([(-_MAX_MOVE_DAYS, LAST_DAY + 1)], excluded)
        self._holidays = holidays

    def next_wall_s(self, wall_s: int) -> int | None:
        for day in self._days_from(wall_s // DAY_S):
            from_s = max(wall_s - day * DAY_S, 0)
            firsts = [next(self._times_on(source, from_s, DAY_S), DAY_S) for source in self._sources(day)]
            if (time_s := min(firsts, default=DAY_S)) < DAY_S:
                return day * DAY_S + time_s
        return None

    def count_wall(self, from_s: int, end_s: int) -> int:
        total = 0
        for day in self._days_from(from_s // DAY_S):
            if day * DAY_S >= end_s:
                break
            first_s, last_s = max(from_s - day * DAY_S, 0), min(end_s - day * DAY_S, DAY_S)
            sources = self._sources(day)
            if len(sources) > 1 and not isinstance(self._times, Cron):
                total += len({time_s for one in sources for time_s in self._times_on(one, first_s, last_s)})
            else:  # A cron expression has the same times on each of its days, and may have one a second.
                counts = (
                    self._times.count_wall(one * DAY_S + first_s, one * DAY_S + last_s) for one in sources
                )
                total += max(counts, default=0)
        return total

    def counterpart_s(self, zone: str, fire_s: int) -> int:
        """Our instant for a fire that another process may have worked out with other holidays."""
        fire_s = super().counterpart_s(zone, fire_s)
        if self.next_s(zone, fire_s) == fire_s:
            return fire_s
        day, time_s = divmod(instant_to_wall_s(zone, fire_s), DAY_S)
        own_day = self._later_day_for(day, time_s)
        return fire_s if own_day is None else wall_to_instant_s(zone, own_day * DAY_S + time_s)

    def unmoved_s(self, zone: str, fire_s: int) -> int:
        """The instant that one of our fires was moved from, or the fire itself if it belongs to its day."""
        day, time_s = divmod(instant_to_wall_s(zone, fire_s), DAY_S)
        sources = [one for one in self._sources(day) if self._has_time(one, time_s)]
        is_moved = sources and day not in sources
        return wall_to_instant_s(zone, max(sources) * DAY_S + time_s) if is_moved else fire_s

    def _later_day_for(self, day: int, time_s: int) -> int | None:
        """The day on which we have the fire that another process has on `day`, if ours may be later."""
        if self.step > 0:
            # We know of a holiday that it did not. A day's own fire is another one, even if ours meets it.
            own_day = self._working_day(day, 1) if self._is_excluded(day) else None
            return None if own_day is None or self._has_time(own_day, time_s) else own_day
        if self._has_time(day, time_s):
            return None
        # It knew of a holiday that we do not. In doubt, it brought forward all up to our next working day.
        own_day = None
        for source in range(day + 1, day + _MAX_DISPUTED_DAYS + 1):
            if self._has_time(source, time_s):
                own_day = source
            if own_day is not None and self._is_working(source):
                break
        return own_day

    def _has_time(self, day: int, time_s: int) -> bool:
        return self._times.next_wall_s(day * DAY_S + time_s) == day * DAY_S + time_s

    def _days_from(self, day: int) -> Iterator[int]:
        """Every day from this one on that has fires, among a few that have none."""
        while window := window_from(self._open_days, day):
            day = max(day, window[0])
            yield day
            day += 1
            if self._is_working(day - 1):  # No fire moves across it, so the search can go to the next one.
                if (wall_s := self._times.next_wall_s(day * DAY_S)) is None:
                    return
                source = wall_s // DAY_S
                day = source if self.step > 0 else max(day, self._working_day(source, -1) or source)

    def _sources(self, day: int) -> list[int]:
        if not self._is_working(day):
            return [] if self._is_excluded(day) else [day]
        sources = [day]
        for other in self._walk(day - self.step, -self.step):
            if self._is_working(other):
                break
            if self._is_excluded(other):
                sources.append(other)
        return sources

    def _times_on(self, day: int, from_s: int, end_s: int) -> Iterator[int]:
        """The times that a day has before any move, in seconds from its midnight."""
        midnight_s = day * DAY_S
        while (
            wall_s := self._times.next_wall_s(midnight_s + from_s)
        ) is not None and wall_s < midnight_s + end_s:
            yield wall_s - midnight_s
            from_s = wall_s - midnight_s + 1

    def _working_day(self, day: int, step: int) -> int | None:
        """The nearest one in a direction, which may be the day itself."""
        return next(filter(self._is_working, self._walk(day, step)), None)

    def _walk(self, day: int, step: int) -> range:
        return range(day, day + step * _MAX_MOVE_DAYS, step)

    def _is_working(self, day: int) -> bool:
        return (day + _EPOCH_WEEKDAY) % 7 < 5 and not self._is_excluded(day)

    def _is_excluded(self, day: int) -> bool:
        window = window_from(self._open_days, day)
        return window is None or day < window[0] or bool(self._holidays and self._holidays.has(day))
