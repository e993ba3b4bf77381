"""Charts and timelines, as bars that the templates draw in SVG."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil, log10
from typing import NamedTuple

from keyspace_cron.model.run import Run, RunDetails
from keyspace_cron.model.views import Minute
from keyspace_cron.present.words import RUN_TONES, exact, length
from keyspace_cron.text import counted

HEIGHT = 100
SPANS = {"hour": (60, 1), "day": (48, 30)}  # how many bars, and the minutes in each
_MOST_RUNS, _FEWEST_PLACES = 60, 20
_MS = timedelta(milliseconds=1)


class Bar(NamedTuple):
    place: int
    height: float
    peak: float  # of a paler bar behind it
    note: str
    tone: str = ""  # if it differs from the chart's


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
    """Runs, failures and lateness over the last hour or day, which ends with the present minute."""
    width, step_min = SPANS[span]
    step = timedelta(minutes=step_min)
    start = now.replace(second=0, microsecond=0) + timedelta(minutes=1) - step * width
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


def durations(runs: Sequence[Run]) -> Chart | None:
    """How long the latest of these runs took, with the newest on the right. They are given newest first."""
    timed = [(run, run.duration / _MS) for run in runs if run.duration is not None][:_MOST_RUNS]
    if not timed:
        return None
    times_ms = [took_ms for _, took_ms in timed]
    top_ms, width = _round_up(ceil(max(times_ms))), max(len(timed), _FEWEST_PLACES)
    bars = [
        Bar(
            width - 1 - age,
            _height(took_ms, top_ms),
            0,
            f"{exact(run.scheduled_at)}: {run.status} in {_ms(took_ms)}",
            RUN_TONES[run.status],
        )
        for age, (run, took_ms) in enumerate(timed)
    ]
    summary = f"{_ms(sum(times_ms) / len(timed))} mean, {_ms(max(times_ms))} longest"
    return Chart(f"last {counted(len(timed), 'run')}", summary, _ms(top_ms), width, bars)


class Timeline(NamedTuple):
    start: datetime
    end: datetime
    spans: list[tuple[float, float]]  # where each attempt begins and how long it is, in percent


def timeline(run: RunDetails, now: datetime) -> Timeline:
    """From the first attempt's start to the last one's end, so that the waits between them show as gaps."""
    times = [(attempt.started_at, attempt.finished_at or now) for attempt in run.attempts]
    start = min((began for began, _ in times), default=now)
    end = max((ended for _, ended in times), default=now)
    whole = max(end - start, _MS)
    spans = []
    for began, ended in times:
        width = max(100 * (ended - began) / whole, 1)
        spans.append((round(min(100 * (began - start) / whole, 100 - width), 2), round(width, 2)))
    return Timeline(start, end, spans)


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
