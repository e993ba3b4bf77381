"""Turns a namespace of format 1, which release 0.1.0 wrote, into the present format.

The first step checks that no node of 0.1.0 is live, and then sets the new format, which shuts that release
out. It also marks the namespace as migrating, which sends every other script's caller here. Each later step
moves a batch of converted records from a hash of format 1 to its new hash. A record is always in exactly one
of the two, so there is no cursor: the work can be cut off anywhere, and any number of processes can share it.

Only the states of jobs and of active runs have changed. Every other record of format 1 is valid as it is.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import orjson

from keyspace_cron.errors import StoreRefused
from keyspace_cron.store.records import DAMAGE, Codec, Int64, Text, UInt8, UInt16, UInt32
from keyspace_cron.store.redis.pool import PrimaryPool
from keyspace_cron.store.schema import FORMAT, JOB, RUN, JobFlag, JobRecord, RunRecord, StatusField
from keyspace_cron.timing.instants import instant_ms

log = logging.getLogger("keyspace_cron")

_TRIGGERED, _SAYS_FAILING, _SAYS_RECOVERED = 2, 128, 256  # These flags of a run have become its cause.


class OldNodesLive(StoreRefused):
    """The namespace cannot be migrated yet."""

    code = "old_nodes_live"


@dataclass(slots=True)
class _OldJob:
    incarnation: Int64
    revision: UInt32
    fire_ms: Int64
    last_fire_ms: Int64
    run_count: UInt32
    size: UInt32
    flags: UInt16
    group: Text
    host: Text
    runs: Text


@dataclass(slots=True)
class _OldRun:
    incarnation: Int64
    fire_ms: Int64
    ready_ms: Int64
    started_ms: Int64
    duration_ms: UInt32
    trigger_nonce: UInt32
    size: UInt32
    attempt: UInt32
    history_limit: UInt16
    failures: UInt16
    recoveries: UInt8
    status: StatusField
    flags: UInt16
    job_id: Text
    group: Text
    host: Text
    target: Text
    notify: Text
    place: Text
    node: Text
    error: Text


_OLD_JOB, _OLD_RUN = Codec(_OldJob), Codec(_OldRun)


class Migration:
    """One store's part in migrating its namespace."""

    def __init__(
        self, run_script: Callable[..., Awaitable[Any]], pool: PrimaryPool, now_ms: Callable[[], int]
    ) -> None:
        self._run_script = run_script
        self._pool = pool
        self._now_ms = now_ms
        # An old node's silence proves nothing during an outage, so it counts only while Redis answers us.
        self._generation = -1
        self._connected_s = 0.0

    async def run(self) -> None:
        """Return once the namespace is in the present format. Raises OldNodesLive if it cannot be yet."""
        outcome, *details = await self._step()
        while outcome == b"silent_nodes":
            await asyncio.sleep(0.1)
            outcome, *details = await self._step()
        if outcome == b"old_nodes":
            names = b", ".join(sorted(details[0])[:5]).decode(errors="replace")
            raise OldNodesLive(
                f"nodes of keyspace-cron 0.1.0 are still live here ({names}), so nothing was changed",
                "stop them all, and this release will then upgrade the stored data",
            )
        while outcome == b"convert":
            old_hash, page = details
            convert = partial(_convert_job, self._now_ms()) if old_hash == b"state" else _convert_run
            arguments: list[bytes] = []
            for id, record, companion in page:
                try:
                    arguments += (id, *convert(record, companion))
                except DAMAGE:
                    arguments += (
                        id,
                        record,
                        b"",
                    )  # It stays as it is, and is set aside when it is next read.
            outcome, *details = await self._step(old_hash, *arguments)
        log.info("the namespace's data has been upgraded to format %d", FORMAT)

    async def _step(self, *arguments: bytes) -> Any:
        if self._generation != self._pool.generation:
            self._generation, self._connected_s = self._pool.generation, time.monotonic()
        watched_ms = int((time.monotonic() - self._connected_s) * 1000)
        return await self._run_script("namespace/migrate", watched_ms, *arguments)


def _convert_job(now_ms: int, record: bytes, spec: bytes) -> tuple[bytes, bytes]:
    """Returns the new record. The spec stays as it is. Format 1 did not note when a job was created."""
    job = JobRecord(**asdict(_OLD_JOB.decode(record)), anchor_ms=now_ms, needs="", earlier="", skipped="")
    job.flags |= JobFlag.HAS_QUEUED_RUN if job.runs.count(" ") > 1 else 0
    with suppress(*DAMAGE):
        schedule = orjson.loads(spec.partition(b"\n")[0])
        job.flags |= JobFlag.JITTERED if "jitter" in schedule else 0
        if "at" in schedule:
            job.anchor_ms, job.flags = instant_ms(schedule["at"]), job.flags | JobFlag.ONE_OFF | JobFlag.NAMED
    return JOB.encode(job), b""


def _convert_run(record: bytes, call: bytes) -> tuple[bytes, bytes]:
    """Returns the new record, and for a notice its new call, which says what it is a notice of."""
    old = _OLD_RUN.decode(record)
    run = RunRecord(
        **asdict(old),
        cause="trigger" if old.flags & _TRIGGERED else "schedule",
        blames=0,
        keep_ms=-1,
        needs="",
    )
    run.flags &= ~(_TRIGGERED | _SAYS_FAILING | _SAYS_RECOVERED)
    new_call = b""
    if old.flags & (_SAYS_FAILING | _SAYS_RECOVERED):
        run.cause = "notice"
        settings, _, about = call.partition(b"\n")
        with suppress(*DAMAGE):
            change = {"change": "failing" if old.flags & _SAYS_FAILING else "recovered"}
            new_call = settings + b"\n" + orjson.dumps(orjson.loads(about) | change)
    return RUN.encode(run), new_call
