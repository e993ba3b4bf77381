"""Redis goes back in time, as after a failover to a replica that was behind."""

import asyncio

import pytest

from keyspace_cron import Job
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

DUMP_ALL = """
local keys = redis.call("KEYS", "*")
for index, key in ipairs(keys) do keys[index] = { key, redis.call("DUMP", key) } end
return keys
"""


def go_back_to(server, keys):
    with server.admin.pipeline(transaction=True) as transaction:
        transaction.flushdb()
        for key, value in keys.items():
            transaction.restore(key, 0, value)
        transaction.execute()
    server.admin.client_kill_filter(_type="normal", skipme=True)


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.mark.parametrize("forgotten", ["the result", "the whole run"])
async def test_a_node_reports_again_what_redis_forgot_instead_of_doing_it_again(
    server, start_node, forgotten
):
    calls, may_end = [], asyncio.Event()

    async def work():
        calls.append("called")
        await may_end.wait()

    def snapshot():
        return {key: value for key, value in server.admin.eval(DUMP_ALL, 0) if value}

    async def has_succeeded():
        return [run.status for run in await node.client.runs("once")] == ["succeeded"]

    node = await start_node(work, url=server.url)
    await node.client.put(Job(id="once", delay="200ms", handler="work"))
    keys = snapshot()
    await eventually(lambda: calls)
    if forgotten == "the result":
        keys = snapshot()
    may_end.set()
    await eventually(has_succeeded)

    go_back_to(server, keys)

    await eventually(has_succeeded, ignoring=ConnectionError)
    assert calls == ["called"]
