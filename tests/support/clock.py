"""Sets a namespace's clock, which the scripts read in place of Redis's own.

Key expiry ignores it, so while it is ahead, jobs are found by the sweep.
"""

from datetime import datetime

from keyspace_cron.timing.durations import parse_duration
from keyspace_cron.timing.instants import parse_instant

FROZEN, SHIFT = "clock_frozen_us", "clock_shift_us"


class MovableClock:
    """Make it before any client connects: one that has seen the real clock trusts its reading for a while."""

    def __init__(self, admin, namespace):
        self._admin = admin
        self._key = f"kcron:{{{namespace}}}:meta"
        admin.hset(self._key, SHIFT, 0)

    def set(self, instant: str | datetime):
        """Let time run on from that instant."""
        seconds, micros = self._admin.time()
        self._admin.hset(self._key, SHIFT, _micros(instant) - seconds * 10**6 - micros)
        self._admin.hdel(self._key, FROZEN)

    def freeze(self, instant: str | datetime):
        self._admin.hset(self._key, FROZEN, _micros(instant))

    def advance(self, duration):
        field = FROZEN if self._admin.hexists(self._key, FROZEN) else SHIFT
        self._admin.hincrby(self._key, field, round(parse_duration(duration).total_seconds() * 10**6))


def _micros(instant):
    return round(parse_instant(instant, "UTC").timestamp() * 1000) * 1000
