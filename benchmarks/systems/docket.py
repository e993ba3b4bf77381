"""docket. A cron expression is part of a task's signature there, so each one gets its own task."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

from docket import Cron, Docket, Worker

from benchmarks.systems.serve import CONCURRENCY, REDIS_URL, Adapter, Spec, record, serve


class DocketAdapter(Adapter):
    async def open(self) -> None:
        # Each running task takes a connection, and redis-py's pool of 100 leaves none for the worker.
        url = f"{REDIS_URL}?max_connections={CONCURRENCY * 10}"
        self.docket = await self.stack.enter_async_context(Docket(name="bench", url=url))

    def register(self, cron: str, zone: str) -> tuple[str, datetime]:
        """Add the task for one schedule; return its name and first fire."""
        schedule = Cron(cron, automatic=False, tz=ZoneInfo(zone))

        async def tick(n: int, schedule: Cron = schedule) -> None:
            record(n)

        tick.__name__ = f"{cron} {zone}"
        self.docket.register(tick)
        return tick.__name__, schedule.next_time()

    async def put(self, jobs: list[Spec]) -> None:
        tasks = {pair: self.register(*pair) for pair in {(spec["cron"], spec["zone"]) for spec in jobs}}
        await self.docket.add_many(
            self.docket.call(*tasks[spec["cron"], spec["zone"]], key=spec["id"])(spec["n"]) for spec in jobs
        )

    async def start(self, schedules: list[list[str]]) -> None:
        for cron, zone in schedules:
            self.register(cron, zone)
        worker = await self.stack.enter_async_context(Worker(self.docket, concurrency=CONCURRENCY))
        self.stack.callback(asyncio.create_task(worker.run_forever()).cancel)

    async def next_fires(self) -> dict[str, float]:
        async with self.docket.redis() as redis:
            queued = await redis.zrange(self.docket.queue_key, 0, -1, withscores=True)
        return {key.decode(): fire_s for key, fire_s in queued}


if __name__ == "__main__":
    serve(DocketAdapter())
