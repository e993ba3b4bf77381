"""A run's way through Redis, from its fire's claim to its history row. The scripts are in `lua/runs/`."""

import hmac
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, cast

import orjson

from keyspace_cron.errors import NotFound
from keyspace_cron.model.notices import delivery, stored_notice
from keyspace_cron.model.run import Cause, Run, Status, Wait
from keyspace_cron.model.settings import RunSettings
from keyspace_cron.model.views import Undelivered
from keyspace_cron.store import planner, specs
from keyspace_cron.store.namespace import Store, pairs, text
from keyspace_cron.store.nodes import Session
from keyspace_cron.store.planner import Plannable
from keyspace_cron.store.records import DAMAGE
from keyspace_cron.store.schema import (
    JOB,
    NEVER,
    PLAN,
    RESULT,
    ROW,
    RUN,
    UNDELIVERED,
    ResultRecord,
    RowRecord,
    RunFlag,
    RunRecord,
    run_id,
)
from keyspace_cron.store.specs import UnknownFeature
from keyspace_cron.timing.instants import from_ms

Result = ResultRecord
HIDDEN_MS = 200  # for how long a claim hides due jobs from other nodes


class Claim(NamedTuple):
    take_ms: int  # when a waiting run may next start, if the claim was a sweep
    burst_ms: int  # when a burst is about to be due, if the claim was a sweep
    next_ms: int  # the earliest fire that was not claimed
    next_job: bytes
    definitions_version: int = 0
    jobs: Sequence[Plannable] = ()


@dataclass(slots=True)
class AssignedRun:
    """A run that Redis has started on this node."""

    id: str
    job_id: str
    fire_ms: int
    cause: Cause
    timed: bool  # whether it counts in the lateness figures
    queue: str
    settings: RunSettings
    arguments: bytes  # JSON, for `settings.arguments`
    attempt: int = 1
    failures: int = 0
    round: int = 0
    callback_token: str = field(default="", repr=False)  # if its work reports back


class Planned(NamedTuple):
    """The plans for a claim, with all that can be made of them before the commit."""

    definitions_version: int = 0
    plans: Sequence[planner.Plan] = ()
    runs: Sequence[AssignedRun] = ()  # what each plan's run will be if it starts here
    packed: Sequence[bytes] = ()  # two for each plan
    sort: Literal["last", "more", "burst"] = "last"  # `lua/runs/commit.lua` explains these

    def part(self, start: int, stop: int) -> "Planned":
        plans, runs, packed = self.plans[start:stop], self.runs[start:stop], self.packed[2 * start : 2 * stop]
        return self._replace(plans=plans, runs=runs, packed=packed)


def plan(claim: Claim, now_ms: int, features: Container[str]) -> Planned:
    plans = [planner.plan_due(job, now_ms, features) for job in claim.jobs]
    packed = [part for plan in plans for part in (PLAN.encode(plan), plan.text)]
    runs = [
        AssignedRun(
            plan.run_id,
            plan.job_id,
            plan.fire_ms,
            "schedule",
            not plan.run_flags & RunFlag.UNTIMED,
            plan.target,
            plan.settings,
            plan.arguments,
        )
        for plan in plans
    ]
    return Planned(
        claim.definitions_version, plans, runs, packed, "more" if claim.next_ms <= now_ms else "last"
    )


class Offer(NamedTuple):
    """How many runs a node has room for."""

    total: int
    limits: Mapping[str, int]  # for the queues of its handlers
    scheme_limits: Mapping[str, int]  # for each other queue whose name has that scheme
    used: Mapping[str, int] = {}  # how many it has under way from each queue
    oldest_first: bool = False  # whether to serve the longest wait, and not the target that has had the least


class Taken(NamedTuple):
    runs: list[AssignedRun]
    again_ms: int  # when to take again
    starved: set[str]  # the queues whose runs wait only for room on this node; "" stands for all


async def claim(session: Session, limit: int, *, sweep: bool, ahead_ms: int = 0, busy: bool = False) -> Claim:
    """A node is `busy` while it commits a burst that it has claimed ahead."""
    manner = "sweep" if sweep else "", ahead_ms, HIDDEN_MS, "busy" if busy else ""
    return _read_claim(await session.run("runs/claim", limit, *manner))


async def claim_burst(session: Session, limit: int, fire_ms: int, hidden_ms: int) -> Claim:
    return _read_claim(await session.run("runs/claim", limit, "burst", fire_ms, hidden_ms, "busy"))


