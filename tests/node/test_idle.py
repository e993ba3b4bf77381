"""A node with nothing to do sends only heartbeats, and misses nothing for it."""

from datetime import timedelta

from keyspace_cron.store import scripts
from tests.node.helpers import commands_sent, ended, job
from tests.support.waiting import eventually


async def next_heartbeat(node):
    last = node.metrics.heartbeat
    await eventually(lambda: node.metrics.heartbeat is not last)
    return node.metrics.heartbeat


async def test_an_idle_node_sends_only_heartbeats_and_stays_ready(redis_server, namespace, client, start):
    await client.put(job(delay="1h"))
    node = await start()
    assert (await next_heartbeat(node)).is_idle
    with commands_sent(redis_server.admin) as commands:
        await next_heartbeat(node)
        await next_heartbeat(node)
    sent = [line for line in commands if '"EVALSHA"' in line and namespace in line]
    assert [scripts.script("nodes/beat").sha.decode() in line for line in sent] == [True, True]
    assert node.ready


async def test_an_idle_node_finds_a_fire_that_was_too_far_off_to_be_announced(
    redis_server, client, node, work, key
):
    assert (await next_heartbeat(node)).is_idle
    await client.put(job(at=await client.now() + timedelta(seconds=3.7)))
    assert redis_server.admin.delete(key("timer:job"))  # So no expiry event can help.
    assert not (await next_heartbeat(node)).is_idle
    assert not work.runs
    assert (await ended(client))[0].status == "succeeded"


async def test_a_node_with_a_run_is_not_idle(client, node, work):
    work.hold()
    await client.put(job())
    await work.called()
    await next_heartbeat(node)  # This one may be from before the run.
    assert not (await next_heartbeat(node)).is_idle
