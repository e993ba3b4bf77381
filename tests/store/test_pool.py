import asyncio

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
