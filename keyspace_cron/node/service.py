"""The loop that every service of a node runs in."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from keyspace_cron.errors import KeyspaceCronError
from keyspace_cron.store.failures import LeaseGone

log = logging.getLogger("keyspace_cron")

RETRY_S = 0.2


class Trouble:
    """Whether any service is failing. An outage is logged when it starts and ends, not at each try."""

    def __init__(self) -> None:
        self._failed_s = 0.0
        self._said: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._said)

    def note(self, service: str, error: Exception) -> None:
        self._failed_s = time.monotonic()
        kind = type(error).__name__
        if kind not in self._said:
            self._said.add(kind)
            if isinstance(error, KeyspaceCronError):
                log.warning("scheduling is held up: %s", error)
            else:
                log.error("the %s met a bug, and will try again", service, exc_info=error)

    def redis_answered(self) -> None:
        """A service that still cannot work keeps trying, so a quiet spell means that all is well."""
        if self._said and time.monotonic() - self._failed_s > 3 * RETRY_S:
            self._said.clear()
            log.info("scheduling goes on")


async def keep_running(name: str, run_once: Callable[[], Awaitable[None]], trouble: Trouble) -> None:
    """Repeat until cancelled, or the lease is gone.

    Even a bug does not end it: inside someone's web service, nobody would notice that jobs had stopped.
    """
    while True:
        try:
            await run_once()
        except LeaseGone:
            raise
        except Exception as error:
            trouble.note(name, error)
            await asyncio.sleep(RETRY_S)
