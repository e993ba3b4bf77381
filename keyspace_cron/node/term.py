"""A node's services, for as long as one lease lasts."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import orjson

from keyspace_cron.errors import StoreError
from keyspace_cron.node import dispatcher
from keyspace_cron.node.executor import Executor
from keyspace_cron.node.intake import Intake
from keyspace_cron.node.janitor import Janitor
from keyspace_cron.node.lease import Lease
from keyspace_cron.node.recorder import Recorder
from keyspace_cron.node.room import Room
from keyspace_cron.node.service import Trouble, keep_running
from keyspace_cron.node.subscriber import Subscriber
from keyspace_cron.node.sweeper import SWEEP_S, Sweeper
from keyspace_cron.node.tally import Tally
from keyspace_cron.store.channels import News
from keyspace_cron.store.link import FOLLOW_S
from keyspace_cron.store.session import Session
from keyspace_cron.store.store import Store, text


@dataclass
class Parts:
    """What a node keeps from one term to the next."""

    store: Store
    name: str
    lease_ms: int
    concurrency: int
    handlers: dict[str, int]
    manifest: str
    declare: Callable[[], Awaitable[None]]
    room: Room
    executor: Executor
    recorder: Recorder
    tally: Tally
    trouble: Trouble
    epoch: bytes = b""
    since_us: int = 0


class Term:
    def __init__(self, parts: Parts) -> None:
        store = parts.store
        self.session = Session(store)
        self.sweeper = Sweeper(store)
        self.subscriber = Subscriber(store, self.sweeper, self._hear)
        self.intake = Intake(store, self.session, parts.room, parts.executor, parts.recorder)
        self._dispatcher = dispatcher.Dispatcher(self.session, self.sweeper, self.intake, store.clock)
        self._janitor = Janitor(self.session, parts.declare)
        self._parts = parts
        self._lease: Lease | None = None

    @property
    def is_claiming(self) -> bool:
        return time.monotonic() - self._dispatcher.claimed_s < 3 * SWEEP_S

    async def join(self, *, after_outage: bool) -> bytes:
        """Take out a lease. Returns the epoch."""
        parts = self._parts
        parts.since_us = parts.since_us or int(parts.store.clock.precise_ms() * 1000)
        epoch = await self.session.join(
            parts.name,
            parts.lease_ms,
            parts.manifest,
            self._report(0),
            parts.epoch,
            after_outage,
            parts.since_us,
        )
        self._lease = Lease(
            parts.store, self.session, parts.lease_ms, self._report, parts.executor.timed_out_since
        )
        return epoch

    async def prepare(self) -> None:
        await self.session.load_scripts()
        await self._janitor.declare(await self.session.beat(self._parts.store, self._report(0)))

    async def run(self) -> None:
        """Serve until cancelled. Raises a group of LeaseGone when the lease is lost."""
        parts = self._parts
        parts.store.on_news = lambda due_ms, job_id, take_ms: self._hear(News(False, take_ms, due_ms, job_id))
        services: dict[str, Callable[[], Awaitable[None]]] = {
            "subscriber": self.subscriber.follow_events,
            "listener": self.subscriber.follow_news,
            "sweeper": self.sweeper.run_once,
            **{f"dispatcher {number + 1}": self._dispatcher.run_once for number in range(dispatcher.LOOPS)},
            "early dispatcher": self._dispatcher.run_ahead_once,
            "intake": self.intake.take_once,
            "recorder": partial(parts.recorder.run_once, self.session),
            "lease": self._attend_to_beat,
            "janitor": self._janitor.run_once,
        }
        if parts.store.url.kind != "standalone":
            services["follower"] = self._follow_primary
        async with asyncio.TaskGroup() as group:
            for name, run_once in services.items():
                group.create_task(keep_running(name, run_once, parts.trouble), name=f"keyspace-cron {name}")

    async def end(self) -> None:
        """Stop renewing the lease."""
        self._parts.store.on_news = self._parts.room.on_release = None
        lease, self._lease = self._lease, None
        if lease:
            await lease.stop()

    def _hear(self, news: News) -> None:
        self.sweeper.expect(news.due_ms, news.due_job)
        self.intake.take_at(news.take_ms)
        if news.beat and self._lease:
            self._lease.hurry()

    async def _attend_to_beat(self) -> None:
        assert self._lease is not None
        tally = self._parts.tally
        tally.beat = beat = await self._lease.next_beat()
        tally.loop_lag_ms = self._lease.loop_lag_ms
        self._parts.trouble.redis_answered()
        self._parts.executor.cancel(map(text, beat.cancels))
        await self._janitor.attend(beat)

    async def _follow_primary(self) -> None:
        """A command that waits on a frozen primary would not notice by itself that there is a new one."""
        with suppress(StoreError):
            await self._parts.store.link.follow()
        await asyncio.sleep(FOLLOW_S / 2)

    def _report(self, loop_lag_ms: float) -> bytes:
        parts = self._parts
        return orjson.dumps(
            {
                "handlers": parts.handlers,
                "concurrency": parts.concurrency,
                "loop_lag_ms": round(loop_lag_ms, 1),
                "events": self.sweeper.events,
                "resubscribes": self.subscriber.resubscribes,
                "draining": self.intake.closed,
                "clock_offset_ms": round(parts.store.clock.local_lead_ms),
            }
        )
