"""Which Redis a command talks to, and the decorator that hands it a client."""

import inspect
import os
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import uvloop

from keyspace_cron.cli.options import AllowEviction, Namespace, Redis, keyword, set_parameters
from keyspace_cron.client.client import Client
from keyspace_cron.errors import InvalidInput
from keyspace_cron.store.private import DEFAULT_FOLDER, PrivateRedis, find_private

PRIVATE_NAMESPACE = "default"
_OPTIONS = (
    keyword("redis", Redis),
    keyword("namespace", Namespace),
    keyword("allow_eviction", AllowEviction, False),
)


class Place(NamedTuple):
    url: str
    namespace: str
    private: PrivateRedis | None = None


@contextmanager
def located(redis: str | None, namespace: str | None, *, lasting: bool = False) -> Iterator[Place]:
    """The server that was named, or else the folder's own. Only a `lasting` command makes a new one."""
    # An empty --redis is a script's unset variable, and must not mean the private server.
    if redis is not None:
        if namespace is None:
            # It may be another program's variable, of which the user is not thinking.
            origin = " (here from REDIS_URL)" if redis == os.environ.get("REDIS_URL") else ""
            raise InvalidInput(
                f"a Redis URL{origin} needs a namespace, so that two services never mix; "
                "add --namespace NAME or set KEYSPACE_CRON_NAMESPACE"
            )
        yield Place(redis, namespace)
        return
    namespace = PRIVATE_NAMESPACE if namespace is None else namespace
    if not lasting and (url := find_private()):
        yield Place(url, namespace)
    elif lasting or DEFAULT_FOLDER.is_dir():
        with PrivateRedis() as private:
            yield Place(private.url, namespace, private)
    else:
        raise InvalidInput(
            "no Redis is named, and this folder has no private one; "
            "give --redis URL and --namespace NAME, or start `keyspace-cron run` here first"
        )


def connected(function: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., int | None]:
    """Make a command of `async def function(client, ...)`, with the options that say where Redis is."""

    async def call(place: Place, allow_eviction: bool, options: dict[str, Any]) -> int | None:
        client = Client(place.url, namespace=place.namespace, allow_eviction=allow_eviction)
        try:  # it connects on first use, so bad input is reported as such even while Redis is away
            return await function(client, **options)
        finally:
            await client.close()

    def command(redis: str | None, namespace: str | None, allow_eviction: bool, **options: Any) -> int | None:
        with located(redis, namespace) as place:
            return uvloop.run(call(place, allow_eviction, options))

    _, *own = inspect.signature(function).parameters.values()
    set_parameters(command, [*own, *_OPTIONS])
    command.__doc__ = function.__doc__
    return command
