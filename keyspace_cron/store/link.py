"""A small pool of connections to whichever server is the primary.

A command whose reply is lost is never sent again from here: it may have run, and only the caller knows
what to do about that.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from hiredis import pack_command
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, RedisError, ResponseError

from keyspace_cron.errors import StoreUnavailable
from keyspace_cron.store.failures import TurnedAway, explain
from keyspace_cron.store.primary import Address, Directory, new_connection
from keyspace_cron.store.url import RedisUrl

Argument = bytes | str | int | float
FOLLOW_S = 0.5
_MAX_CONNECTIONS = 16
# Renamed in redis-py 8.
_has_input = getattr(AbstractConnection, "can_read", None) or AbstractConnection.can_read_destructive


class Link:
    def __init__(self, url: RedisUrl, key: bytes, timeout_s: float) -> None:
        self.url = url
        self.generation = 0  # grows whenever the server may be another, or may have restarted
        self._timeout_s = timeout_s
        self._timeouts = 0
        self._directory = None if url.kind == "standalone" else Directory(url, key)
        self._address: Address | None = url.addresses[0] if url.addresses and not self._directory else None
        self._followed_s = -FOLLOW_S
        self._following = asyncio.Lock()
        self._turns = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._idle: list[tuple[AbstractConnection, float]] = []
        self._open: set[AbstractConnection] = set()

    async def call(self, *command: Argument) -> Any:
        """Send one command. An unknown script raises NoScriptError; every other failure is a StoreError."""
        packed = pack_command(command)  # type: ignore[arg-type]
        timeouts = self._timeouts
        async with self._turns:
            # A long line of callers is no outage; but in one, they must not each wait for it in turn.
            if self._timeouts != timeouts:
                raise explain(TimeoutError(), self.url)
            try:
                async with asyncio.timeout(self._timeout_s):
                    return await self._exchange_with_primary(packed)
            except TimeoutError as error:
                self._timeouts += 1
                await self._distrust()
                raise explain(error, self.url) from None

    @asynccontextmanager
    async def dedicated(self) -> AsyncIterator[AbstractConnection]:
        """A connection of the caller's own, which is closed under it if the primary changes."""
        await self._follow_if_due()
        try:
            async with asyncio.timeout(self._timeout_s):
                connection = await self._connect()
            try:
                yield connection
            finally:
                await self._discard(connection)
        except (RedisError, OSError) as error:
            raise explain(error, self.url) from None

    async def follow(self) -> None:
        """Ask where the primary is. One that was deposed may go on accepting writes, which are then lost."""
        if not self._directory:
            return
        async with self._following:
            if time.monotonic() - self._followed_s < FOLLOW_S:
                return
            address = await self._directory.find()
            self._followed_s = time.monotonic()
            if address != self._address:
                self._address = address
                await self._discard_all()

    async def close(self) -> None:
        await self._discard_all()
        if self._directory:
            await self._directory.close()

    async def _exchange_with_primary(self, packed: bytes) -> Any:
        while True:
            try:
                return await self._exchange(packed)
            except TurnedAway:
                if not self._directory:
                    raise
            await asyncio.sleep(0.02)

    async def _exchange(self, packed: bytes) -> Any:
        if self._directory:
            await self._follow_if_due()
        try:
            connection = await self._connection()
        except (RedisError, OSError) as error:
            await self._distrust()
            raise explain(error, self.url) from None
        try:
            await connection.send_packed_command(packed, check_health=False)
            reply = await connection.read_response()
        except (RedisError, OSError) as error:
            failure = explain(error, self.url)
            if isinstance(error, ResponseError) and not isinstance(failure, StoreUnavailable):
                self._release(connection)
                raise (error if isinstance(error, NoScriptError) else failure) from None
            await self._discard(connection)
            await self._distrust()
            if isinstance(failure, TurnedAway) and not self._directory:
                await self._discard_all()  # the name may lead to the new primary by now
            raise failure from None
        except BaseException:
            await self._discard(connection)
            raise
        self._release(connection)
        return reply

    async def _follow_if_due(self) -> None:
        """The sentinels being away or slow is no reason to leave a primary that answers."""
        if time.monotonic() - self._followed_s < 2 * FOLLOW_S or (self._address and self._following.locked()):
            return
        try:
            await self.follow()
        except StoreUnavailable:
            if not self._address:
                raise
            self._followed_s = time.monotonic()

    async def _connection(self) -> AbstractConnection:
        while self._idle:
            connection, used_s = self._idle.pop()
            try:
                # A server that closed an idle connection must not cost the caller a command.
                if time.monotonic() - used_s < 0.002 or not await _has_input(connection):
                    return connection
            except (RedisError, OSError):
                pass
            await self._discard(connection)
            self.generation += 1
        return await self._connect()

    async def _connect(self) -> AbstractConnection:
        while True:
            connection = new_connection(self.url, self._address)
            self._open.add(connection)
            try:
                await connection.connect()  # type: ignore[no-untyped-call]
            except BaseException:
                await self._discard(connection)
                raise
            if connection in self._open:
                return connection
            await self._discard(connection)  # the primary changed meanwhile

    def _release(self, connection: AbstractConnection) -> None:
        if connection in self._open:
            self._idle.append((connection, time.monotonic()))

    async def _discard(self, connection: AbstractConnection) -> None:
        self._open.discard(connection)
        await connection.disconnect(nowait=True)

    async def _discard_all(self) -> None:
        self.generation += 1
        self._idle.clear()
        for connection in list(self._open):
            await self._discard(connection)

    async def _distrust(self) -> None:
        """After a failure, start afresh: what broke one connection has likely broken the idle ones."""
        self.generation += 1
        self._followed_s = -FOLLOW_S
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            await self._discard(connection)
        if self._directory and not self._following.locked():
            await self._directory.ask_another()
