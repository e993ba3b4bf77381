"""Turns stored history rows and active runs into the `Run` that users read."""

import struct
from contextlib import suppress
from typing import Any, cast, get_args

from keyspace_cron.model.run import NotRun, Run, Status, Wait
from keyspace_cron.store import records
from keyspace_cron.store.records import ROW, RUN, Row, RunState, run_id
from keyspace_cron.store.store import pairs, text
from keyspace_cron.timing.instants import from_ms

NOT_RUN: dict[int, NotRun] = dict(enumerate(get_args(NotRun), 1))


def status_name(code: int) -> Status:
    return cast("Status", records.STATUS_NAMES[code - 1])


def history(job_id: str, incarnation: int, rows: list[bytes]) -> list[Run]:
    """A damaged row is passed over; it stays in Redis until newer ones push it out."""
    runs = []
    for row in rows:
        with suppress(struct.error, TypeError, IndexError, ValueError, OverflowError):
            runs.append(_ended(job_id, incarnation, Row(*ROW.unpack(row))))
    return runs


def _ended(job_id: str, incarnation: int, row: Row) -> Run:
    run = Run(
        run_id(incarnation, row.fire_ms, row.serial), job_id, status_name(row.status), from_ms(row.fire_ms)
    )
    if row.reason:
        run.not_run, run.count, run.last_scheduled_at = (
            NOT_RUN.get(row.reason),
            row.amount,
            from_ms(row.started_ms),
        )
        return run
    run.attempt, run.node, run.error = row.amount, row.node or None, row.error or None
    run.cause = "trigger" if row.serial else "schedule"
    if row.started_ms:
        run.started_at, run.finished_at = from_ms(row.started_ms), from_ms(row.started_ms + row.duration_ms)
    return run


def active(flat: list[bytes]) -> list[Run]:
    return [_active(text(name), RunState(*RUN.unpack(record))) for name, record in pairs(flat)]


def _active(name: str, state: RunState) -> Run:
    running = state.flags & records.RUN_RUNNING
    retrying = state.flags & records.RUN_RETRYING
    return Run(
        id=name,
        job_id=state.job_id,
        status="waiting" if not running else "overdue" if state.flags & records.RUN_OVERDUE else "running",
        scheduled_at=from_ms(state.fire_ms),
        started_at=from_ms(state.started_ms) if state.started_ms else None,
        attempt=state.attempt,
        node=state.node or None,
        error=state.error or None,
        waiting_for=None if running else _wait(state),
        cancelling=bool(state.flags & records.RUN_CANCELLING),
        retry_at=from_ms(state.ready_ms) if retrying else None,
        cause="notice" if state.flags & records.RUN_NOTICE else "trigger" if state.serial else "schedule",
    )


def _wait(state: RunState) -> Wait:
    if state.place.startswith("parked:"):
        _, kind, name = state.place.split(":", 2)
        return Wait(cast("Any", "group_limits" if kind == "limit" else f"{kind}_pause"), name)
    if not state.place:
        return Wait("earlier_run")
    return Wait("retry" if state.flags & records.RUN_RETRYING else "node", state.target)