def _read_claim(reply: list[Any]) -> Claim:
    if len(reply) == 4:
        return Claim(*reply)
    take_ms, burst_ms, next_ms, next_job, version, ids, records, stored_specs, definitions = reply
    defined = {text(name): definition for name, definition in pairs(definitions)}
    jobs, group, host = [], b"", b""
    for job_id, record, spec in zip(ids, map(JOB.decode, records), stored_specs, strict=True):
        if defined:
            group, host = defined.get(f"group:{record.group}", b""), defined.get(f"host:{record.host}", b"")
        jobs.append(Plannable(job_id.decode("utf-8", "replace"), record, spec or b"", group, host))
    return Claim(take_ms, burst_ms, next_ms, next_job, version, jobs)


async def commit(
    session: Session, planned: Planned, has_room: Sequence[bool], woken_by: str
) -> list[AssignedRun] | None:
    """Returns the runs that have started on this node, or None if a resync has voided the request."""
    digits = "".join(["1" if room else "0" for room in has_room])
    about = planned.definitions_version, woken_by, planned.sort
    outcomes = await session.run("runs/commit", session.fence, *about, digits, *planned.packed)
    if outcomes == b"fenced":
        return None
    started = [run for run, outcome in zip(planned.runs, outcomes, strict=True) if outcome == b"started"]
    for run in started:
        if run.settings.reports_back:
            run.callback_token = callback_token(session.callback_key, run.id, 0)
    return started


def callback_token(key: bytes, run_id: str, round: int) -> str:
    """It is signed and not stored, so it stays the same even if a failover loses the run."""
    return f"{run_id}.{round}.{hmac.digest(key, f'{run_id}.{round}'.encode(), 'sha256').hex()[:32]}"


async def take(session: Session, offer: Offer, asked_ms: int = NEVER) -> Taken:
    """`asked_ms` is the `again_ms` of the node's last take."""
    rooms = map(orjson.dumps, (offer.limits, offer.scheme_limits, offer.used))
    manner = (round(min(session.store.clock.round_trip_ms, 250)), "oldest" if offer.oldest_first else "")
    again_ms, starved, started = await session.run(
        "runs/take", session.fence, offer.total, *rooms, *manner, asked_ms
    )
    return Taken(await _accept(session, *started), again_ms, set(map(text, starved)))


async def resync(session: Session, known: Mapping[str, int]) -> list[AssignedRun]:
    """Void the requests still on their way, and return a batch of this node's runs that are not `known`."""
    while True:
        session.fence += 1
        records, *rest = await session.run("runs/resync", session.fence, orjson.dumps(known))
        if (accepted := await _accept(session, records, *rest)) or not records:
            return accepted


async def finish(session: Session, results: Sequence[Result]) -> None:
    has_details = any(
        one.status != "succeeded" or one.attempt > 1 or one.output or one.value for one in results
    )
    await session.run("runs/finish", "details" if has_details else "", *map(RESULT.encode, results))


async def load_scripts(session: Session) -> None:
    """Make empty calls, so that the first run does not wait for Redis to compile anything."""
    await commit(session, Planned(), [], "sweep")
    await finish(session, [])


async def _accept(
    session: Session, records: list[bytes], calls: list[bytes | None], hosts: list[bytes]
) -> list[AssignedRun]:
    """Read the runs that a script has started here. Those of a later release are given back at once."""
    declined: list[Result] = []
    accepted = read_assigned(session.store, session.callback_key, records, calls, hosts, declined)
    if declined:
        await finish(session, declined)
    return accepted


def read_assigned(
    store: Store,
    callback_key: bytes,
    records: list[bytes],
    calls: list[bytes | None],
    hosts: list[bytes],
    declined: list[Result] | None = None,
) -> list[AssignedRun]:
    """Read what `runs.with_calls` returns. A later release's run is `declined`, or else unreadable."""
    found, definitions = [], {text(name): host for name, host in pairs(hosts)}
    for (id, packed), call in zip(pairs(records), calls, strict=True):
        record = RUN.decode(packed)
        try:
            run = _assigned(store, text(id), record, call or b"", definitions.get(record.host))
        except UnknownFeature as error:
            if declined is not None:
                declined.append(Result(text(id), record.attempt, "declined", error=error.feature))
                continue
            run = _assigned(store, text(id), record, b"", None)
        if run.settings.reports_back or declined is None:
            run.callback_token = callback_token(callback_key, run.id, run.round)
        found.append(run)
    return found


def _assigned(store: Store, id: str, record: RunRecord, call: bytes, host: bytes | None) -> AssignedRun:
    line, _, arguments = call.partition(b"\n")
    try:
        settings = specs.settings_of(line, host)
        if record.cause == "notice":
            about, changed_at = orjson.loads(arguments), from_ms(record.fire_ms)
            notice = stored_notice(about, record.job_id, changed_at, store.namespace)
            settings, arguments = delivery(notice, settings), b""  # From here on, it is like any webhook.
        elif arguments:
            specs.check_arguments(arguments)
    except UnknownFeature:
        raise
    except Exception:  # Whatever is in the call, it must not stop the other runs.
        settings, arguments = planner.UNREADABLE, b""
    cause, timed = record.cause or "schedule", not record.flags & RunFlag.UNTIMED
    return AssignedRun(
        id,
        record.job_id,
        record.fire_ms,
        cause,
        timed,
        record.target,
        settings,
        arguments,
        record.attempt,
        record.failures,
        record.round,
    )


