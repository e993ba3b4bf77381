"""The scripts that manage jobs, groups, hosts and nodes. Their contracts are atop the files in `lua/`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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


@dataclass(slots=True)
class Batch:
    """As many jobs as one script stores."""

    ids: list[str] = field(default_factory=list)
    arguments: list[Argument] = field(default_factory=list)  # for each job: id, spec, ENTRY record

    @property
    def specs(self) -> list[Argument]:
        return self.arguments[1::3]


def batches(
    store: Store, jobs: Collection[Fields], source: Source, progress: Mapping[str, Progress] = {}
) -> Iterator[Batch]:
    """Each is made when it is asked for, so that its first fires are up to date."""
    batch, size, now_ms = Batch(), 0, store.clock.now_ms()
    source_flags = _SOURCE_FLAGS[source]
    # What cannot be atomic anyway goes in smaller batches, which hold Redis up less.
    most = BATCH_JOBS if len(jobs) <= BATCH_JOBS else BATCH_JOBS // 2
    for fields in jobs:
        job_id, lines = fields["id"], spec_lines(fields)
        spec = b"\n".join(lines)
        size += len(spec)
        if size > records.BATCH_BYTES or len(batch.ids) == most:
            yield batch
            batch, size, now_ms = Batch(), len(spec), store.clock.now_ms()
        schedule, manual = schedule_of(lines[0]), records.JOB_MANUAL * ("manual" in fields)
        if progress and job_id in progress:
            numbers = _resumed(progress[job_id], schedule.max_runs, manual)
        else:
            fire_ms = schedule.first(now_ms, schedule.shift_ms(job_id))
            fire_ms = NEVER if fire_ms is None else fire_ms
            numbers = ENTRY.numbers(fire_ms, -1, 0, 0, schedule.max_runs, source_flags | manual, 0)
        names = f"{fields.get('group', '')}\0{fields.get('host', '')}\0".encode()
        batch.ids.append(job_id)
        batch.arguments += (job_id, spec, numbers + names)
    if batch.ids:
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
        flags | _SOURCE_FLAGS[progress.source],
        bool(pause and pause.hold),
    )


async def put(store: Store, batch: Batch, mode: Mode, manifest: str, version: str) -> str:
    return text(await store.run("put", mode, manifest, version, *batch.arguments))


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
