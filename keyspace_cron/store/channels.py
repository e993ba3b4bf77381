"""The two channels that a node listens on: Redis's expiry events, and news from other clients."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from redis.asyncio.connection import AbstractConnection

from keyspace_cron.errors import StoreRefused, StoreUnavailable
from keyspace_cron.store.store import Store

PING_AFTER_S = 3.5
PONG_WITHIN_S = 1.5


class News(NamedTuple):
    beat: bool  # whether to renew the lease now, to learn of a cancel or a change of nodes
    take_ms: int
    due_ms: int
    due_job: bytes

    @classmethod
    def parse(cls, message: bytes) -> "News":
        beat, take_ms, due_ms, due_job = message.split(b" ", 3)
        return cls(beat == b"1", int(take_ms), int(due_ms), due_job)


class Subscription:
    def __init__(self, connection: AbstractConnection) -> None:
        self._connection = connection

    async def message(self) -> bytes:
        """The next message. Only a ping with a deadline can tell a quiet channel from a dead one."""
        while True:
            reply = await self._connection.read_response(timeout=PING_AFTER_S)
            if reply is None:
                await self._connection.send_command("PING", check_health=False)
                reply = await self.reply()
            if reply[0] == b"message":
                return bytes(reply[2])

    async def reply(self) -> list[bytes]:
        reply: list[bytes] | None = await self._connection.read_response(timeout=PONG_WITHIN_S)
        if reply is None:
            raise StoreUnavailable("the subscription went silent, and did not answer a ping")
        return reply


def expiry_channel(store: Store) -> bytes:
    return b"__keyevent@%d__:expired" % store.url.db


def news_channel(store: Store) -> bytes:
    return store.prefix + b"wake"


def timer_key(store: Store, job_id: bytes = b"") -> bytes:
    return store.prefix + b"timer:" + job_id


@asynccontextmanager
async def subscribe(store: Store, channel: bytes) -> AsyncIterator[Subscription]:
    """Leaving closes the connection, which also drops any backlog of messages."""
    async with store.link.dedicated() as connection:
        await connection.send_command("SUBSCRIBE", channel)
        subscription = Subscription(connection)
        await subscription.reply()
        yield subscription


async def nudge(store: Store, job_id: bytes) -> bool:
    """Make Redis notice that a timer has expired. Returns whether it is in fact still alive."""
    return bool(await store.link.call(b"TOUCH", timer_key(store, job_id)))


async def expire_probe(store: Store) -> None:
    """Cause one expiry event, with the timer key that no job can have."""
    with suppress(StoreRefused):  # a full Redis
        await store.link.call("SET", timer_key(store), "1", "PX", 1)
        await asyncio.sleep(0.003)
        await nudge(store, b"")


async def events_arrive(store: Store) -> bool:
    """Whether this server really sends expiry events to this user."""
    with suppress(StoreRefused):
        async with subscribe(store, expiry_channel(store)) as subscription:
            await expire_probe(store)
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    while await subscription.message() != timer_key(store):
                        pass
                    return True
    return False