def undelivered_of(packed: bytes) -> Undelivered:
    record = UNDELIVERED.decode(packed)
    return Undelivered(from_ms(record.at_ms), record.error)


BACKFILL_ONLY = "backfill"  # It can stand in for the one run to cancel.


async def cancel(store: Store, job_id: str, only_run: str) -> int:
    outcome, count = await store.change("runs/cancel", job_id, only_run)
    if outcome == b"absent":
        raise NotFound.named("job", job_id)
    return int(count)


async def active(store: Store, limit: int, node: str) -> list[Run]:
    return active_of((await store.run("runs/read", limit, node))[0])


async def ended_among(store: Store, ids: Sequence[str]) -> list[str]:
    records = await store.read("HMGET", "run_states", *ids[:1000]) if ids else []
    return [id for id, record in zip(ids, records, strict=False) if record is None]


async def retrying(store: Store, limit: int) -> list[Run]:
    return active_of((await store.run("runs/read", limit, "", "retrying"))[0])


async def recent_failures(store: Store, limit: int) -> list[Run]:
    failures = []
    for job_id, job, row in (await store.run("runs/read", limit, ""))[1]:
        with suppress(*DAMAGE):
            failures += history_of(text(job_id), JOB.decode(job).incarnation, [row])
    return failures


def history_of(
    job_id: str,
    incarnation: int,
    rows: list[bytes],
    last_failure: bytes | None = None,
    with_failure: bool = False,
) -> list[Run]:
    """A row that is damaged, or has a status of a later release, is passed over but stays in Redis.

    The row of the last failure gets its whole error. If it is gone, it is added at the end `with_failure`.
    """
    found = []
    for row in rows:
        with suppress(*DAMAGE, OverflowError):
            found.append(_ended_run(job_id, incarnation, ROW.decode(row)))
    for failure in history_of(job_id, incarnation, [last_failure]) if last_failure else ():
        if same := next((run for run in found if (run.id, run.status) == (failure.id, failure.status)), None):
            same.error = failure.error
        elif with_failure:
            found.append(failure)
    return found


def active_of(records: list[bytes]) -> list[Run]:
    return [_active_run(text(id), RUN.decode(packed)) for id, packed in pairs(records)]


def _ended_run(job_id: str, incarnation: int, row: RowRecord) -> Run:
    if row.status is None:
        raise ValueError("the row's status is unknown")
    run = Run(run_id(incarnation, row.fire_ms, row.trigger_nonce), job_id, row.status, from_ms(row.fire_ms))
    if row.status in ("skipped", "missed"):
        run.not_run, run.count, run.last_scheduled_at = row.not_run, row.amount, from_ms(row.started_ms)
        return run
    run.attempt, run.node, run.error = row.amount, row.node or None, row.error or None
    run.cause = "backfill" if row.is_backfill else "trigger" if row.trigger_nonce else "schedule"
    if row.started_ms:
        run.started_at, run.finished_at = from_ms(row.started_ms), from_ms(row.started_ms + row.duration_ms)
    return run


def _active_run(id: str, record: RunRecord) -> Run:
    flags = record.flags
    status: Status = "awaiting" if flags & RunFlag.AWAITING else "waiting"
    if flags & RunFlag.RUNNING:
        status = "overdue" if flags & RunFlag.OVERDUE else "running"
    return Run(
        id=id,
        job_id=record.job_id,
        status=status,
        scheduled_at=from_ms(record.fire_ms),
        started_at=from_ms(record.started_ms) if record.started_ms else None,
        attempt=record.attempt,
        node=record.node or None,
        error=record.error or None,
        retry_at=from_ms(record.ready_ms) if record.flags & RunFlag.RETRYING else None,
        cause=record.cause or "schedule",
        waiting_for=_wait(record) if status == "waiting" else None,
        report_by=from_ms(record.ready_ms) if status == "awaiting" else None,
        cancelling=bool(record.flags & RunFlag.CANCELLING),
    )


def _wait(record: RunRecord) -> Wait:
    """What a run waits for, going by its place. `lua/lib/runs.lua` lists the places."""
    if record.place.startswith("parked:"):
        _, kind, name = record.place.split(":", 2)
        return Wait(cast("Any", "group_limits" if kind == "limit" else f"{kind}_pause"), name)
    if not record.place:
        return Wait("earlier_run")
    if record.flags & RunFlag.RETRYING:
        return Wait("retry", record.target)
    return Wait("later_release", record.needs) if record.needs else Wait("node", record.target)
