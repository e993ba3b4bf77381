"""The client's connection, and the checks that its operations share."""

from typing import Self

from keyspace_cron.errors import InvalidInput, NotFound
from keyspace_cron.store.server import check_eviction
from keyspace_cron.store.store import Store
from keyspace_cron.store.url import parse_redis_url
from keyspace_cron.text import safe_repr


class Connected:
    def __init__(self, url: str, *, namespace: str, allow_eviction: bool = False) -> None:
        """Connects on first use. `allow_eviction` accepts a Redis that may throw jobs away when full."""
        self.store = Store(parse_redis_url(url), namespace)
        self._allow_eviction = allow_eviction
        self._checked_generation = -1

    @property
    def namespace(self) -> str:
        return self.store.namespace

    @property
    def url(self) -> str:
        """Where it connects, without the password."""
        return str(self.store.url)

    async def __aenter__(self) -> Self:
        try:
            await self.ping()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def ping(self) -> None:
        """Raise a StoreError unless Redis answers, and holds data that this release can read."""
        await self.store.hello()

    async def close(self) -> None:
        await self.store.close()

    async def check_eviction(self) -> None:
        """Refuse a Redis that may evict jobs. Every write that stores something asks this first."""
        if not self._allow_eviction and self._checked_generation != self.store.link.generation:
            await check_eviction(self.store)
            self._checked_generation = self.store.link.generation


def clean(name: object, place: str = "id") -> str:
    """A name to look something up by, spelt as it would have been stored."""
    if not isinstance(name, str):
        raise InvalidInput.at(place, f"must be text, not {safe_repr(name)}")
    # Names are stored without the spaces around them, but ids are stored exactly.
    return (name if place in ("id", "cursor") else name.strip()).encode(errors="replace").decode()


def missing(kind: str, name: str) -> NotFound:
    return NotFound(f"there is no {kind} {safe_repr(name)}")


def within(place: str, number: int, lowest: int, highest: int) -> int:
    if not lowest <= number <= highest:
        raise InvalidInput.at(place, f"{safe_repr(number)} is not from {lowest} to {highest}")
    return number
