"""Claims what is due, plans it and commits it.

A node runs two of these loops. In a burst they fall into step, so that Redis works on one batch while
Python works on the other.
"""

import logging
import time

from keyspace_cron.node.intake import Intake
from keyspace_cron.node.planner import plan
from keyspace_cron.node.sweeper import Sweeper
from keyspace_cron.store.clock import Clock
from keyspace_cron.store.session import Session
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
        if self._intake.closed:
            return
        try:
            claim = await self._session.claim(BATCH, sweep=sweep)
            self.claimed_s = time.monotonic()
            self._sweeper.claimed(found=bool(claim.ids))
            self._sweeper.expect(claim.next_ms, claim.next_job, cause)
            self._intake.take_at(claim.take_ms)
            if not claim.ids:
                return
            plans, unreadable = plan(claim, self._clock.now_ms())
            others = []
            for job_id, packed, reason in unreadable:
                log.error("job %r is set aside: %s", text(job_id), reason)
                others += [packed, reason.encode(errors="replace")]
            await self._intake.commit(plans, others, claim.edits, cause)
        except Exception:
            self._sweeper.wake("sweep")
            raise
