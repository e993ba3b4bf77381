"""Moves the time that the scripts of this process see, for one namespace, on a real Redis.

Key expiry ignores it, so while it is ahead, jobs are found by the sweep.
"""

from datetime import datetime

from keyspace_cron.store import scripts, store
from keyspace_cron.store.clock import Clock
from keyspace_cron.timing.durations import parse_duration
from keyspace_cron.timing.instants import parse_instant

_REAL = b"local now_us = time[1] * 1000000 + time[2]\n"
_MOVED = b"""local moved = call("HMGET", "clock:" .. prefix, "frozen_us", "shift_us")
local now_us = tonumber(moved[1]) or time[1] * 1000000 + time[2] + (tonumber(moved[2]) or 0)
"""


class MovableClock:
    def __init__(self, admin, namespace, monkeypatch):
        self._admin = admin
        self._key = f"clock:kcron:{{{namespace}}}:"
        self._scripts = {}
        monkeypatch.setattr(store, "script", self._script)
        monkeypatch.setattr(Clock, "is_stale", True)

    def set(self, instant: str | datetime):
        """Let time run on from that instant."""
        seconds, micros = self._admin.time()
        self._admin.hset(self._key, "shift_us", _micros(instant) - seconds * 10**6 - micros)
        self._admin.hdel(self._key, "frozen_us")

    def freeze(self, instant: str | datetime):
        self._admin.hset(self._key, "frozen_us", _micros(instant))

    def advance(self, duration):
        field = "frozen_us" if self._admin.hexists(self._key, "frozen_us") else "shift_us"
        self._admin.hincrby(self._key, field, round(parse_duration(duration).total_seconds() * 10**6))

    def _script(self, name):
        if name not in self._scripts:
            source = scripts.script(name).source
            assert _REAL in source
            self._scripts[name] = scripts.Script.of(source.replace(_REAL, _MOVED))
        return self._scripts[name]


def _micros(instant):
    return round(parse_instant(instant, "UTC").timestamp() * 1000) * 1000
