"""Celery with RedBeat: the worker runs in this process, and beat in a child."""

import asyncio
import subprocess
import sys
import threading
from functools import cache

from celery import Celery
from celery.app.trace import setup_worker_optimizations
from celery.schedules import crontab
from redbeat import RedBeatSchedulerEntry
from redbeat.schedulers import get_redis

from benchmarks.systems.serve import CONCURRENCY, REDIS_URL, Adapter, Spec, record, serve

app = Celery(broker=REDIS_URL)
app.conf.update(
    beat_scheduler="redbeat.RedBeatScheduler",
    redbeat_redis_url=REDIS_URL,
    task_ignore_result=True,
    worker_prefetch_multiplier=0,
)
app.task(name="tick")(record)
parse = cache(crontab.from_string)


class RedBeat(Adapter):
    async def open(self) -> None:
        get_redis(app).ping()

    async def put(self, jobs: list[Spec]) -> None:
        for spec in jobs:
            RedBeatSchedulerEntry(spec["id"], "tick", parse(spec["cron"]), args=[spec["n"]], app=app).save()

    async def start(self, schedules: list[list[str]]) -> None:
        beat = [sys.executable, "-m", "celery", "-q", "-A", "benchmarks.systems.redbeat", "beat"]
        self.stack.callback(subprocess.Popen(beat, stdin=subprocess.DEVNULL, stdout=sys.stderr).terminate)
        ready = threading.Event()
        worker = app.WorkController(
            pool_cls="threads",
            concurrency=CONCURRENCY,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            ready_callback=lambda consumer: ready.set(),
        )
        setup_worker_optimizations(app)
        threading.Thread(target=worker.start, daemon=True).start()
        # Beat takes its lock last of all, just before its first tick.
        while not (ready.is_set() and get_redis(app).exists(app.redbeat_conf.lock_key)):
            await asyncio.sleep(0.05)

    async def next_fires(self) -> dict[str, float]:
        conf = app.redbeat_conf
        entries = get_redis(app).zrange(conf.schedule_key, 0, -1, withscores=True)
        return {key.removeprefix(conf.key_prefix): fire_s for key, fire_s in entries}


if __name__ == "__main__":
    serve(RedBeat())
