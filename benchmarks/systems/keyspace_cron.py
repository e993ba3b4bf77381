"""keyspace-cron, with every setting at its default."""

from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any

from benchmarks.systems.serve import REDIS_URL, Adapter, Spec, record, serve
from keyspace_cron import Client, Job, Scheduler, handler

NAMESPACE = "bench"


@handler
async def tick(n: int) -> None:
    record(n)


@handler
def tick_def(n: int) -> None:
    record(n)


HANDLERS = {"async": {"handler": "tick"}, "def": {"handler": "tick_def"}}


def build(spec: Spec) -> Job:
    target: dict[str, Any] = HANDLERS.get(spec["target"]) or {"webhook": spec["target"]}
    if "cron" in spec:
        when = {"cron": spec["cron"], "timezone": spec["zone"]}
    elif "every" in spec:
        when = {"every": spec["every"]}
    else:
        when = {"at": datetime.fromtimestamp(spec["at_ms"] / 1000, UTC)}
    return Job(id=spec["id"], kwargs={"n": spec["n"]}, **when, **target)


class KeyspaceCron(Adapter):
    async def open(self) -> None:
        self.client = await self.stack.enter_async_context(Client(REDIS_URL, namespace=NAMESPACE))
        self.running = await self.stack.enter_async_context(AsyncExitStack())

    async def put(self, jobs: list[Spec]) -> None:
        await self.client.put_many([build(spec) for spec in jobs])

    async def start(self, schedules: list[list[str]]) -> None:
        node = Scheduler(REDIS_URL, namespace=NAMESPACE, sources=[tick, tick_def])
        await self.running.enter_async_context(node)

    async def stop(self) -> None:
        await self.running.aclose()

    async def next_fires(self) -> dict[str, float]:
        return {s.job.id: s.next_fire.timestamp() async for s in self.client.jobs() if s.next_fire}

    async def last_statuses(self) -> dict[str, int]:
        return Counter([s.last_run.status async for s in self.client.jobs() if s.last_run])

    async def history_rows(self, ids: list[str]) -> int:
        return sum([len(await self.client.runs(job_id)) for job_id in ids])

    async def wakes(self) -> dict[str, int]:
        return dict((await self.client.stats()).wakes)


if __name__ == "__main__":
    serve(KeyspaceCron())
