"""The chores that each renewal of the lease brings to light. Any node may do them; none has to."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from keyspace_cron.errors import InvalidInput
from keyspace_cron.store.session import Beat, Session

log = logging.getLogger("keyspace_cron")

# A node that starts just as an outage ends cannot know of it, so it lets the others check in first.
NEWCOMER_S = 1
REDECLARE_S = 5


class Janitor:
    def __init__(self, session: Session, declare: Callable[[], Awaitable[None]]) -> None:
        self._session = session
        self._declare = declare
        self._started_s = time.monotonic()
        self._roster: bytes | None = None  # as it was when this node last declared its jobs
        self._beat: Beat | None = None
        self._may_need_tidying = asyncio.Event()
        self._complaint = ""

    async def attend(self, beat: Beat) -> None:
        """Hand on the runs of dead nodes now. Slower chores are left to `run_once`."""
        self._beat = beat
        if beat.untidy or beat.roster != self._roster:
            self._may_need_tidying.set()
        if time.monotonic() - self._started_s >= NEWCOMER_S:
            for dead in beat.dead:
                if count := await self._session.reap(dead):
                    log.warning("a node's lease ran out; its %d runs are handed on, or end as lost", count)

    async def declare(self, beat: Beat) -> None:
        await self._declare()
        self._roster = beat.roster

    async def run_once(self) -> None:
        await self._may_need_tidying.wait()
        self._may_need_tidying.clear()
        beat = self._beat
        assert beat is not None
        if beat.roster != self._roster:
            try:
                await self.declare(beat)
            except InvalidInput as error:
                if str(error) != self._complaint:
                    log.error("some declared jobs cannot be stored again:\n%s", error)
                self._complaint = str(error)
                await asyncio.sleep(REDECLARE_S)
        while beat.untidy and await self._session.tidy():
            pass
