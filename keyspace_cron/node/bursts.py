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

LEAD_MS, QUIET_MS = 600, 5  # Planning begins and ends this long before the instant.
# Each batch is hidden from other nodes this much longer than the one before it, which is ample for its commit.
# The longest of those times is how late its jobs are if this node dies.
BATCH_MS, MOST_HIDDEN_MS = 15, 3000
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
        self._held: deque[tuple[int, runs.Planned]] = deque()  # each with the end of its claim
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
            with suppress(StoreError):  # The dispatchers will claim the rest, and report any outage.
                await self._plan_ahead()
            while not self._fetcher.closed and (left_ms := self._fire_ms + 1 - self._clock.now_ms()) > 0:
                await self._alarm.sleep(min(left_ms, LEAD_MS))
            while self._held:
                until_ms, planned = self._held.popleft()
                if self._clock.now_ms() < until_ms:
                    await self._fetcher.commit(planned, self._sweeper.woken_by)
            self._fire_ms = NEVER
        self._sweeper.wake("sweep")

    async def close(self) -> None:
        """Once the fetcher is closed, commit what is held. Redis gives back the fires that are not yet due."""
        self._alarm.interrupt()
        async with self._at_work:
            pass

    async def _plan_ahead(self) -> None:
        fire_ms, hidden_ms, size = self._fire_ms, runs.HIDDEN_MS, 0
        while self._clock.now_ms() < fire_ms - QUIET_MS and not self._fetcher.closed:
            hidden_ms += BATCH_MS + 4 * round(self._clock.round_trip_ms)
            if hidden_ms > MOST_HIDDEN_MS or size > MOST_BYTES:
                return
            claim = await runs.claim_burst(self._session, self._planner.size, fire_ms, hidden_ms)
            if not claim.jobs:
                return
            planned = self._planner.plan(claim, fire_ms)
            self._held.append((fire_ms + hidden_ms, planned))
            size += sum(map(len, planned.packed))
