"""How each thing that the client reports reads as a row of a table."""

from datetime import datetime

from keyspace_cron.cli.tables import Row
from keyspace_cron.model.group import Group
from keyspace_cron.model.job import Job
from keyspace_cron.model.run import Run
from keyspace_cron.model.views import Node, Pause, Stats, StoredGroup, StoredHost, StoredJob
from keyspace_cron.present.words import length, relative, some, waiting_for, when
from keyspace_cron.targets.webhook.spec import origin

JOB = ("ID", "STATE", "NEXT", "LAST RUN", "TARGET", "SCHEDULE")
RUN = ("RUN", "STATUS", "SCHEDULED", "LATE", "TOOK", "ATTEMPT", "NODE", "DETAIL")
GROUP = ("NAME", "STATE", "JOBS", "FAILING", "RUNNING", "WAITING", "HELD", "LIMITS", "TARGET")
HOST = ("NAME", "STATE", "ADDRESS", "JOBS", "FAILING", "DESCRIPTION")
NODE = ("NAME", "STATE", "UP", "RUNNING", "LOOP LAG", "EVENTS", "HANDLERS")


def target(model: Job | Group) -> str:
    if model.webhook:
        return origin(model.webhook.url)
    return model.handler or (f"group {model.group}" if isinstance(model, Job) else "-")


def pause_text(pause: Pause, now: datetime) -> str:
    until = f" until {when(pause.until, now)}" if pause.until else ""
    return f"paused{until}{', holding fires' if pause.hold else ''}"


def job(stored: StoredJob, now: datetime) -> Row:
    last, definition = stored.last_run, stored.definition
    state: str = stored.state
    if state == "paused" and stored.paused_by != "job":
        state = f"paused by {stored.paused_by}"
    elif stored.failing and state in ("scheduled", "manual"):
        state = "failing"
    elif stored.failing and stored.active:
        state = f"failing ({state})"
    return (
        stored.id,
        state,
        "-" if stored.pause else relative(stored.next_fire, now),
        f"{last.status} {relative(last.finished_at or last.scheduled_at, now)}" if last else "-",
        target(definition) if definition else "-",
        definition.describe() if definition else stored.problem or "",
    )


def run(one: Run, stats: Stats) -> Row:
    now = stats.now
    details = [
        f"{one.count:,} fires" if one.count > 1 else "",
        "triggered" if one.triggered else "",
        waiting_for(one, stats) if one.status == "waiting" else one.reason or "",
        (one.error or "").partition("\n")[0],
    ]
    is_first_start = one.started_at and one.attempt == 1
    return (
        one.id,
        one.status,
        relative(one.scheduled_at, now),
        length(one.started_at - one.scheduled_at) if one.started_at and is_first_start else "-",
        "-" if one.duration is None else length(one.duration),
        str(one.attempt or "-"),
        one.node or "-",
        "; ".join(filter(None, details)),
    )


def group(stored: StoredGroup, now: datetime) -> Row:
    own, pause = stored.group, stored.pause
    limits = [f"{own.concurrency} at once" if own.concurrency else "", own.rate or ""]
    state = "paused" if pause else "active"
    if pause and pause.until:
        state += f" for {length(pause.until - now)}"
    counts = (stored.jobs, stored.failing, stored.running, stored.waiting, stored.held)
    return (own.name, state, *map(str, counts), ", ".join(filter(None, limits)) or "-", target(own))


def host(stored: StoredHost) -> Row:
    own = stored.host
    state = "enabled" if own.enabled else "disabled"
    return (own.name, state, own.address, str(stored.jobs), str(stored.failing), own.description or "")


def node(one: Node, now: datetime) -> Row:
    state = "dead" if not one.live else "draining" if one.draining else "paused" if one.paused else "live"
    return (
        one.name,
        state,
        length(now - one.started_at),
        f"{one.running}/{one.concurrency}",
        f"{one.loop_lag_ms:.0f}ms",
        one.events + (f" (resubscribed {one.resubscribes}x)" if one.resubscribes else ""),
        some(sorted(one.handlers)) or "-",
    )
