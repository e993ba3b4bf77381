import asyncio

import pytest

from keyspace_cron import Client
from keyspace_cron.store.namespace import Store
from keyspace_cron.store.redis.url import parse_redis_url
from tests.support.proxy import FaultProxy


async def test_callers_that_wait_long_for_a_connection_are_not_told_that_redis_is_away(
    redis_server, namespace
):
    with FaultProxy(redis_server.port, delay_s=0.05) as proxy:
        store = Store(parse_redis_url(proxy.url), namespace, timeout_s=1.5)
        # Twenty turns of 0.1 s on each of the 16 connections: longer than the deadline of any one call.
        replies = await asyncio.gather(*(store.pool.call("PING") for _ in range(320)))
        await store.close()

    assert set(replies) == {b"PONG"}


def test_a_client_moves_to_another_event_loop_only_once_it_is_closed(redis_server, namespace):
    client = Client(redis_server.url, namespace=namespace)

    async def use_and_close():
        async with client:  # So many callers have to wait for a connection, which ties a lock to the loop.
            return set(await asyncio.gather(*(client.store.pool.call("PING") for _ in range(20))))

    with asyncio.Runner() as first:
        first.run(client.ping())
        with pytest.raises(RuntimeError, match=r"another event loop.*with TestClient"):
            asyncio.run(use_and_close())
        assert first.run(use_and_close()) == {b"PONG"}
    assert asyncio.run(use_and_close()) == {b"PONG"}
