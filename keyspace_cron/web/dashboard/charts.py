"""The overview's charts, as bars that a template draws in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil, log10
from typing import NamedTuple

from keyspace_cron.model.views import Minute
from keyspace_cron.present.words import length
from keyspace_cron.text import counted

HEIGHT = 100
SPANS = {"hour": (60, 1), "day": (48, 30)}  # how many bars, and the minutes in each


class Bar(NamedTuple):
    place: int
    height: float
    peak: float  # of a paler bar behind it
    note: str


class Chart(NamedTuple):
    name: str
    summary: str
    top: str  # the value at the upper edge
    width: int
    bars: list[Bar]


@dataclass(slots=True)
class _Slot:
    runs: int = 0
    failures: int = 0
    timed: int = 0
    lateness_ms: float = 0
    worst_ms: int = 0

    @property
    def mean_ms(self) -> float:
        return self.lateness_ms / (self.timed or 1)


def charts(minutes: Sequence[Minute], span: str, now: datetime) -> list[Chart]:
    """Runs, failures and lateness over the last hour or day."""
    width, step_min = SPANS[span]
    step = timedelta(minutes=step_min)
    start = now.replace(minute=now.minute - now.minute % step_min, second=0, microsecond=0)
    start -= step * (width - 1)
    slots = [_Slot() for _ in range(width)]
    for minute in reversed(minutes):
        if minute.start < start:
            break
        slot = slots[min((minute.start - start) // step, width - 1)]
        slot.runs += minute.runs
        slot.failures += minute.failures
        slot.timed += minute.timed
        slot.lateness_ms += minute.mean_lateness_ms * minute.timed
        slot.worst_ms = max(slot.worst_ms, minute.max_lateness_ms)
    labels = [(start + step * place).isoformat()[11:16] + " UTC" for place in range(width)]
    return [
        _counts("run", [slot.runs for slot in slots], labels),
        _counts("failure", [slot.failures for slot in slots], labels),
        _lateness(slots, labels),
    ]


def _counts(noun: str, values: list[int], labels: list[str]) -> Chart:
    top = _round_up(max(values))
    bars = [
        Bar(place, _height(value, top), 0, f"{labels[place]}: {counted(value, noun)}")
        for place, value in enumerate(values)
        if value
    ]
    return Chart(f"{noun}s", f"{sum(values):,}", f"{top:,}", len(values), bars)


def _lateness(slots: list[_Slot], labels: list[str]) -> Chart:
    total = _Slot(
        timed=sum(slot.timed for slot in slots),
        lateness_ms=sum(slot.lateness_ms for slot in slots),
        worst_ms=max(slot.worst_ms for slot in slots),
    )
    top_ms = _round_up(total.worst_ms)
    bars = [
        Bar(place, _height(s.mean_ms, top_ms), _height(s.worst_ms, top_ms), f"{labels[place]}: {_late(s)}")
        for place, s in enumerate(slots)
        if s.timed
    ]
    return Chart("lateness", _late(total) if total.timed else "–", _ms(top_ms), len(slots), bars)  # noqa: RUF001


def _late(slot: _Slot) -> str:
    return f"{_ms(slot.mean_ms)} mean, {_ms(slot.worst_ms)} worst"


def _ms(value_ms: float) -> str:
    return length(timedelta(milliseconds=value_ms))


def _height(value: float, top: int) -> float:
    """One failure among thousands must still be seen."""
    return max(round(HEIGHT * value / top, 1), 3)


def _round_up(value: int) -> int:
    """To one significant digit, so that the scale is easy to read and seldom jumps."""
    unit: int = 10 ** int(log10(max(value, 1)))
    return max(ceil(value / unit), 1) * unit
