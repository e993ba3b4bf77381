"""Plans a batch of claimed jobs, and keeps batches small enough to plan quickly."""

import time

from keyspace_cron.store import runs
from keyspace_cron.store.nodes import Session

BATCH = 100  # This is a handler's usual limit, so a batch of quick runs never has to wait in Redis.
# Catching up makes jobs slow to plan. Batches then shrink to take this long, so as not to delay other jobs.
PLANNING_S, SMALLEST_BATCH = 0.003, 8


class BatchPlanner:
    def __init__(self, session: Session) -> None:
        self.size = BATCH
        self._session = session

    def plan(self, claim: runs.Claim, now_ms: int) -> runs.Planned:
        began_s = time.thread_time()
        planned = runs.plan(claim, now_ms, self._session.features)
        if len(claim.jobs) >= SMALLEST_BATCH:
            each_s = max(time.thread_time() - began_s, 1e-9) / len(claim.jobs)
            self.size = min(max(int(PLANNING_S / each_s), SMALLEST_BATCH), BATCH)
        return planned
