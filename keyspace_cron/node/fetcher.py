"""How runs come to this node: a commit starts them here, or they are taken from those that wait in Redis.

Both requests ask Redis to start runs here, so they take turns, or they would offer the same capacity twice.
When a reply is lost, Redis may have started runs that this node never heard of. So after any trouble with the
connection, the next turn begins with a resync, which asks for those runs.
"""

import asyncio
from contextlib import suppress
from itertools import compress

from keyspace_cron.errors import StoreError
from keyspace_cron.node.capacity import ANY_QUEUE
from keyspace_cron.node.executor import Executor
from keyspace_cron.node.pacer import Pacer
from keyspace_cron.node.service import Alarm
from keyspace_cron.store import NEVER, runs
from keyspace_cron.store.nodes import Session
from keyspace_cron.store.runs import AssignedRun


class RunFetcher:
    def __init__(self, session: Session, executor: Executor) -> None:
        self.closed = False
        self._session = session
        self._pool = session.store.pool
        self._executor = executor
        self._capacity = executor.capacity
        self._pacer = Pacer(executor.capacity)
        self._turn = asyncio.Lock()
        # The pool's generation when this node last knew all its runs. It is None while a reply is awaited.
        self._synced_at: int | None = self._pool.generation
        self._alarm = Alarm(session.store.clock, 0)
        self._asked_ms = NEVER  # when the last take said to take again
        self._starved: set[str] = set()  # the queues whose runs wait only for capacity here

    def take_at(self, at_ms: int) -> None:
        """Take waiting runs by that time, or at once if a resync is due."""
        self._alarm.bring_forward(at_ms if self._synced_at in (None, self._pool.generation) else 0)

    async def commit(self, planned: runs.Planned, woken_by: str) -> None:
        """Commit plans, and start here those of their runs that there is capacity for."""
        async with self._turn:
            if self._executor.is_starting:
                await asyncio.sleep(0)  # Quick runs end meanwhile, and give their capacity back.
            queues = [plan.target if plan.run_id and not self.closed else "" for plan in planned.plans]
            async for part in self._pacer.parts(queues, self._starved):
                await self._commit(planned.part(*part), woken_by)

    async def take_once(self) -> None:
        await self._alarm.wait()
        again_ms = 0
        try:
            again_ms = await self.take_now()
        finally:
            self._alarm.bring_forward(again_ms)

    async def take_now(self) -> int:
        """Returns when to take again."""
        async with self._turn:
            await self._resync()
            return NEVER if self.closed else await self._take()

    async def close(self) -> None:
        """Start nothing more, except the runs that Redis may already have given to this node."""
        self.closed = True
        async with self._turn:
            with suppress(StoreError):
                await self._resync()

    async def _commit(self, planned: runs.Planned, woken_by: str) -> None:
        capacity, started = self._capacity, None
        await self._resync()
        has_room = [
            bool(plan.run_id) and not self.closed and capacity.reserve(plan.target) for plan in planned.plans
        ]
        synced_at, self._synced_at = self._synced_at, None
        try:
            started = await runs.commit(self._session, planned, has_room, woken_by)
            self._synced_at = synced_at
        finally:
            if started is None or len(started) < sum(has_room):
                started_ids = {run.id for run in started or ()}
                for plan in compress(planned.plans, has_room):
                    if plan.run_id not in started_ids:
                        capacity.release(plan.target)
            if started is None:
                self._alarm.bring_forward(0)
        self._executor.start(started or [])

    async def _take(self) -> int:
        """Returns when to take again."""
        capacity = self._capacity
        synced_at, self._synced_at = self._synced_at, None
        taken, self._asked_ms, self._starved = await runs.take(
            self._session, capacity.offer(), self._asked_ms
        )
        self._synced_at = synced_at
        self._start(taken)
        capacity.on_release = self._on_release if self._starved else None
        # Capacity may have come free while Redis was answering.
        free = (capacity.free if queue == ANY_QUEUE else capacity.free_for(queue) for queue in self._starved)
        return 0 if any(count > 0 for count in free) else self._asked_ms

    def _on_release(self, queue: str) -> None:
        if queue in self._starved or ANY_QUEUE in self._starved or self._capacity.has_just_left_reserve:
            self._alarm.bring_forward(0)

    async def _resync(self) -> None:
        while self._synced_at != (generation := self._pool.generation):
            if unknown := await runs.resync(self._session, self._executor.known_attempts()):
                self._start(unknown)
            else:
                self._synced_at = generation

    def _start(self, assigned: list[AssignedRun]) -> None:
        for run in assigned:
            self._capacity.occupy(run.queue)
        self._executor.start(assigned)
