"""The pages about the namespace as a whole: the overview with its charts, the runs, and the nodes."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil, log10
from typing import NamedTuple

from keyspace_cron.model.views import Minute, Page
from keyspace_cron.present.words import length
from keyspace_cron.text import counted
from keyspace_cron.web.dashboard.jobs import job_rows, with_history
from keyspace_cron.web.dashboard.render import ROWS, Visit
from keyspace_cron.web.http import Response

_NODES = 20
_RECENT = timedelta(days=1)
HEIGHT = 100
SPANS = {"hour": (60, 1), "day": (48, 30)}  # how many bars, and the minutes in each


async def overview(visit: Visit) -> Response:
    client = visit.client
    span = visit.query["span"] if visit.query.get("span") in SPANS else "hour"
    stats = await client.stats()
    failing = (await job_rows(client, 6, state="failing")).items if stats.failing else []
    armed = [await with_history(client, stored) for stored in await client.upcoming(8)]
    minutes = await client.activity()
    await asyncio.sleep(0)
    return await visit.page(
        "overview",
        stats=stats,
        failing=failing,
        overdue=[stored for stored in armed if stored.state == "overdue" and not stored.failing][:4],
        upcoming=[stored for stored in armed if stored.state != "overdue"],
        stranded=[queue for queue in stats.queues if queue.ready and not queue.served],
        emptied=stats.emptied_at and stats.now - stats.emptied_at < _RECENT,
        span=span,
        charts=charts(minutes, span, stats.now),
    )


async def runs(visit: Visit) -> Response:
    client = visit.client
    node = visit.query.get("node", "")
    return await visit.page(
        "runs",
        node=node,
        active=await client.active_runs(node=node, limit=ROWS),
        failures=[] if node else await client.recent_failures(limit=ROWS),
        stats=await client.stats(),
    )


async def nodes(visit: Visit) -> Response:
    client = visit.client
    stats = await client.stats()
    cursor = visit.query.get("cursor", "")
    rest = sorted((node for node in stats.nodes if node.name > cursor), key=lambda node: node.name)
    found = Page(rest[:_NODES], rest[_NODES - 1].name if len(rest) > _NODES else None)
    running = {
        node.name: await client.active_runs(node=node.name, limit=5) if node.running else []
        for node in found.items
    }
    return await visit.page("nodes", stats=stats, found=found, cursor=cursor, running=running)


# The overview's charts, as bars that its template draws in SVG.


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
