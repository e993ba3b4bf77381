"""The scripts that read jobs, groups, hosts and runs."""

import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from hashlib import sha1
from typing import Any, Literal, NamedTuple, cast

from keyspace_cron.model.definition import spec_fields
from keyspace_cron.model.job import Job
from keyspace_cron.model.run import Run
from keyspace_cron.model.views import JobState as StateName
from keyspace_cron.model.views import Page, Pause, StoredJob
from keyspace_cron.store import records, rows
from keyspace_cron.store.records import GATE, JOB, NEVER, Gate, JobState
from keyspace_cron.store.store import Store, text
from keyspace_cron.store.writing import BATCH_JOBS, Kind
from keyspace_cron.timing.instants import from_ms

ALL_ROWS = -1
_NO_GATE = Gate(0, 0, 0, 0, 0, 0, 0, 0)


def version_of(stored: bytes) -> str:
    return sha1(stored, usedforsecurity=False).hexdigest()


def pause_of(until_ms: int, flags: int) -> Pause:
    return Pause(from_ms(until_ms) if until_ms < NEVER else None, bool(flags & records.GATE_HOLD))


class Found(NamedTuple):
    """A job as read."""

    stored: StoredJob
    spec: bytes
    state: JobState | None


def _found(reply: list[Any], pauses: dict[str, Pause]) -> Found:
    name, state_name, spec, record, problem, history, active = reply
    stored = StoredJob(
        text(name), None, cast("StateName", text(state_name)), problem=problem and text(problem)
    )
    spec = spec or b""
    stored.version = version_of(spec)
    try:
        stored.definition = Job.parse(spec_fields(stored.id, spec))
    except (ValueError, TypeError):
        stored.state = "broken"
    if stored.state == "broken" and not stored.problem:
        stored.problem = "its record cannot be read; store the job again to repair it"
    if record is None:
        return Found(stored, spec, None)

    state = JobState(*JOB.unpack(record))
    fire = None if state.fire_ms == NEVER else from_ms(state.fire_ms)
    stored.next_fire, stored.dormant_fire = (
        (None, fire) if state.flags & records.JOB_RETIRED else (fire, None)
    )
    if state.last_fire_ms >= 0:
        stored.last_fire = from_ms(state.last_fire_ms)
    if state.flags & records.JOB_KEPT:
        stored.source = "declared" if state.flags & records.JOB_DECLARED else "file"
    stored.failing, stored.run_count = bool(state.flags & records.JOB_FAILING), state.fired
    if history:
        stored.history = rows.history(stored.id, state.incarnation, history)
    if active:
        stored.active = rows.active(active)
    gates: dict[Literal["job", "group", "host"], str] = {
        "host": state.host,
        "group": state.group,
        "job": stored.id,
    }
    for kind, gate in gates.items() if pauses else ():
        if pause := pauses.get(f"{kind}:{gate}"):
            stored.pause, stored.paused_by = pause, kind
    return Found(stored, spec, state)


async def _read_jobs(store: Store, history: int, *selection: str | int) -> Page[Found]:
    after, switches, found = await store.run("read_jobs", history, *selection)
    pauses = {text(name): pause_of(until_ms, flags) for name, until_ms, flags in switches}
    return Page([_found(reply, pauses) for reply in found], after and text(after))


async def jobs_named(store: Store, ids: Sequence[str], history: int) -> list[Found]:
    """Those that exist, in the order asked."""
    found: list[Found] = []
    done = 0
    while batch := ids[done : done + BATCH_JOBS]:
        page = await _read_jobs(store, history, "ids", *batch)
        found += page.items
        done += len(batch) if page.next is None else batch.index(page.next) + 1
    return found


async def jobs_page(
    store: Store, listing: str, after: str, limit: int, state: str, search: str, history: int
) -> Page[Found]:
    return await _read_jobs(store, history, "page", listing, after, limit, state, search)


async def names_page(store: Store, listing: str, after: str, limit: int) -> list[str]:
    return list(map(text, await store.run("read_ids", listing, after, limit)))


async def names(store: Store, listing: str, batch: int = 5000) -> AsyncIterator[list[str]]:
    after = ""
    while page := await names_page(store, listing, after, batch):
        yield page
        after = page[-1]


class Definition(NamedTuple):
    """A group or host as read."""

    text: bytes
    gate: Gate
    jobs: int
    failing: int
    parked: int
    held: int


async def definitions(store: Store, kind: Kind, wanted: Sequence[str]) -> dict[str, Definition]:
    """Those that exist, by name."""
    found = {}
    done = 0
    while batch := wanted[done : done + BATCH_JOBS]:
        replies = await store.run("read_definitions", kind, *batch)
        for name, (stored, gate, *counts) in zip(batch, replies, strict=False):
            if stored is not None:
                readable = gate and len(gate) == GATE.size
                found[name] = Definition(stored, Gate(*GATE.unpack(gate)) if readable else _NO_GATE, *counts)
        done += len(replies)
    return found


async def runs(store: Store, limit: int, node: str = "") -> tuple[list[Run], list[Run]]:
    """Active runs, and recent failures."""
    active, failed = await store.run("read_runs", limit, node)
    failures = []
    for name, state, row in failed:
        with suppress(struct.error, TypeError):
            failures += rows.history(text(name), JOB.unpack_numbers(state)[0], [row])
    return rows.active(active), failures
