"""Claims the jobs that are due, plans them and has the plans committed.

A node runs two of these loops. In a burst they fall into step, so that Redis works on one batch while
Python works on the other.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from keyspace_cron.node.batches import BatchPlanner
from keyspace_cron.node.bursts import BurstDispatcher
from keyspace_cron.node.fetcher import RunFetcher
from keyspace_cron.node.sweeper import Sweeper
from keyspace_cron.store import runs
from keyspace_cron.store.nodes import Session

LOOPS = 2


class Dispatcher:
    def __init__(self, session: Session, sweeper: Sweeper, fetcher: RunFetcher) -> None:
        self.claimed_s = time.monotonic()
        self.bursts = BurstDispatcher(session, sweeper, fetcher)
        self._session = session
        self._sweeper = sweeper
        self._fetcher = fetcher
        self._clock = session.store.clock
        self._planner = BatchPlanner(session)

    async def run_once(self) -> None:
        woken_by, is_sweep = await self._sweeper.woken()
        with self._looking_again_on_error():
            if claim := await self._claim(sweep=is_sweep):
                self._sweeper.claimed(found=bool(claim.jobs))
                self._sweeper.expect(claim.next_ms, claim.next_job, woken_by)
                self._fetcher.take_at(claim.take_ms)
                self.bursts.expect(claim.burst_ms)
                if claim.jobs:
                    await self._fetcher.commit(self._planner.plan(claim, self._clock.now_ms()), woken_by)

    async def run_ahead_once(self) -> None:
        """Claim and plan just before a fire, so that only the commit is left to do when its event comes."""
        fire_ms = await self._sweeper.imminent()
        with self._looking_again_on_error():
            if (claim := await self._claim(ahead_ms=fire_ms)) and claim.jobs:
                planned = self._planner.plan(claim, max(self._clock.now_ms(), fire_ms))
                woken_by = await self._sweeper.arrival(fire_ms)
                self._sweeper.claimed(found=True)
                await self._fetcher.commit(planned, woken_by)

    async def dispatch_now(self) -> bool:
        """Claim, plan and commit one batch, and say whether more may be due."""
        claim = await runs.claim(self._session, self._planner.size, sweep=False)
        if claim.jobs:
            await self._fetcher.commit(self._planner.plan(claim, self._clock.now_ms()), "sweep")
        return bool(claim.jobs) or claim.next_ms <= self._clock.now_ms()

    async def _claim(self, *, sweep: bool = False, ahead_ms: int = 0) -> runs.Claim | None:
        if self._fetcher.closed:
            return None
        claim = await runs.claim(
            self._session, self._planner.size, sweep=sweep, ahead_ms=ahead_ms, busy=self.bursts.is_committing
        )
        self.claimed_s = time.monotonic()
        return claim

    @contextmanager
    def _looking_again_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._sweeper.wake("sweep")
            raise
