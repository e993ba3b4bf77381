"""Sends the results of attempts to Redis in batches, and holds them through outages."""

import asyncio
import logging
from collections.abc import Callable

from keyspace_cron.model.run import Run
from keyspace_cron.node.attempt import Attempt
from keyspace_cron.node.tally import Tally
from keyspace_cron.store import records
from keyspace_cron.store.rows import status_name
from keyspace_cron.store.session import Session
from keyspace_cron.timing.instants import from_ms

log = logging.getLogger("keyspace_cron.runs")

BATCH = 250
REMEMBERED = 5000
Watcher = Callable[[list[Run]], None]


class Recorder:
    def __init__(self, node_name: str, tally: Tally, watchers: list[Watcher]) -> None:
        self._watchers = watchers
        self._node_name = node_name
        self._tally = tally
        self._unsent: list[tuple[Attempt, int]] = []
        self._sent: dict[str, bytes] = {}  # results by run id
        self._sent_before: dict[str, bytes] = {}
        self._has_work = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._is_idle.set()

    def add(self, attempt: Attempt, status: int) -> None:
        if not self._unsent:
            self._has_work.set()
            self._is_idle.clear()
        self._unsent.append((attempt, status))

    def repeat(self, attempt: Attempt) -> bool:
        """If this node has just made that attempt, which a failover made Redis forget, report it again."""
        result = self._sent.get(attempt.run_id) or self._sent_before.get(attempt.run_id)
        if result is None or not attempt.restore(result):
            return False
        self.add(attempt, attempt.status)
        return True

    def unsent(self) -> dict[str, int]:
        return {attempt.run_id: attempt.number for attempt, _ in self._unsent}

    def discard(self) -> None:
        self._unsent.clear()
        self._has_work.clear()
        self._is_idle.set()

    async def flushed(self) -> None:
        await self._is_idle.wait()

    async def run_once(self, session: Session) -> None:
        await self._has_work.wait()
        batch = self._unsent[:BATCH]
        run_ids = [attempt.run_id for attempt, _ in batch]
        results = [attempt.result(status) for attempt, status in batch]
        if len(self._sent) > REMEMBERED:
            self._sent, self._sent_before = {}, self._sent
        self._sent.update(zip(run_ids, results, strict=True))
        await session.finish(run_ids, results)
        del self._unsent[: len(batch)]
        if not self._unsent:
            self.discard()
        self._tally.add(attempt for attempt, status in batch if status != records.OVERDUE)
        self._tell(batch)

    def _tell(self, batch: list[tuple[Attempt, int]]) -> None:
        verbose = log.isEnabledFor(logging.DEBUG)
        for attempt, status in batch:
            if status != records.SUCCEEDED or verbose:
                level = logging.DEBUG if status == records.SUCCEEDED else logging.WARNING
                outcome = status_name(status) + (
                    ", to be retried" if attempt.retry_ms != records.NEVER else ""
                )
                what = "the notice for job" if attempt.flags & records.RUN_NOTICE else "job"
                text = "%s %r: attempt %d of run %s %s %.300r"
                log.log(
                    level, text, what, attempt.job_id, attempt.number, attempt.run_id, outcome, attempt.error
                )
        if self._watchers:
            runs = [self._as_run(attempt, status) for attempt, status in batch]
            for watcher in list(self._watchers):
                try:
                    watcher(runs)
                except Exception:
                    log.exception("a watcher of runs failed")

    def _as_run(self, attempt: Attempt, status: int) -> Run:
        started_ms = int(attempt.started_ms)
        ended_ms = started_ms + attempt.duration_ms
        return Run(
            attempt.run_id,
            attempt.job_id,
            status_name(status),
            from_ms(attempt.fire_ms),
            from_ms(started_ms),
            None if status == records.OVERDUE else from_ms(ended_ms),
            attempt.number,
            self._node_name,
            attempt.error or None,
            retry_at=None if attempt.retry_ms == records.NEVER else from_ms(ended_ms + attempt.retry_ms),
            cause="notice"
            if attempt.flags & records.RUN_NOTICE
            else "trigger"
            if attempt.flags & records.RUN_TRIGGERED
            else "schedule",
        )
