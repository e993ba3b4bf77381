"""Help for testing handlers and jobs."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from keyspace_cron.errors import Conflict, as_invalid_input
from keyspace_cron.model.host import Host
from keyspace_cron.model.run import ACTIVE, Cause, Run
from keyspace_cron.node.scheduler import Scheduler
from keyspace_cron.node.simulation import SimulatedNode
from keyspace_cron.store.redis.private import PrivateRedis
from keyspace_cron.targets.base import CALLBACK_TOKEN, CURRENT, RunContext
from keyspace_cron.timing.instants import parse_instant, to_ms

_ENDLESS_LEASE = "36500d"
_PATIENCE_WITH_RETRIES = timedelta(seconds=3)


@contextmanager
def fake_run(
    job_id: str = "test-job",
    *,
    id: str = "test-run",
    scheduled_at: datetime | str | None = None,
    attempt: int = 1,
    host: Host | str | None = None,
    group: str | None = None,
    state: Any = None,
    cause: Cause = "schedule",
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    client: object = None,
    callback_token: str | None = None,
) -> Iterator[RunContext]:
    """Make `current_run()` work in the block, so that a handler can be called directly. Needs no Redis."""
    scheduled_ms = to_ms(parse_instant(scheduled_at or datetime.now(UTC), "UTC"))
    host = Host(name=host) if isinstance(host, str) else host
    run = RunContext(id, job_id, scheduled_ms, attempt, group=group, host=host, state=state, cause=cause)
    run.read_arguments = lambda: (list(args), dict(kwargs or {}))
    if client is not None:
        run.clients = SimpleNamespace(current=lambda: client)
    if callback_token:
        run.headers[CALLBACK_TOKEN] = callback_token
    token = CURRENT.set(run)
    try:
        yield run
    finally:
        CURRENT.reset(token)


@contextmanager
def temporary_redis() -> Iterator[str]:
    """The URL of an empty Redis that lasts for the block. Needs `redis-server` or `valkey-server` on PATH."""
    with tempfile.TemporaryDirectory(prefix="kcron-") as folder, PrivateRedis(Path(folder)) as server:
        yield server.url


@asynccontextmanager
async def simulated_node(
    sources: Iterable[object] = (), *, now: datetime | str | None = None, **options: Any
) -> AsyncIterator[SimulatedNode]:
    """A node on a temporary Redis, whose time stands still at `now` until `advance` moves it.

    The options are those of `Scheduler`. A time with no offset is in UTC.
    """
    with as_invalid_input("now"):
        start = parse_instant(datetime.now(UTC) if now is None else now, "UTC")
    with temporary_redis() as url:
        options = {"namespace": "test", "drain": 0, **options}
        options |= {"lease": _ENDLESS_LEASE, "connect_in_background": False}
        node = SimulatedNode(url, sources=sources, **options)
        try:
            await node.start_at(start)
            yield node
        finally:
            await node.stop()
            await node.client.close()


async def run_now(node: Scheduler, job_id: str, *, timeout: float = 30) -> Run:
    """Trigger a job, and return its run once that has ended, or awaits a report that the test can then send.

    Retries that come within three seconds are waited for. Otherwise the failed attempt is returned
    and its retry is cancelled, so that a failing handler fails its test quickly.
    """
    client, seen = node.client, dict[str, Run]()
    unwatch = node.watch(lambda runs: seen.update((run.id, run) for run in runs))
    try:
        run = await client.trigger(job_id)
        if run.status == "skipped":
            raise Conflict(f"job {job_id!r} was not run: {run.reason}")
        async with asyncio.timeout(timeout):
            while True:
                stored = next((other for other in await client.runs(job_id) if other.id == run.id), None)
                if stored and (stored.status not in ACTIVE or stored.status == "awaiting"):
                    return stored
                if not stored and run.id in seen:  # the job keeps no history
                    return seen[run.id]
                run = stored or run
                ended, retry_at = seen.get(run.id), run.retry_at
                if ended and retry_at and retry_at - await client.now() > _PATIENCE_WITH_RETRIES:
                    await client.cancel_run(job_id, run_id=run.id)
                    # A failure that was reported before the handler returned is known only to Redis.
                    return replace(run, status="failed") if ended.status == "awaiting" else ended
                if isinstance(node, SimulatedNode):
                    await node.advance_to(max(run.retry_at or node.now, node.now))
                await asyncio.sleep(0.005)
    except TimeoutError:
        raise TimeoutError(
            f"after {timeout} s, the run of {job_id!r} is {run.status} {run.reason or ''}"
        ) from None
    finally:
        unwatch()
