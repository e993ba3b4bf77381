"""How runs come to this node: committed straight to it, or taken from those that wait.

Both ask Redis to start runs here, so they take turns, lest two requests offer the same room. And when a
reply is lost, Redis may have started runs that this node never heard of. So after any trouble with the
connection, the next turn begins by asking what the node has, and starting what it did not know.
"""

import asyncio
from contextlib import suppress

from keyspace_cron.errors import StoreError
from keyspace_cron.node.alarm import Alarm
from keyspace_cron.node.attempt import Attempt
from keyspace_cron.node.executor import Executor
from keyspace_cron.node.recorder import Recorder
from keyspace_cron.node.room import Room
from keyspace_cron.store.plans import Plan
from keyspace_cron.store.records import NEVER, PLAN_HERE
from keyspace_cron.store.session import Given, Session
from keyspace_cron.store.store import Store

ANY_TARGET = ""


class Intake:
    def __init__(
        self, store: Store, session: Session, room: Room, executor: Executor, recorder: Recorder
    ) -> None:
        self.closed = False
        self._link = store.link
        self._session = session
        self._room = room
        self._executor = executor
        self._recorder = recorder
        self._turn = asyncio.Lock()
        self._sure_at: int | None = store.link.generation
        self._alarm = Alarm(store.clock, 0)
        self._starved: set[str] = set()  # targets whose runs wait only for room here

    def take_at(self, at_ms: int) -> None:
        self._alarm.bring_forward(at_ms if self._sure_at in (None, self._link.generation) else 0)

    async def commit(self, plans: list[Plan], others: list[bytes], edits: int, cause: str) -> None:
        """`others` are more plans and calls, for jobs that cannot run."""
        room, letters = self._room, ""
        async with self._turn:
            await self._make_sure()
            if self._executor.is_starting:
                await asyncio.sleep(0)  # quick runs then end, and give their room back
            packed: list[bytes] = []
            for plan in plans:
                target = plan.terms.settings.target
                if plan.run_id and room.for_target(target) > 0 and not self.closed:
                    room.occupy(target)
                    plan.flags |= PLAN_HERE
                packed += (plan.pack(), plan.call())
            sure_at, self._sure_at = self._sure_at, None
            try:
                letters = await self._session.commit(edits, cause, packed + others)
                self._sure_at = sure_at
            finally:
                self._start_committed(plans, letters.ljust(len(plans)))
                if not letters:
                    self._alarm.bring_forward(0)

    async def take_once(self) -> None:
        await self._alarm.ring()
        again_ms = 0
        try:
            async with self._turn:
                await self._make_sure()
                again_ms = await self._take()
        finally:
            self._alarm.bring_forward(again_ms)

    async def close(self) -> None:
        """Start nothing more, once what Redis may already have given is known."""
        self.closed = True
        async with self._turn:
            with suppress(StoreError):
                await self._make_sure()

    async def _take(self) -> int:
        if self.closed:
            return NEVER
        sure_at, self._sure_at = self._sure_at, None
        again_ms, self._starved, given = await self._session.take(*self._room.offer())
        self._sure_at = sure_at
        self._start_given(given)
        self._room.on_release = self._released if self._starved else None
        # Room may have come free while Redis was answering.
        has_room = (self._room.for_target(target) if target else self._room.free for target in self._starved)
        return 0 if any(free > 0 for free in has_room) else again_ms

    def _released(self, target: str) -> None:
        if target in self._starved or ANY_TARGET in self._starved or self._room.has_just_left_reserve:
            self._alarm.bring_forward(0)

    async def _make_sure(self) -> None:
        while self._sure_at != (generation := self._link.generation):
            known = self._recorder.unsent() | {
                id: attempt.number for id, attempt in self._executor.running.items()
            }
            if given := await self._session.resync(known):
                self._start_given(given)
            else:
                self._sure_at = generation

    def _start_committed(self, plans: list[Plan], letters: str) -> None:
        attempts = []
        for plan, letter in zip(plans, letters, strict=False):
            settings = plan.terms.settings
            if letter == "s":
                job_id = plan.job_id.decode()
                attempts.append(
                    Attempt(
                        plan.run_id,
                        job_id,
                        plan.fire_ms,
                        plan.run_flags,
                        settings.target,
                        settings,
                        plan.arguments,
                    )
                )
            elif plan.flags & PLAN_HERE:
                self._room.release(settings.target)
        self._executor.start(attempts)

    def _start_given(self, given: list[Given]) -> None:
        attempts = [Attempt.given(run) for run in given]
        for attempt in attempts:
            self._room.occupy(attempt.target)
        self._executor.start(attempts)
