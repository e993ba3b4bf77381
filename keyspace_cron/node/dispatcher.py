"""Claims what is due, plans it and commits it.

A node runs two of these loops. In a burst they fall into step, so that Redis works on one batch while
Python works on the other.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from keyspace_cron.node.intake import Intake
from keyspace_cron.node.planner import plan
from keyspace_cron.node.sweeper import Sweeper
from keyspace_cron.store.clock import Clock
from keyspace_cron.store.plans import Plan
from keyspace_cron.store.session import Claim, Session
from keyspace_cron.store.store import text

log = logging.getLogger("keyspace_cron")

LOOPS = 2
BATCH = 100  # a handler's usual room, so a batch of quick runs never has to wait in Redis


class Dispatcher:
    def __init__(self, session: Session, sweeper: Sweeper, intake: Intake, clock: Clock) -> None:
        self.claimed_s = time.monotonic()
        self._session = session
        self._sweeper = sweeper
        self._intake = intake
        self._clock = clock

    async def run_once(self) -> None:
        cause, sweep = await self._sweeper.woken()
        with self._looking_again_on_error():
            if claim := await self._claim(sweep=sweep):
                self._sweeper.claimed(found=bool(claim.ids))
                self._sweeper.expect(claim.next_ms, claim.next_job, cause)
                self._intake.take_at(claim.take_ms)
                if claim.ids:
                    await self._intake.commit(*_planned(claim, self._clock.now_ms()), claim.edits, cause)

    async def run_ahead_once(self) -> None:
        """Claim and plan just before a fire, so that only the commit is left to do when its event comes."""
        fire_ms = await self._sweeper.imminent()
        with self._looking_again_on_error():
            if (claim := await self._claim(ahead_ms=fire_ms)) and claim.ids:
                planned = _planned(claim, max(self._clock.now_ms(), fire_ms))
                cause = await self._sweeper.arrival(fire_ms)
                self._sweeper.claimed(found=True)
                await self._intake.commit(*planned, claim.edits, cause)

    async def _claim(self, *, sweep: bool = False, ahead_ms: int = 0) -> Claim | None:
        if self._intake.closed:
            return None
        claim = await self._session.claim(BATCH, sweep=sweep, ahead_ms=ahead_ms)
        self.claimed_s = time.monotonic()
        return claim

    @contextmanager
    def _looking_again_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._sweeper.wake("sweep")
            raise


def _planned(claim: Claim, now_ms: int) -> tuple[list[Plan], list[bytes]]:
    plans, unreadable = plan(claim, now_ms)
    others = []
    for job_id, packed, reason in unreadable:
        log.error("job %r is set aside: %s", text(job_id), reason)
        others += [packed, reason.encode(errors="replace")]
    return plans, others
