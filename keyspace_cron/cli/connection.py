"""Which Redis a command talks to, and the decorator that hands it a client.

The client and the store are imported on use, so that `check` and `next` start without them.
"""

import inspect
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import uvloop

from keyspace_cron.cli.parameters import AllowEviction, Namespace, Redis, keyword, set_parameters
from keyspace_cron.errors import InvalidInput

if TYPE_CHECKING:
    from keyspace_cron.store.redis.private import PrivateRedis

PRIVATE_NAMESPACE = "default"
_OPTIONS = (
    keyword("redis", Redis),
    keyword("namespace", Namespace),
    keyword("allow_eviction", AllowEviction, False),
)


class Location(NamedTuple):
    url: str
    namespace: str
    private: "PrivateRedis | None" = None


@contextmanager
def locate_redis(redis: str | None, namespace: str | None, *, create: bool = False) -> Iterator[Location]:
    """The server that was named, or else the folder's private one, which `create` allows to be new."""
    from keyspace_cron.store.redis.private import DEFAULT_FOLDER, PrivateRedis, find_private

    # An empty --redis is a script's unset variable, and must not mean the private server.
    if redis is not None:
        if namespace is None:
            # REDIS_URL may be set for another program, so the user may not know where the URL came from.
            origin = " (here from REDIS_URL)" if redis == os.environ.get("REDIS_URL") else ""
            raise InvalidInput(
                f"a Redis URL{origin} needs a namespace, so that two services never mix; "
                "add --namespace NAME or set KEYSPACE_CRON_NAMESPACE"
            )
        yield Location(redis, namespace)
        return
    namespace = PRIVATE_NAMESPACE if namespace is None else namespace
    if not create and (url := find_private()):
        yield Location(url, namespace)
    elif create or DEFAULT_FOLDER.is_dir():
        with PrivateRedis() as private:
            yield Location(private.url, namespace, private)
    else:
        raise InvalidInput(
            "no Redis is named, and this folder has no private one; "
            "give --redis URL and --namespace NAME, or start `keyspace-cron run` here first"
        )


def connected(function: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., int | None]:
    """Make a command of `async def function(client, ...)`, with the options that say where Redis is."""

    async def call(location: Location, allow_eviction: bool, options: dict[str, Any]) -> int | None:
        from keyspace_cron.client.client import Client

        client = Client(location.url, namespace=location.namespace, allow_eviction=allow_eviction)
        try:  # It connects on first use, so bad input is reported as such even while Redis is away.
            return await function(client, **options)
        finally:
            await client.close()

    def command(redis: str | None, namespace: str | None, allow_eviction: bool, **options: Any) -> int | None:
        with locate_redis(redis, namespace) as location:
            return uvloop.run(call(location, allow_eviction, options))

    _, *own = inspect.signature(function).parameters.values()
    set_parameters(command, [*own, *_OPTIONS])
    command.__doc__ = function.__doc__
    return command
