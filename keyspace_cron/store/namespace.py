"""One namespace on one Redis: runs its scripts, and keeps track of its clock."""

import math
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from copy import copy
from secrets import token_hex
from typing import Any, NamedTuple, Self

from redis.exceptions import NoScriptError

from keyspace_cron.errors import InvalidInput, StoreRefused
from keyspace_cron.store.migration import Migration
from keyspace_cron.store.redis import server
from keyspace_cron.store.redis.errors import Full, NeedsMigration
from keyspace_cron.store.redis.pool import Argument, PrimaryPool
from keyspace_cron.store.redis.url import RedisUrl
from keyspace_cron.store.schema import NEVER
from keyspace_cron.store.scripts import script
from keyspace_cron.text import safe_repr

EVICTION_CHECK_S = 5  # The policy can be changed while we are connected.


class WakeMessage(NamedTuple):
    """Tells a node to look sooner than it otherwise would. Nothing depends on its arrival."""

    beat: bool  # whether to send a heartbeat now, to learn of a cancel or a change of nodes
    take_ms: int  # when a waiting run may start
    due_ms: int  # when a job fires
    due_job: bytes
    review: bool = False  # whether a review is due
    is_own: bool = False  # whether it is meant for this node in particular, even if that stands by


class Clock:
    """The namespace's clock, as seen from here. The machine's own time of day decides nothing.

    It is Redis's clock, unless a test has set `clock_frozen_us` or `clock_shift_us` in the hash `meta`.
    """

    def __init__(self) -> None:
        self.round_trip_ms = math.inf  # the shortest of late
        self._ms_per_s = 1000  # 0 while it is frozen
        self._offset_ms = -math.inf
        self._read_at_s = -math.inf

    def observe(self, now_us: int, state: bytes, sent_s: float, received_s: float) -> None:
        """A script read the clock between two readings of ours. Move no further than that requires."""
        now_ms, rate = now_us / 1000, 0 if state == b"frozen" else 1000
        self._offset_ms = min(max(self._offset_ms, now_ms - received_s * rate), now_ms - sent_s * rate)
        self._ms_per_s = rate
        self._read_at_s = time.time() if state == b"real" else -math.inf  # A test may move it at any time.
        self.round_trip_ms = min(self.round_trip_ms * 1.01, (received_s - sent_s) * 1000)

    def catch_up_with(self, other: "Clock") -> None:
        """Take over another connection's reading, if only that one is recent."""
        if self.is_stale and not other.is_stale:
            self._offset_ms, self._ms_per_s = other._offset_ms, other._ms_per_s
            self._read_at_s = other._read_at_s

    def precise_ms(self) -> float:
        return time.monotonic() * self._ms_per_s + self._offset_ms

    def now_ms(self) -> int:
        return int(time.monotonic() * self._ms_per_s + self._offset_ms)

    @property
    def is_stale(self) -> bool:
        # This goes by the time of day, because the monotonic clock stands still while a machine is suspended.
        return abs(time.time() - self._read_at_s) > 2

    @property
    def local_lead_ms(self) -> float:
        """How far this machine's time of day is ahead of Redis's."""
        return time.time() * 1000 - self.precise_ms()


