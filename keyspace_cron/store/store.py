"""One namespace on one Redis: runs its scripts, and keeps track of Redis's clock."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from redis.exceptions import NoScriptError

from keyspace_cron.errors import InvalidInput
from keyspace_cron.store.clock import Clock
from keyspace_cron.store.link import Argument, Link
from keyspace_cron.store.records import NEVER
from keyspace_cron.store.scripts import script
from keyspace_cron.store.url import RedisUrl
from keyspace_cron.text import safe_repr


class Store:
    def __init__(self, url: RedisUrl, namespace: str, timeout_s: float = 5) -> None:
        if not isinstance(namespace, str) or not re.fullmatch(r"[\w.:-]{1,100}", namespace.strip()):
            fix = 'use up to 100 letters, digits and _ . : -, such as "shop"'
            raise InvalidInput.at("namespace", f"{safe_repr(namespace)} will not do; {fix}")
        self.url = url
        self.namespace = namespace.strip()
        self.prefix = f"kcron:{{{self.namespace}}}:".encode()
        self.link = Link(url, self.prefix, timeout_s)
        self.clock = Clock()
        self.counted: Counter[str] = Counter()  # what the scripts run from here added to the counters
        # Told of the earliest fire that a script armed, its job, and when waiting runs may start.
        self.on_news: Callable[[int, bytes, int], None] | None = None

    async def run(self, name: str, *arguments: Argument) -> Any:
        source, sha = script(name)
        sent_s = time.monotonic()
        try:
            reply = await self.link.call(b"EVALSHA", sha, 1, self.prefix, *arguments)
        except NoScriptError:
            sent_s = time.monotonic()
            reply = await self.link.call(b"EVAL", source, 1, self.prefix, *arguments)
        now_us, due_ms, due_job, take_ms, counted, answer = reply
        self.clock.observe(now_us, sent_s, time.monotonic())
        for counter, amount in pairs(counted):
            self.counted[counter.decode()] += amount
        if self.on_news and (due_ms < NEVER or take_ms < NEVER):
            self.on_news(due_ms, due_job, take_ms)
        return answer

    async def hello(self) -> None:
        """Check that Redis answers, and that the stored format is ours."""
        await self.run("hello")

    async def now_ms(self) -> int:
        if self.clock.is_stale:
            await self.hello()
        return self.clock.now_ms()

    async def close(self) -> None:
        await self.link.close()


def pairs(flat: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    items = iter(flat)
    return zip(items, items, strict=True)


def text(stored: bytes) -> str:
    return stored.decode(errors="replace")
