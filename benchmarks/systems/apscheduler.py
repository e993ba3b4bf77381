"""APScheduler 3 with its Redis job store."""

from datetime import UTC, datetime
from functools import cache
from typing import Any

from apscheduler.executors.asyncio import AsyncIOExecutor
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.redis import RedisJobStore
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.cron import CronTrigger
from apscheduler.triggers.date import DateTrigger
from redis import ConnectionPool

from benchmarks.systems.serve import CONCURRENCY, REDIS_URL, Adapter, Spec, record, serve


async def tick(n: int) -> None:
    record(n)


def tick_def(n: int) -> None:
    record(n)


@cache
def cron_trigger(cron: str, zone: str) -> Any:
    second, minute, hour = ["0", *cron.split()][-6:-3]  # The workloads leave the date fields open.
    return CronTrigger(second=second, minute=minute, hour=hour, timezone=zone)


class APScheduler(Adapter):
    async def open(self) -> None:
        self.scheduler = AsyncIOScheduler(
            jobstores={"default": RedisJobStore(connection_pool=ConnectionPool.from_url(REDIS_URL))},
            executors={"async": AsyncIOExecutor(), "def": ThreadPoolExecutor(CONCURRENCY)},
            # The default grace, one second, would drop most of a burst.
            job_defaults={"misfire_grace_time": 600, "coalesce": True},
            timezone=UTC,
        )
        self.scheduler.start(paused=True)  # Until it is started, it keeps new jobs in memory.
        self.stack.callback(self.scheduler.shutdown)

    async def put(self, jobs: list[Spec]) -> None:
        for spec in jobs:
            if "cron" in spec:
                trigger = cron_trigger(spec["cron"], spec["zone"])
            else:
                trigger = DateTrigger(datetime.fromtimestamp(spec["at_ms"] / 1000, UTC), UTC)
            function = tick if spec["target"] == "async" else tick_def
            self.scheduler.add_job(function, trigger, [spec["n"]], id=spec["id"], executor=spec["target"])

    async def start(self, schedules: list[list[str]]) -> None:
        self.scheduler.resume()

    async def next_fires(self) -> dict[str, float]:
        return {job.id: job.next_run_time.timestamp() for job in self.scheduler.get_jobs()}


if __name__ == "__main__":
    serve(APScheduler())
