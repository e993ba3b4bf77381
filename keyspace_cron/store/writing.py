"""The scripts that manage jobs, groups, hosts and nodes. Their contracts are atop the files in `lua/`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple

from keyspace_cron.model.definition import schedule_of, spec_lines
from keyspace_cron.model.settings import Fields
from keyspace_cron.model.views import Pause, Progress, Source
from keyspace_cron.store import records
from keyspace_cron.store.plans import Plan
from keyspace_cron.store.records import ENTRY, NEVER, JobState
from keyspace_cron.store.store import Store, text
from keyspace_cron.timing.instants import to_ms

Kind = Literal["group", "host"]
Mode = Literal["write", "create", "restore", "check"]
BATCH_JOBS = 500
_SOURCE_FLAGS = {"client": 0, "file": records.JOB_KEPT, "declared": records.JOB_KEPT | records.JOB_DECLARED}


@dataclass(slots=True)
class Batch:
    """As many jobs as one script stores."""

    ids: list[str] = field(default_factory=list)
    arguments: list[Any] = field(default_factory=list)  # for each job: id, spec, ENTRY record

    @property
    def specs(self) -> list[bytes]:
        return self.arguments[1::3]

    def go_on(self, position: int, old_spec: bytes, state: JobState | None, now_ms: int) -> None:
        """Let an edit of a job's bounds or jitter neither repeat a fire, nor lose one, nor move its grid."""
        job_id, spec, entry = self.arguments[3 * position : 3 * position + 3]
        fire_ms, last_fire_ms, paused_until, _, *rest = ENTRY.unpack_numbers(entry)
        schedule = schedule_of(spec.partition(b"\n")[0])
        shift_ms = old_shift_ms = schedule.shift_ms(job_id)
        with suppress(ValueError):  # an old spec that cannot be read is being repaired
            old_shift_ms = schedule_of(old_spec.partition(b"\n")[0]).shift_ms(job_id)
            if state:
                pending_ms = None if state.fire_ms == NEVER else state.fire_ms - old_shift_ms
                done_ms = None if state.last_fire_ms < 0 else state.last_fire_ms - old_shift_ms
                fire_ms = schedule.resume(now_ms, shift_ms, pending_ms, done_ms) or NEVER
        numbers = ENTRY.numbers(fire_ms, last_fire_ms, paused_until, shift_ms - old_shift_ms, *rest)
        self.arguments[3 * position + 2] = numbers + entry[ENTRY.size :]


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
            numbers = ENTRY.numbers(fire_ms, -1, 0, NEVER, 0, schedule.max_runs, source_flags | manual, 0)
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
        NEVER,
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
