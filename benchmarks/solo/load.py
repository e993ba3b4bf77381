"""Other traffic beside a node, from a process of its own and at a steady pace."""

import asyncio
import itertools
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from benchmarks.harness import Trial, require
from benchmarks.systems.serve import NAMESPACE, REDIS_URL, Adapter, serve
from keyspace_cron import Client

Step = Callable[[int], Awaitable[None]]


class Traffic:
    """Repeats one of the steps of `Load`, `per_s` times a second, for the length of a `with` block."""

    def __init__(self, trial: Trial, kind: str, per_s: float, lanes: int = 1, **options: Any) -> None:
        self._process = trial.spawn(sys.executable, "-m", "benchmarks.solo.load")
        self._process("prepare", kind=kind, **options)
        self._pace = {"per_s": per_s, "lanes": lanes}

    def begin(self) -> None:
        self._process("begin", **self._pace)
        self._began_s, self.is_going = time.monotonic(), True

    def end(self, *_: object) -> None:
        lasted_s, self.is_going = time.monotonic() - self._began_s, False
        self.took_s: list[float] = self._process("end")
        self.per_s = len(self.took_s) / lasted_s

    __enter__, __exit__ = begin, end

    def check_pace(self) -> None:
        share = self.per_s / self._pace["per_s"]
        require(share >= 0.9, f"the other traffic reached only {share:.0%} of its pace")


class Load(Adapter):
    async def prepare(self, kind: str, **options: Any) -> None:
        self.step: Step = await getattr(self, kind)(**options)
        self.took_s: list[float] = []

    async def begin(self, per_s: float, lanes: int) -> None:
        began_s, numbers, self.going = time.monotonic(), itertools.count(), True

        async def lane() -> None:
            for n in numbers:
                await asyncio.sleep(began_s + n / per_s - time.monotonic())
                if not self.going:
                    return
                sent_s = time.perf_counter()
                await self.step(n)
                self.took_s.append(time.perf_counter() - sent_s)

        self.lanes = asyncio.gather(*(lane() for _ in range(lanes)))

    async def end(self) -> list[float]:
        self.going = False
        await self.lanes
        return self.took_s

    async def commands(self, line: str, reply: str, count: int = 1) -> Step:
        """Send Redis `count` inline commands, each with a new number for `{}`. redis-py costs more."""
        place = urlsplit(REDIS_URL)
        reader, writer = await asyncio.open_connection(place.hostname, place.port)
        expected = f"{reply}\r\n".encode() * count

        async def step(n: int) -> None:
            writer.write("\r\n".join([*map(line.format, range(n * count, (n + 1) * count)), ""]).encode())
            require(await reader.readexactly(len(expected)) == expected, f"Redis refused {line}")

        return step

    async def edits(self, ids: list[str]) -> Step:
        client = await self.stack.enter_async_context(Client(REDIS_URL, namespace=NAMESPACE))

        async def step(n: int) -> None:
            outcome = await client.edit(ids[n % len(ids)], {"every": f"{10_000 + n}s", "cron": None})
            require(outcome == "changed", f"an edit left its job {outcome}")

        return step

    async def pages(self, login: str, urls: list[str]) -> Step:
        jar = aiohttp.CookieJar(unsafe=True)  # Or it would refuse the cookie of an IP address.
        session = await self.stack.enter_async_context(aiohttp.ClientSession(cookie_jar=jar))
        await (await session.get(login)).read()

        async def step(n: int) -> None:
            reply = await session.get(urls[n % len(urls)], allow_redirects=False)
            require(await reply.read() and reply.status == 200, f"{reply.url} gave {reply.status}")

        return step


if __name__ == "__main__":
    serve(Load())
