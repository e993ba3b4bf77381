"""A node's services, wired together for as long as one lease lasts."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import groupby

from keyspace_cron.errors import InvalidInput, StoreError
from keyspace_cron.node import dispatcher
from keyspace_cron.node.executor import Executor
from keyspace_cron.node.fetcher import RunFetcher
from keyspace_cron.node.janitor import Janitor, MemoryWatch
from keyspace_cron.node.lease import Lease
from keyspace_cron.node.reviewer import Reviewer
from keyspace_cron.node.service import OutageLog, keep_running
from keyspace_cron.node.subscriber import Subscriber
from keyspace_cron.node.sweeper import SWEEP_S, Sweeper
from keyspace_cron.store import Store, WakeMessage, nodes, runs
from keyspace_cron.store.redis.pool import FOLLOW_S
from keyspace_cron.timing.zones import rules_version

log = logging.getLogger("keyspace_cron")


class NodeSession:
    def __init__(
        self,
        store: Store,
        executor: Executor,
        outages: OutageLog,
        declare: Callable[[], Awaitable[None]],
        modules: list[str],  # of each handler, in order
        max_details: int | None,
    ) -> None:
        self._modules = [(module, len(list(same))) for module, same in groupby(modules)]
        self._store = store
        self._executor = executor
        self._outages = outages
        self._session = nodes.Session(store)
        self._sweeper = Sweeper(store)
        self.subscriber = Subscriber(store, self._sweeper, self._wake, executor.capacity.agent)
        self.fetcher = RunFetcher(self._session, executor)
        self._dispatcher = dispatcher.Dispatcher(self._session, self._sweeper, self.fetcher)
        self.bursts = self._dispatcher.bursts
        self._janitor = Janitor(self._session, declare)
        self._memory_watch = MemoryWatch(self._session, max_details)
        self._reviewer = Reviewer(self._session)
        self._lease: Lease | None = None
        self._timezone = "UTC"

    @property
    def is_claiming(self) -> bool:
        return not self.fetcher.closed and time.monotonic() - self._dispatcher.claimed_s < 3 * SWEEP_S

    async def join(self, node: nodes.Registration, *, after_outage: bool) -> None:
        """Take out a lease, start renewing it, and store the jobs that the node declares."""
        self._timezone = node.timezone
        data_was_lost = await nodes.join(self._session, node, self._report(0), after_outage=after_outage)
        self._lease = Lease(
            self._session, node.lease_ms, self._report, self._executor.timed_out_since, self._executor.pulses
        )
        if data_was_lost:
            log.error(
                "Redis at %s has lost this namespace's data. Declared jobs are being stored again; "
                "restore the others with `keyspace-cron apply` and an export",
                self._store.url,
            )
        await runs.load_scripts(self._session)
        await self._memory_watch.read_memory()
        heartbeat = await nodes.beat(self._store, self._session, self._report(0))
        self._take_up_duty(heartbeat)
        # The declarations were checked, so they are refused only after such a loss. The janitor then retries.
        with suppress(InvalidInput):
            await self._janitor.declare(heartbeat)

    async def run(self) -> None:
        """Serve until cancelled. Raises a group of LeaseGone when the lease is lost."""
        self._store.on_wake = self._wake
        services: dict[str, Callable[[], Awaitable[None]]] = {
            "subscriber": self.subscriber.follow_events,
            "listener": self.subscriber.follow_wakes,
            "sweeper": self._sweeper.run_once,
            **{f"dispatcher {number + 1}": self._dispatcher.run_once for number in range(dispatcher.LOOPS)},
            "early dispatcher": self._dispatcher.run_ahead_once,
            "burst dispatcher": self.bursts.run_once,
            "fetcher": self.fetcher.take_once,
            "recorder": self._record,
            "lease": self._attend_to_heartbeat,
            "memory watch": self._memory_watch.run_once,
            "reviewer": self._reviewer.run_once,
            "janitor": self._janitor.run_once,
        }
        if self._store.url.kind != "standalone":
            services["follower"] = self._follow_primary
        async with asyncio.TaskGroup() as group:
            for name, run_once in services.items():
                group.create_task(keep_running(name, run_once, self._outages), name=f"keyspace-cron {name}")

    async def end(self) -> None:
        """Stop renewing the lease."""
        self._store.on_wake = self._executor.capacity.on_release = None
        lease, self._lease = self._lease, None
        if lease:
            await lease.stop()

    async def leave(self, most_s: float) -> None:
        """End the session, and tell Redis so if it answers in time."""
        await self.end()
        with suppress(StoreError, TimeoutError):
            await asyncio.wait_for(nodes.leave(self._session), most_s)

    def _wake(self, message: WakeMessage) -> None:
        if message.is_own or self._sweeper.on_duty.is_set():
            self._sweeper.expect(message.due_ms, message.due_job)
            self.fetcher.take_at(message.take_ms)
            if message.review:
                self._reviewer.alarm.bring_forward(0)
        if message.beat and self._lease:
            self._lease.hurry()

    def _take_up_duty(self, heartbeat: nodes.Heartbeat) -> None:
        if heartbeat.stands_by:
            self._sweeper.on_duty.clear()
        else:
            self._sweeper.on_duty.set()

    async def _record(self) -> None:
        await self._executor.recorder.run_once(self._session)
        self._memory_watch.check_if_due()

    async def _attend_to_heartbeat(self) -> None:
        assert self._lease is not None
        metrics = self._executor.recorder.metrics
        metrics.heartbeat = heartbeat = await self._lease.next_heartbeat()
        self._sweeper.rest(bool(heartbeat.is_idle))
        if heartbeat.is_idle:  # It has stood in for a claim.
            self._dispatcher.claimed_s = time.monotonic()
        metrics.loop_lag_ms = self._lease.loop_lag_ms
        self._outages.redis_answered()
        self._executor.cancel(heartbeat.cancels)
        self._take_up_duty(heartbeat)
        self._reviewer.alarm.bring_forward(heartbeat.review_ms)
        self._memory_watch.check_if_due()
        await self._janitor.attend(heartbeat)

    async def _follow_primary(self) -> None:
        """A command that waits on a frozen primary would not notice by itself that there is a new one."""
        with suppress(StoreError):
            await self._store.pool.follow()
        await asyncio.sleep(FOLLOW_S / 2)

    def _report(self, loop_lag_ms: float) -> nodes.Report:
        return nodes.Report(
            handlers=self._executor.capacity.handlers,
            extras=self._executor.capacity.extras,
            concurrency=self._executor.capacity.concurrency,
            loop_lag_ms=round(loop_lag_ms, 1),
            events=self._sweeper.events,
            resubscribes=self.subscriber.resubscribes,
            draining=self.fetcher.closed,
            clock_offset_ms=round(self._store.clock.local_lead_ms),
            tzdata=rules_version(),
            timezone=self._timezone,
            modules=self._modules,
            agent=self._executor.capacity.agent,
        )
