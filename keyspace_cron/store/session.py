"""The scripts that a node calls, under one lease. Their contracts are atop the files in `lua/`."""

from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from keyspace_cron.store.records import RUN, RunState
from keyspace_cron.store.store import Store, pairs, text


class Claim(NamedTuple):
    take_ms: int
    next_ms: int  # the earliest fire that was not claimed
    next_job: bytes
    edits: int = 0
    ids: Sequence[bytes] = ()
    states: Sequence[bytes] = ()
    specs: Sequence[bytes | None] = ()
    definitions: Sequence[bytes] = ()

    def defined(self) -> dict[bytes, bytes]:
        return dict(pairs(self.definitions))


class Given(NamedTuple):
    """A run that Redis has started on this node."""

    id: str
    state: RunState
    call: bytes


class Beat(NamedTuple):
    roster: bytes
    dead: list[bytes]
    untidy: int
    cancels: list[bytes]
    jobs: int
    failing: int
    live_nodes: int
    oldest_wait_ms: int


def _given(flat: Sequence[bytes]) -> list[Given]:
    items = iter(flat)
    return [
        Given(name.decode(), RunState(*RUN.unpack(record)), call)
        for name, record, call in zip(items, items, items, strict=True)
    ]


class Session:
    """Every call raises LeaseGone once the node has been given up for dead."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.id = token_hex(5).encode()
        self._fence = 0

    async def join(
        self,
        name: str,
        lease_ms: int,
        manifest: str,
        report: bytes,
        epoch: bytes,
        waited: bool,
        since_us: int,
    ) -> bytes:
        arguments = (name, lease_ms, manifest, report, epoch, int(waited), since_us)
        return bytes(await self._store.run("join", self.id, *arguments))

    async def load_scripts(self) -> None:
        """Empty calls, so that the first run does not wait for Redis to compile anything."""
        await self.commit(0, "sweep", [])
        await self.finish([], [])

    async def beat(self, through: Store, report: bytes) -> Beat:
        return Beat(*await through.run("beat", self.id, report))

    async def claim(self, limit: int, *, sweep: bool, ahead_ms: int = 0) -> Claim:
        return Claim(*await self._store.run("claim", self.id, limit, int(sweep), ahead_ms))

    async def commit(self, edits: int, woken_by: str, plans_and_calls: Sequence[bytes]) -> str:
        return text(await self._store.run("commit", self.id, self._fence, edits, woken_by, *plans_and_calls))

    async def take(
        self, room: int, origin_room: int, rooms: Mapping[str, int]
    ) -> tuple[int, set[str], list[Given]]:
        reply: Any = await self._store.run(
            "take", self.id, self._fence, room, origin_room, orjson.dumps(rooms)
        )
        return reply[0], set(map(text, reply[1])), _given(reply[2])

    async def finish(self, run_ids: Sequence[str], results: Sequence[bytes]) -> None:
        await self._store.run("finish", self.id, *run_ids, *results)

    async def resync(self, known: Mapping[str, int]) -> list[Given]:
        self._fence += 1
        return _given(await self._store.run("resync", self.id, self._fence, orjson.dumps(known)))

    async def reap(self, dead: bytes) -> int:
        """Returns how many runs the dead node had."""
        total, more = 0, True
        while more:
            count, more = await self._store.run("reap", self.id, dead)
            total += count
        return total

    async def leave(self) -> None:
        await self.reap(self.id)

    async def tidy(self) -> bool:
        return bool(await self._store.run("tidy"))
