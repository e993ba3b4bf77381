"""Stretches of time that are open to fires, as sorted lists that do not overlap."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import itemgetter

from keyspace_cron.timing.zones import DAY_S, wall_to_instant_s

Window = tuple[int, int]
"""From the first number up to but not including the second. They are instants, wall times or days."""

_window_end = itemgetter(1)


def window_from(windows: list[Window], point: int) -> Window | None:
    """The window that holds a point, or else the next one."""
    index = bisect_right(windows, point, key=_window_end)
    return windows[index] if index < len(windows) else None


def days_to_ms(days: Window, zone: str) -> Window:
    """The instants of some local days, which are counted from 1970-01-01."""
    return wall_to_instant_s(zone, days[0] * DAY_S) * 1000, wall_to_instant_s(zone, days[1] * DAY_S) * 1000


def cut(windows: list[Window], gaps: Iterable[Window]) -> list[Window]:
    """What is left of some windows, in order, once the gaps are cut out."""
    left, gaps, index = [], sorted(gaps), 0
    for first, end in windows:
        while index < len(gaps) and gaps[index][0] < end:
            if first < gaps[index][0]:
                left.append((first, gaps[index][0]))
            first = max(first, gaps[index][1])
            if first >= end:
                break  # The same gap may reach into the next window.
            index += 1
        if first < end:
            left.append((first, end))
    return left
