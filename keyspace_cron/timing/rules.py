"""The kinds of recurrence behind one interface, without bounds, exclusions or jitter."""

from collections.abc import Mapping
from typing import Any, Protocol

from keyspace_cron.timing.cron import parse_cron
from keyspace_cron.timing.durations import duration_ms
from keyspace_cron.timing.solar import Sun


class Rule(Protocol):
    """A series of instants. `anchor_ms` is any one of them; only an interval needs it."""

    def next_ms(self, from_ms: int, anchor_ms: int) -> int | None:
        """The first instant at or after `from_ms`."""

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        """How many lie from `from_ms` up to but not including `end_ms`."""


class IntervalRule:
    __slots__ = ("every_ms",)

    def __init__(self, every: str) -> None:
        self.every_ms = duration_ms(every)
        if not self.every_ms:
            raise ValueError(f'{every!r} is not an interval; give one above zero, such as "5m"')

    def next_ms(self, from_ms: int, anchor_ms: int) -> int:
        return from_ms + (anchor_ms - from_ms) % self.every_ms

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        return (self.next_ms(end_ms, anchor_ms) - self.next_ms(from_ms, anchor_ms)) // self.every_ms


class CronRule:
    __slots__ = ("_cron", "_zone")

    def __init__(self, text: str, zone: str) -> None:
        self._cron = parse_cron(text)
        self._zone = zone

    def next_ms(self, from_ms: int, anchor_ms: int) -> int | None:
        fire_s = self._cron.next_s(self._zone, _ceil_s(from_ms))
        return None if fire_s is None else fire_s * 1000

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        return self._cron.count(self._zone, _ceil_s(from_ms), _ceil_s(end_ms))


class SolarRule:
    __slots__ = ("_sun",)

    def __init__(self, solar: Mapping[str, Any]) -> None:
        self._sun = Sun(solar["event"], solar["latitude"], solar["longitude"])

    def next_ms(self, from_ms: int, anchor_ms: int) -> int | None:
        fire_s = self._sun.next_s(_ceil_s(from_ms))
        return None if fire_s is None else fire_s * 1000

    def count(self, from_ms: int, end_ms: int, anchor_ms: int) -> int:
        total = 0
        while (fire_ms := self.next_ms(from_ms, anchor_ms)) is not None and fire_ms < end_ms:
            total, from_ms = total + 1, fire_ms + 1
        return total


def _ceil_s(instant_ms: int) -> int:
    return (instant_ms + 999) // 1000