class Store:
    """The connection to a namespace. The modules beside this one call their scripts through it."""

    def __init__(self, url: RedisUrl, namespace: str, *, allow_eviction: bool = False, timeout_s: float = 5):
        if not isinstance(namespace, str) or not re.fullmatch(r"[\w.:-]{1,100}", namespace.strip()):
            fix = 'use up to 100 letters, digits and _ . : -, such as "shop"'
            raise InvalidInput.at("namespace", f"{safe_repr(namespace)} will not do; {fix}")
        self.url = url
        self.namespace = namespace.strip()
        self.allow_eviction = allow_eviction
        self.prefix = f"kcron:{{{self.namespace}}}:".encode()
        self.pool = PrimaryPool(url, self.prefix, timeout_s)
        self.clock = Clock()
        self.counted: Counter[str] = Counter()  # what the scripts run from here have added to the counters
        self.on_wake: Callable[[WakeMessage], None] | None = None  # told what the scripts run from here armed
        self.actor = "keyspace-cron"  # whom the audit names
        self._batch = ""
        self._eviction_checked_at = [-1, 0.0]  # a generation of the pool, and a period; copies share it
        self._migration = Migration(self._evaluate, self.pool, self.clock.now_ms)

    async def run(self, name: str, *arguments: Argument) -> Any:
        """Run a script, and return its answer. If need be, migrate the namespace or make room first."""
        while True:
            try:
                return await self._evaluate(name, *arguments)
            except NeedsMigration:
                await self._migration.run()
            except Full:
                if not await self.make_room():
                    raise

    def change(self, name: str, *arguments: Argument) -> Coroutine[Any, Any, Any]:
        """Run a script that writes to the audit."""
        return self.run(name, *arguments, f"{self._batch} {self.actor}")

    def acting_as(self, actor: str) -> Self:
        """The same connections, under another name in the audit."""
        store = copy(self)
        store.actor = actor
        return store

    def as_one_batch(self) -> Self:
        """The same connections, for changes that share an entry in the audit."""
        store = copy(self)
        store._batch = self._batch or token_hex(4)
        return store

    async def make_room(self) -> bool:
        """Remove a batch of finished jobs that succeeded, oldest first, and say whether there were any."""
        if await self._evaluate("jobs/tidy", "early") != b"more":
            return False
        await self._evaluate("namespace/collect_garbage")
        return True

    async def read(self, command: str, key: str, *arguments: Argument) -> Any:
        """Send one command that reads a key of the namespace."""
        return await self.run("namespace/read", command, key, *arguments)

    async def names_page(self, listing: str, after: str, limit: int) -> list[str]:
        """Some members of a sorted set that is in order of name."""
        start = f"({after}" if after else "-"
        return list(map(text, await self.read("ZRANGEBYLEX", listing, start, "+", "LIMIT", 0, limit)))

    async def names(self, listing: str, page_size: int = 5000) -> AsyncIterator[list[str]]:
        after = ""
        while page := await self.names_page(listing, after, page_size):
            yield page
            after = page[-1]

    async def ping(self) -> None:
        """Check that Redis answers and that the stored format is ours, and read the clock."""
        await self.read("EXISTS", "meta")

    async def now_ms(self) -> int:
        if self.clock.is_stale:
            await self.ping()
        return self.clock.now_ms()

    async def set_clock(self, now_ms: int) -> list[int]:
        """For tests. `lua/namespace/set_clock.lua` says what it returns."""
        reply: list[int] = await self.run("namespace/set_clock", now_ms)
        self.clock.observe(now_ms * 1000, b"frozen", 0, 0)
        return reply

    async def check_eviction(self) -> None:
        """Refuse a Redis that may evict jobs. Whatever stores something asks this first."""
        checked_at = [self.pool.generation, time.monotonic() // EVICTION_CHECK_S]
        if not self.allow_eviction and self._eviction_checked_at != checked_at:
            if risk := await server.eviction_risk(self.pool):
                raise StoreRefused(risk, server.EVICTION_FIX)
            self._eviction_checked_at[:] = checked_at

    async def close(self) -> None:
        await self.pool.close()

    async def _evaluate(self, name: str, *arguments: Argument) -> Any:
        source, sha = script(name)
        sent_s = time.monotonic()
        try:
            reply = await self.pool.call(b"EVALSHA", sha, 1, self.prefix, *arguments)
        except NoScriptError:
            sent_s = time.monotonic()
            reply = await self.pool.call(b"EVAL", source, 1, self.prefix, *arguments)
        now_us, clock_state, review, take_ms, due_ms, due_job, counted, answer = reply
        self.clock.observe(now_us, clock_state, sent_s, time.monotonic())
        for counter, amount in pairs(counted):
            self.counted[counter.decode()] += amount
        if self.on_wake and (due_ms < NEVER or take_ms < NEVER or review):
            self.on_wake(WakeMessage(False, take_ms, due_ms, due_job, bool(review), is_own=True))
        return answer


def pairs(flat: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    items = iter(flat)
    return zip(items, items, strict=True)


def text(stored: bytes) -> str:
    return stored.decode(errors="replace")
