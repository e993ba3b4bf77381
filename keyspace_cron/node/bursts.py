"""Claims and plans a burst just before it is due, so that only the commits are left to do at its instant.

A plan decides nothing, so a job that is edited, paused or deleted meanwhile is dealt with as usual. The first
jobs of the burst are left to the dispatchers, so every node still sees when it is due, and wakes for it.
"""

import asyncio
from collections import deque
from contextlib import suppress

from keyspace_cron.errors import StoreError
from keyspace_cron.node.batches import BatchPlanner
from keyspace_cron.node.fetcher import RunFetcher
from keyspace_cron.node.service import Alarm
from keyspace_cron.node.sweeper import Sweeper
from keyspace_cron.store import NEVER, runs
from keyspace_cron.store.nodes import Session
from keyspace_cron.store.planner import Plan

LEAD_MS, QUIET_MS = 600, 5  # Planning begins and ends this long before the instant.
# What is not committed by then comes back for any node, all at once. If it came back bit by bit, it would
# pass for recent fires, and get in the way of those.
HIDDEN_MS = 2000
MOST_BYTES = 8 << 20


class BurstDispatcher:
    def __init__(self, session: Session, sweeper: Sweeper, fetcher: RunFetcher) -> None:
        self._session = session
        self._sweeper = sweeper
        self._fetcher = fetcher
        self._clock = session.store.clock
        self._planner = BatchPlanner(session)
        self._alarm = Alarm(self._clock)
        self._fire_ms = NEVER
        self._held: deque[runs.Planned] = deque()
        self._at_work = asyncio.Lock()

    @property
    def is_committing(self) -> bool:
        return bool(self._held) and self._clock.now_ms() >= self._fire_ms

    def expect(self, fire_ms: int) -> None:
        """Learn that a burst is due at that instant, if it is not NEVER."""
        if fire_ms < self._fire_ms and not self._at_work.locked():
            self._fire_ms = fire_ms
            self._alarm.interrupt()

    async def run_once(self) -> None:
        while (left_ms := self._fire_ms - LEAD_MS - self._clock.now_ms()) > 0:
            await self._alarm.sleep(left_ms)
        async with self._at_work:
            with suppress(StoreError):  # The dispatchers will claim what is left, and report any outage.
                await self._plan_ahead()
            while not self._fetcher.closed and (left_ms := self._fire_ms + 1 - self._clock.now_ms()) > 0:
                await self._alarm.sleep(min(left_ms, LEAD_MS))
            while self._held:
                if self._clock.now_ms() < self._fire_ms + HIDDEN_MS:
                    await self._fetcher.commit(self._held[0], self._sweeper.woken_by)
                self._held.popleft()
            self._fire_ms = NEVER
        self._sweeper.wake("sweep")

    async def close(self) -> None:
        """Commit what is held, once the fetcher is closed. That gives back the fires that are not yet due."""
        self._alarm.interrupt()
        async with self._at_work:
            pass

    async def _plan_ahead(self) -> None:
        fire_ms, size = self._fire_ms, 0
        while self._clock.now_ms() < fire_ms - QUIET_MS and size < MOST_BYTES and not self._fetcher.closed:
            claim = await runs.claim_burst(self._session, self._planner.size, fire_ms, HIDDEN_MS)
            if not claim.jobs:
                return
            planned = self._planner.plan(claim, fire_ms)._replace(sort="burst")
            if not all(map(_can_be_late, planned.plans)):
                await self._fetcher.commit(planned, "sweep")  # Being early, that gives them back.
                return
            self._held.append(planned)
            size += sum(map(len, planned.packed))


def _can_be_late(plan: Plan) -> bool:
    """Whether the job would lose no fire if this node died holding it."""
    return min(plan.next_ms - plan.fire_ms, plan.settings.grace_ms) >= 2 * HIDDEN_MS
