"""Waiting for an instant on Redis's clock that others may bring forward."""

import asyncio

from keyspace_cron.store.clock import Clock
from keyspace_cron.store.records import NEVER


class Alarm:
    def __init__(self, clock: Clock, at_ms: int = NEVER) -> None:
        self.at_ms = at_ms
        self._clock = clock
        self._sleeper: asyncio.Future[None] | None = None

    def bring_forward(self, at_ms: int) -> None:
        if at_ms < self.at_ms or self.left_ms() <= 0:  # the latter if Redis's clock has stepped
            self.at_ms = min(at_ms, self.at_ms)
            self.interrupt()

    def interrupt(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    def left_ms(self) -> float:
        return self.at_ms - self._clock.precise_ms()

    async def nap(self, most_ms: float) -> None:
        """Sleep that long, or until interrupted."""
        loop = asyncio.get_running_loop()
        self._sleeper = loop.create_future()
        timer = loop.call_later(min(max(most_ms, 1), 60_000) / 1000, self.interrupt)
        try:
            await self._sleeper
        finally:
            timer.cancel()

    async def ring(self) -> None:
        """Wait for the instant, then unset the alarm."""
        while (left_ms := self.left_ms()) > 0:
            await self.nap(left_ms)
        self.at_ms = NEVER
