"""Finds the server that holds a namespace, and opens connections.

A namespace is one Cluster slot, so every kind of deployment comes down to one address that may change.
"""

import asyncio
from inspect import signature
from typing import Any

from redis.asyncio.connection import AbstractConnection, Connection, SSLConnection, UnixDomainSocketConnection
from redis.crc import key_slot
from redis.exceptions import RedisError

from keyspace_cron.errors import StoreError, StoreRefused, StoreUnavailable
from keyspace_cron.store.failures import explain
from keyspace_cron.store.url import RedisUrl

Address = tuple[str, int]
_ASK_TIMEOUT_S = 2
# CLIENT SETINFO costs a round trip, and fills the ACL log for a limited user. Its switch was renamed.
_HAS_DRIVER_INFO = "driver_info" in signature(AbstractConnection.__init__).parameters
_ANONYMOUS = {"driver_info": None} if _HAS_DRIVER_INFO else {"lib_name": None, "lib_version": None}


def new_connection(url: RedisUrl, address: Address | None, *, sentinel: bool = False) -> AbstractConnection:
    """Not yet connected. Defaults differ between redis-py versions, and deadlines are the caller's."""
    options: dict[str, Any] = {
        **_ANONYMOUS,
        "protocol": 2,
        "socket_timeout": None,
        "socket_connect_timeout": None,
        "socket_read_size": 1 << 18,
        "db": 0 if sentinel else url.db,
        "username": url.sentinel_username if sentinel else url.username,
        "password": url.sentinel_password if sentinel else url.password,
    }
    if address is None:
        return UnixDomainSocketConnection(path=url.socket_path or "", **options)
    options |= {"host": address[0], "port": address[1], "socket_keepalive": True}
    return SSLConnection(**options, **url.tls) if url.tls else Connection(**options)


class Directory:
    """Asks the sentinels, or the nodes of a Cluster, where the primary is."""

    def __init__(self, url: RedisUrl, key: bytes) -> None:
        self._url = url
        self._slot = key_slot(key)
        self._informants = list(url.addresses)
        self._connection: AbstractConnection | None = None  # to the first informant

    async def find(self) -> Address:
        failures: list[StoreError] = []
        for _ in range(len(self._informants) + 1):  # one more, since a kept connection may have gone stale
            try:
                async with asyncio.timeout(_ASK_TIMEOUT_S):
                    return await self._ask()
            except StoreError as error:
                failures.append(error)
            except (RedisError, OSError) as error:
                failures.append(explain(error, self._url))
            await self.ask_another()
        raise next((error for error in failures if isinstance(error, StoreRefused)), failures[-1])

    async def ask_another(self) -> None:
        """An informant that is cut off from the rest would give the same old answer for ever."""
        await self.close()
        self._informants.append(self._informants.pop(0))

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.disconnect(nowait=True)

    async def _ask(self) -> Address:
        informant, service = self._informants[0], self._url.service
        connection = self._connection or new_connection(self._url, informant, sentinel=service is not None)
        self._connection = connection
        if service:
            await connection.send_command("SENTINEL", "get-master-addr-by-name", service)
            if not (found := await connection.read_response()):
                raise StoreRefused(f'the sentinels know no primary named "{service}"; check the URL\'s path')
            return found[0].decode(), int(found[1])

        await connection.send_command("CLUSTER", "SLOTS")
        owner = None
        for first, last, *servers in await connection.read_response():
            addresses = [((host or b"").decode() or informant[0], port) for host, port, *_ in servers]
            self._informants += [address for address in addresses if address not in self._informants]
            if first <= self._slot <= last:
                owner = addresses[0]
        if owner is None:
            raise StoreUnavailable(f"no node of the Cluster at {self._url} serves slot {self._slot}")
        return owner
