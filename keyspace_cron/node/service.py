"""What the services of a node share: the loop that each runs in, and an alarm to wait on."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from keyspace_cron.errors import KeyspaceCronError
from keyspace_cron.store import NEVER, Clock, LeaseGone

log = logging.getLogger("keyspace_cron")

RETRY_S = 0.2


class OutageLog:
    """Knows whether any service is failing. It logs when an outage starts and ends, not at each try."""

    def __init__(self) -> None:
        self._failed_s = 0.0
        self._logged: set[type[Exception]] = set()

    @property
    def is_ongoing(self) -> bool:
        return bool(self._logged)

    def note(self, service: str, error: Exception) -> None:
        self._failed_s = time.monotonic()
        if type(error) not in self._logged:
            self._logged.add(type(error))
            if isinstance(error, KeyspaceCronError):
                log.warning("scheduling is held up: %s", error)
            else:
                log.error("the %s met a bug, and will try again", service, exc_info=error)

    def redis_answered(self) -> None:
        """A service that still cannot work keeps failing, so a quiet spell means that all is well."""
        if self._logged and time.monotonic() - self._failed_s > 3 * RETRY_S:
            self._logged.clear()
            log.info("scheduling goes on")


async def keep_running(name: str, run_once: Callable[[], Awaitable[None]], outages: OutageLog) -> None:
    """Repeat a service until it is cancelled or the lease is gone.

    Even a bug does not end it: inside someone's web service, nobody would notice that jobs had stopped.
    """
    while True:
        try:
            await run_once()
        except LeaseGone:
            raise
        except Exception as error:
            outages.note(name, error)
            await asyncio.sleep(RETRY_S)


class Alarm:
    """An instant on Redis's clock that one task waits for, and others may bring forward."""

    def __init__(self, clock: Clock, at_ms: int = NEVER) -> None:
        self.at_ms = at_ms
        self._clock = clock
        self._sleeper: asyncio.Future[None] | None = None

    def bring_forward(self, at_ms: int) -> None:
        # The sleeper is also woken if the instant has passed, as happens when Redis's clock jumps forward.
        if at_ms < self.at_ms or self.left_ms() <= 0:
            self.at_ms = min(at_ms, self.at_ms)
            self.interrupt()

    def interrupt(self) -> None:
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    def left_ms(self) -> float:
        return self.at_ms - self._clock.precise_ms()

    async def sleep(self, most_ms: float) -> None:
        """Sleep that long, or until interrupted."""
        loop = asyncio.get_running_loop()
        self._sleeper = loop.create_future()
        timer = loop.call_later(min(max(most_ms, 1), 60_000) / 1000, self.interrupt)
        try:
            await self._sleeper
        finally:
            timer.cancel()

    async def wait(self) -> None:
        """Wait for the instant, and then unset the alarm."""
        while (left_ms := self.left_ms()) > 0:
            await self.sleep(left_ms)
        self.at_ms = NEVER
