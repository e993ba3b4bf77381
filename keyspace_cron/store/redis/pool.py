"""A small pool of connections to whichever server is the primary.

A namespace is one Cluster slot, so every kind of deployment comes down to one address that may change.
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
from redis.crc import key_slot
from redis.exceptions import AuthenticationError, NoScriptError, RedisError, ResponseError

from keyspace_cron.errors import StoreError, StoreRefused, StoreUnavailable
from keyspace_cron.store.redis.connection import Address, Connector
from keyspace_cron.store.redis.errors import Closed, TurnedAway, Unsupported, explain
from keyspace_cron.store.redis.url import RedisUrl

Argument = bytes | str | int | float

FOLLOW_S = 0.5  # how long an answer about the primary's address counts as fresh
_ASK_TIMEOUT_S = 2
_MAX_CONNECTIONS = 16
_UNSUPPORTED_S = 60  # how long a command that made the server hang up is not sent again
_OTHER_LOOP = (
    "this Client or Scheduler has connections on another event loop; close it before that loop ends, "
    "or give each loop its own. With FastAPI, write `with TestClient(app)`, "
    "and for a simulated node use httpx.AsyncClient with ASGITransport"
)
# redis-py 8 renamed this method.
_has_input = getattr(AbstractConnection, "can_read", None) or AbstractConnection.can_read_destructive


class PrimaryFinder:
    """Asks the sentinels, or the nodes of a Cluster, where the primary is."""

    def __init__(self, url: RedisUrl, key: bytes, connector: Connector) -> None:
        self._url = url
        self._connector = connector
        self._sentinels_share_credentials = False
        self._has_answered = False
        self._slot = key_slot(key)
        self._sources = list(url.addresses)
        self._connection: AbstractConnection | None = None  # to the first of the sources

    async def find(self) -> Address:
        failures: list[StoreError] = []
        # The first source is asked twice, because the connection that was kept to it may have gone stale.
        for _ in range(len(self._sources) + 1):
            try:
                async with asyncio.timeout(_ASK_TIMEOUT_S):
                    address = await self._ask()
                self._has_answered = True
                return address
            except StoreError as error:
                failures.append(error)
            except (RedisError, OSError) as error:
                failures.append(explain(error, self._url, has_answered=self._has_answered))
                # Sentinels that want a password, and have none in the URL, get the one that changes.
                if isinstance(error, AuthenticationError) and not self._url.sentinel_password:
                    self._sentinels_share_credentials = self._url.credentials is not None
            await self.ask_another()
        raise next((error for error in failures if isinstance(error, StoreRefused)), failures[-1])

    async def ask_another(self) -> None:
        """Move on to the next source. One that is cut off from the rest would never change its answer."""
        await self.close()
        self._sources.append(self._sources.pop(0))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def _open(self, source: Address) -> AbstractConnection:
        url = self._url
        has_own_login = url.service and not self._sentinels_share_credentials
        login = (url.sentinel_username, url.sentinel_password) if has_own_login else None
        return await self._connector.open(source, 0, login)

    async def _ask(self) -> Address:
        source, service = self._sources[0], self._url.service
        connection = self._connection or await self._open(source)
        self._connection = connection
        if service:
            await connection.send_command("SENTINEL", "get-master-addr-by-name", service)
            if not (found := await connection.read_response()):
                raise StoreRefused(f'the sentinels know no primary named "{service}"', "check the URL's path")
            return found[0].decode(), int(found[1])

        await connection.send_command("CLUSTER", "SLOTS")
        owner = None
        for first, last, *servers in await connection.read_response():
            addresses = [((host or b"").decode() or source[0], port) for host, port, *_ in servers]
            self._sources += [address for address in addresses if address not in self._sources]
            if first <= self._slot <= last:
                owner = addresses[0]
        if owner is None:
            raise StoreUnavailable(f"no node of the Cluster at {self._url} serves slot {self._slot}")
        return owner


class PrimaryPool:
    """Sends commands to the primary, over connections that it opens on demand."""

    def __init__(self, url: RedisUrl, key: bytes, timeout_s: float) -> None:
        self.url = url
        self.generation = 0  # grows whenever the server may be another, or may have restarted
        self._timeout_s = timeout_s
        self._timeouts = 0
        self._has_answered = False
        self._discards = 0  # how often all connections were closed
        self._connector = Connector(url)
        self._finder = None if url.kind == "standalone" else PrimaryFinder(url, key, self._connector)
        self._address: Address | None = url.addresses[0] if url.addresses and not self._finder else None
        self._followed_s = -FOLLOW_S
        self._loop: asyncio.AbstractEventLoop | None = None
        self._following = asyncio.Lock()
        self._turns = asyncio.Semaphore(_MAX_CONNECTIONS)
        self._idle: list[tuple[AbstractConnection, float]] = []
        self._open: set[AbstractConnection] = set()
        self._unsupported_until_s: dict[Argument, float] = {}

    async def call(self, *command: Argument) -> Any:
        """Send one command. An unknown script raises NoScriptError; every other failure is a StoreError."""
        self._move_to_this_loop()
        packed = pack_command(command)  # type: ignore[arg-type]
        if self.url.credentials and not self.url.credentials.last:
            await self.url.credentials.wait_for_first()
        timeouts = self._timeouts
        async with self._turns:
            # The wait for a connection has no deadline, because a long line of callers is not an outage.
            # But once a command has timed out, those in line fail too, instead of each timing out in turn.
            if self._timeouts != timeouts:
                raise explain(TimeoutError(), self.url)
            try:
                async with asyncio.timeout(self._timeout_s):
                    return await self._exchange_with_primary(packed)
            except TimeoutError as error:
                self._timeouts += 1
                await self._reset()
                raise self._explain(error) from None

    async def call_optional(self, *command: Argument) -> Any:
        """Send a command that is safe to repeat, and that we can do without."""
        async with self.optional(*command):
            return await self.call(*command)

    @asynccontextmanager
    async def optional(self, *command: Argument) -> AsyncIterator[None]:
        """For a block that sends `command`: tell a proxy that hangs up on it from a Redis that is away."""
        name = command[0]
        if time.monotonic() >= self._unsupported_until_s.get(name, 0):
            try:
                yield
                return
            except Closed:
                if not await self._hangs_up_on(command):
                    raise
            self._unsupported_until_s[name] = time.monotonic() + _UNSUPPORTED_S
        raise Unsupported(f"the server at {self.url} closes the connection on {name!s}")

    @asynccontextmanager
    async def dedicated(self) -> AsyncIterator[AbstractConnection]:
        """A connection of the caller's own, which the pool closes if the primary changes."""
        self._move_to_this_loop()
        await self._follow_if_due()
        try:
            async with asyncio.timeout(self._timeout_s):
                connection = await self._connect()
            try:
                yield connection
            finally:
                await self._discard(connection)
        except (RedisError, OSError) as error:
            raise self._explain(error) from None

    async def follow(self) -> None:
        """Ask where the primary is. One that was deposed may go on accepting writes, which are then lost."""
        if not self._finder:
            return
        async with self._following:
            if time.monotonic() - self._followed_s < FOLLOW_S:
                return
            address = await self._finder.find()
            self._followed_s = time.monotonic()
            if address != self._address:
                self._address = address
                await self._discard_all()

    async def close(self) -> None:
        self._move_to_this_loop()
        await self._discard_all()
        if self._finder:
            await self._finder.close()

    def _move_to_this_loop(self) -> None:
        """Connections and locks belong to one event loop, so only a pool that has none open can move."""
        if (loop := asyncio.get_running_loop()) is not self._loop:
            if self._open:
                raise RuntimeError(_OTHER_LOOP)
            if self._loop:
                self._following, self._turns = asyncio.Lock(), asyncio.Semaphore(_MAX_CONNECTIONS)
            self._loop = loop

    async def _hangs_up_on(self, command: tuple[Argument, ...]) -> bool:
        """Whether a connection that has just answered a ping is closed when it sends `command`."""
        answered = False
        try:
            async with self.dedicated() as connection, asyncio.timeout(self._timeout_s):
                for words in (("PING",), command):
                    await connection.send_command(*words)
                    await connection.read_response()
                    answered = True
        except StoreError as error:
            return answered and isinstance(error, Closed)
        return False

    async def _exchange_with_primary(self, packed: bytes) -> Any:
        """Wait out a failover. Only a command that certainly did not run is offered again."""
        while True:
            try:
                return await self._exchange(packed)
            except TurnedAway:
                if not self._finder:
                    raise
            await asyncio.sleep(0.02)

    async def _exchange(self, packed: bytes) -> Any:
        if self._finder:
            await self._follow_if_due()
        try:
            connection = await self._connection()
        except (RedisError, OSError) as error:
            await self._reset()
            raise self._explain(error) from None
        try:
            await connection.send_packed_command(packed, check_health=False)
            reply = await connection.read_response()
        except (RedisError, OSError) as error:
            failure = self._explain(error)
            if isinstance(error, ResponseError) and not isinstance(failure, StoreUnavailable):
                self._release(connection)
                raise (error if isinstance(error, NoScriptError) else failure) from None
            await self._discard(connection)
            await self._reset()
            if isinstance(failure, TurnedAway) and not self._finder:
                await self._discard_all()  # The host name may lead to the new primary by now.
            raise failure from None
        except BaseException:
            await self._discard(connection)
            raise
        self._release(connection)
        return reply

    async def _follow_if_due(self) -> None:
        """Refresh an old address. If the sentinels are away or slow, go on using the one that we have."""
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
            discards = self._discards
            connection = await self._connector.open(self._address, self.url.db)
            if self._discards == discards:
                self._open.add(connection)
                return connection
            await self._discard(connection)  # The primary changed while we were connecting.

    def _explain(self, error: Exception) -> StoreError:
        return explain(error, self.url, has_answered=self._has_answered)

    def _release(self, connection: AbstractConnection) -> None:
        self._has_answered = True
        if connection in self._open:
            self._idle.append((connection, time.monotonic()))

    async def _discard(self, connection: AbstractConnection) -> None:
        self._open.discard(connection)
        await connection.disconnect(nowait=True)

    async def _discard_all(self) -> None:
        self.generation += 1
        self._discards += 1
        self._idle.clear()
        for connection in list(self._open):
            await self._discard(connection)

    async def _reset(self) -> None:
        """After a failure, start afresh: what broke one connection has likely broken the idle ones."""
        self.generation += 1
        self._followed_s = -FOLLOW_S
        idle, self._idle = self._idle, []
        for connection, _ in idle:
            await self._discard(connection)
        if self._finder and not self._following.locked():
            await self._finder.ask_another()
