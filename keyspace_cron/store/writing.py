"""The scripts that manage jobs, groups, hosts and nodes. Their contracts are atop the files in `lua/`."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from keyspace_cron.model.bundle import Progress
from keyspace_cron.model.definition import Fields, schedule_of, spec_lines
from keyspace_cron.model.pause import Pause
from keyspace_cron.model.views import Source
from keyspace_cron.store import records
from keyspace_cron.store.link import Argument
from keyspace_cron.store.plans import Plan
from keyspace_cron.store.records import ENTRY, NEVER
from keyspace_cron.store.store import Store, text
from keyspace_cron.timing.instants import to_ms

Kind = Literal["group", "host"]
Mode = Literal["write", "create", "check"]
BATCH_JOBS = 500
_SOURCE_FLAGS = {"client": 0, "file": records.JOB_KEPT, "declared": records.JOB_KEPT | records.JOB_DECLARED}


class Entry(NamedTuple):
    """A job that is ready to store."""

    id: str
    schedule: bytes
    spec: bytes
    flags: int
    names: bytes
    progress: Progress | None

    @classmethod
    def of(cls, fields: Fields, source: Source, progress: Progress | None = None) -> "Entry":
        lines = spec_lines(fields)
        flags = _SOURCE_FLAGS[progress.source if progress else source] | ("manual" in fields)
        names = f"{fields.get('group', '')}\0{fields.get('host', '')}\0".encode()
        return cls(fields["id"], lines[0], b"\n".join(lines), flags, names, progress)


def batches(entries: Iterable[Entry]) -> Iterator[list[Entry]]:
    batch: list[Entry] = []
    size = 0
    for entry in entries:
        if len(batch) == BATCH_JOBS or size + len(entry.spec) > records.BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += len(entry.spec)
    if batch:
        yield batch


def _instant_ms(instant: datetime | None, otherwise: int) -> int:
    return otherwise if instant is None else to_ms(instant)


def _resumed(progress: Progress, max_runs: int, flags: int) -> bytes:
    """An exported job goes on where it was. A one-off whose run had not ended fires again."""
    pause = progress.pause
    return ENTRY.numbers(
        _instant_ms(progress.unfinished or progress.next_fire, NEVER),
        -1 if progress.unfinished else _instant_ms(progress.last_fire, -1),
        pause_until_ms(pause),
        max(progress.runs - bool(progress.unfinished), 0),
        max_runs,
        flags,
        bool(pause and pause.hold),
    )


async def put(
    store: Store, batch: Sequence[Entry], mode: Mode = "write", manifest: str = "", version: str = ""
) -> str:
    now_ms = await store.now_ms()
    arguments: list[Argument] = []
    for job_id, line, spec, flags, names, progress in batch:
        schedule = schedule_of(line)
        if progress:
            numbers = _resumed(progress, schedule.max_runs, flags)
        else:
            fire_ms = schedule.first(now_ms, schedule.shift_ms(job_id))
            numbers = ENTRY.numbers(
                NEVER if fire_ms is None else fire_ms, -1, 0, 0, schedule.max_runs, flags, 0
            )
        arguments += (job_id, spec, numbers + names)
    return text(await store.run("put", mode, manifest, version, *arguments))


async def delete(store: Store, ids: Sequence[str], *, version: str = "", within: str = "") -> str:
    return text(await store.run("delete", version, within, *ids))


def pause_until_ms(pause: Pause | None) -> int:
    return _instant_ms(pause.until, NEVER) if pause else 0


async def set_pause(store: Store, kind: Kind | Literal["job"], name: str, pause: Pause | None) -> bool:
    return bool(await store.run("pause", kind, name, pause_until_ms(pause), int(bool(pause and pause.hold))))


async def pause_node(store: Store, name: str, paused: bool) -> bool:
    return bool(await store.run("pause_node", name, int(paused)))


async def trigger(store: Store, plan: Plan) -> str:
    return text(await store.run("trigger", plan.pack(), plan.call()))


async def skip(store: Store, plan: Plan) -> bool:
    return bool(await store.run("skip", plan.pack()) == b"skipped")


async def cancel(store: Store, name: str, run_id: str) -> int:
    return int(await store.run("cancel", name, run_id))


class Configuration(NamedTuple):
    """A group or a host that is ready to store."""

    kind: Kind
    name: str
    definition: bytes
    concurrency: int = 0
    interval_ms: float = 0
    switch: Literal["on", "off", ""] = ""


async def configure(
    store: Store, configuration: Configuration, mode: Mode = "write", manifest: str = "", version: str = ""
) -> str:
    return text(await store.run("configure", *configuration, mode, manifest, version))


async def unconfigure(store: Store, kind: Kind, name: str, version: str) -> str:
    return text(await store.run("unconfigure", kind, name, version))
