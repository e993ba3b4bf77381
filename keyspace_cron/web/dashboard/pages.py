"""The pages that only read.

Decoding a reply holds the event loop, which a node may share, so lists are read a few jobs at a time.
"""

import asyncio
import time
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from aiohttp import web

from keyspace_cron.client.base import missing
from keyspace_cron.client.client import Client
from keyspace_cron.client.queries import STATE_FILTERS
from keyspace_cron.model.definition import schedule_of, spec_lines
from keyspace_cron.model.run import ACTIVE
from keyspace_cron.model.settings import effective
from keyspace_cron.model.targets import masked
from keyspace_cron.model.views import Page, StoredJob
from keyspace_cron.present.words import last_failure
from keyspace_cron.timing.durations import DAY_MS
from keyspace_cron.timing.instants import LAST_MS, from_ms, to_ms
from keyspace_cron.web.access import CLIENT
from keyspace_cron.web.dashboard import render
from keyspace_cron.web.dashboard.charts import SPANS, charts
from keyspace_cron.web.dashboard.fields import settings_rows

ROWS = 40
FIRES = 5
_STRIP_RUNS = 12
_JOBS_AT_ONCE = 10
_SEARCH_S = 0.025
_NODES = 20
_RECENT = timedelta(days=1)


async def overview(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    span = request.query["span"] if request.query.get("span") in SPANS else "hour"
    stats = await client.stats()
    failing = (await _jobs(client, 6, state="failing")).items if stats.failing else []
    armed = [await _with_history(client, stored) for stored in await client.upcoming(8)]
    minutes = await client.activity()
    await asyncio.sleep(0)
    return await render.page(
        request,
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


async def jobs(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    filters = {name: request.query.get(name, "").strip() for name in ("q", "state", "group", "host")}
    cursor = request.query.get("cursor", "")
    found = await _jobs(client, ROWS, cursor, **filters)
    return await render.page(
        request,
        "jobs",
        stats=await client.stats(),
        found=found,
        filters=filters,
        cursor=cursor,
        states=STATE_FILTERS,
    )


async def job(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    stored = await existing_job(client, request.query.get("id", ""))
    runs = await client.runs(stored.id)
    await asyncio.sleep(0)  # a history can have a thousand rows
    ended = stored.history = [run for run in runs if run.status not in ACTIVE]
    durations = [run.duration for run in ended if run.duration is not None]
    settings = []
    if stored.definition:
        group = await client.get_group(stored.job.group) if stored.job.group else None
        settings = _settings(masked(stored.job.to_dict()), masked(group.group.to_dict()) if group else {})
    skip = request.query.get("skip", "")
    first = int(skip) if skip.isdecimal() and len(skip) < 6 else 0
    return await render.page(
        request,
        "job",
        stats=await client.stats(),
        stored=stored,
        settings=settings,
        fires=next_fires(stored),
        recent=runs[:60],
        runs=runs[first : first + ROWS],
        first=first,
        older=first + ROWS if len(runs) > first + ROWS else None,
        average=sum(durations, timedelta()) / len(durations) if durations else None,
        succeeded=sum(run.status == "succeeded" for run in ended),
        ran=sum(run.status not in ("skipped", "missed") for run in ended),
    )


async def runs(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    node = request.query.get("node", "")
    return await render.page(
        request,
        "runs",
        node=node,
        active=await client.active_runs(node=node, limit=ROWS),
        failures=[] if node else await client.recent_failures(limit=ROWS),
        stats=await client.stats(),
    )


async def groups(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    found = await client.groups_page(cursor=_name_cursor(request), limit=ROWS)
    return await _names_page(request, "groups", found, [stored.group.name for stored in found.items])


async def hosts(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    found = await client.hosts_page(cursor=_name_cursor(request), limit=ROWS)
    return await _names_page(request, "hosts", found, [stored.host.name for stored in found.items])


async def group(request: web.Request) -> web.Response:
    client, name = request.app[CLIENT], request.query.get("name", "")
    stored = await client.get_group(name)
    if stored is None:
        raise missing("group", name)
    fields = masked(stored.group.to_dict())
    return await render.page(
        request,
        "group",
        stored=stored,
        settings=[
            row
            for field, value in fields.items()
            if field not in ("name", "description")
            for row in settings_rows(field, value, "")
        ],
        found=await _jobs(client, 20, group=name, state="failing" if stored.failing else ""),
        stats=await client.stats(),
    )


async def nodes(request: web.Request) -> web.Response:
    client = request.app[CLIENT]
    stats = await client.stats()
    cursor = request.query.get("cursor", "")
    rest = sorted((node for node in stats.nodes if node.name > cursor), key=lambda node: node.name)
    found = Page(rest[:_NODES], rest[_NODES - 1].name if len(rest) > _NODES else None)
    running = {
        node.name: await client.active_runs(node=node.name, limit=5) if node.running else []
        for node in found.items
    }
    return await render.page(request, "nodes", stats=stats, found=found, cursor=cursor, running=running)


async def existing_job(client: Client, id: str) -> StoredJob:
    stored = await client.get(id, history=0)
    if stored is None:
        raise missing("job", id)
    return stored


def next_fires(stored: StoredJob) -> list[datetime]:
    """Its armed fire and those that follow it, in its own zone."""
    if stored.definition is None or stored.next_fire is None:
        return []
    schedule = schedule_of(spec_lines(stored.job.canonical)[0])
    count = min(FIRES, schedule.max_runs - stored.run_count) if schedule.max_runs else FIRES
    fires_ms, shift_ms = [to_ms(stored.next_fire)], schedule.shift_ms(stored.id)
    while len(fires_ms) < count and (fire_ms := schedule.after(fires_ms[-1], shift_ms)) is not None:
        fires_ms.append(fire_ms)
    # East of Greenwich, datetime could not hold the local time of the calendar's last hours.
    zone = ZoneInfo(stored.job.timezone if fires_ms[-1] < LAST_MS - DAY_MS else "UTC")
    return [from_ms(fire_ms).astimezone(zone) for fire_ms in fires_ms]


def _settings(own: Mapping[str, Any], shared: Mapping[str, Any]) -> list[tuple[str, str, str]]:
    rows = []
    for name, (value, source) in effective(own, shared).items():
        rows += settings_rows(name, value, source)
        if name in ("args", "kwargs") and source == "job" and name in shared:
            rows += settings_rows(name, shared[name], "group")  # combined with the job's, not displaced
    return rows


async def _jobs(client: Client, limit: int, cursor: str = "", **filters: Any) -> Page[StoredJob]:
    found: Page[StoredJob] = Page([], cursor)
    give_up_s = time.monotonic() + _SEARCH_S
    is_search = filters.get("q") or filters.get("state") not in (None, "", "failing")
    while found.next is not None and len(found.items) < limit:
        wanted = min(_JOBS_AT_ONCE, limit - len(found.items))
        part = await client.jobs_page(cursor=found.next, limit=wanted, history=_STRIP_RUNS, **filters)
        found.items += [await _with_failure(client, stored) for stored in part.items]
        found.next = part.next
        if len(part.items) < wanted or (is_search and time.monotonic() > give_up_s):
            break
    return found


async def _with_history(client: Client, stored: StoredJob) -> StoredJob:
    return await _with_failure(client, await client.get(stored.id, history=_STRIP_RUNS) or stored)


async def _with_failure(client: Client, stored: StoredJob) -> StoredJob:
    """A failing job's row shows its error, even when that has left its latest rows."""
    is_unexplained = stored.failing and not last_failure(stored.history)
    if is_unexplained and (failure := last_failure(await client.runs(stored.id))):
        stored.history.append(failure)
    return stored


def _name_cursor(request: web.Request) -> str:
    """Names are listed in order, so those with a prefix follow the last possible name before it."""
    prefix = request.query.get("q", "").strip()
    before = prefix[:-1] + chr(max(ord(prefix[-1]) - 1, 0)) + "\U0010ffff" if prefix else ""
    return request.query.get("cursor") or before


async def _names_page(
    request: web.Request, template: str, found: Page[Any], names: list[str]
) -> web.Response:
    prefix = request.query.get("q", "").strip()
    items = [item for item, name in zip(found.items, names, strict=True) if name.startswith(prefix)]
    return await render.page(
        request,
        template,
        stats=await request.app[CLIENT].stats(),
        found=Page(items, found.next if len(items) == len(names) else None),
        q=prefix,
        cursor=request.query.get("cursor", ""),
    )
