"""A Redis that is full, evicts or is shared, and a target that hangs."""

import asyncio

import pytest

from keyspace_cron import Group, Job, StoreRefused
from tests.support.receiver import Receiver
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

EXPIRE_MANY = "for i = 1, 2500 do redis.call('SET', 'neighbour:' .. i, '', 'PX', 1) end"


async def test_a_redis_that_may_evict_jobs_is_refused_unless_that_is_allowed(launch, deploy):
    server = await launch(RedisServer("--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"))
    site = deploy(server.url)
    job = Job(id="job", every="100ms", handler="tick")

    for refused in (lambda: site.node("a", job), lambda: site.client.put(job)):
        with pytest.raises(StoreRefused, match=r"allkeys-lru.*noeviction.*allow_eviction"):
            await refused()
    assert server.admin.dbsize() == 0

    await site.node("a", allow_eviction=True)
    await deploy(server.url, allow_eviction=True).client.put(job)
    await site.starts("job")


@pytest.mark.parametrize(("limit", "policy"), [("0", "allkeys-lru"), ("100mb", "volatile-ttl")])
async def test_a_redis_that_can_evict_only_timers_is_accepted(launch, deploy, limit, policy):
    server = await launch(RedisServer("--maxmemory", limit, "--maxmemory-policy", policy))
    site = deploy(server.url)
    await site.node("a")
    await site.start_pulse()
    await site.check_pulse()

    prefix, keys = site.client.store.prefix, server.admin.keys()
    assert all(key.startswith(prefix) for key in keys)
    assert all(key.startswith(prefix + b"timer:") for key in keys if server.admin.pttl(key) >= 0)


async def test_a_full_redis_refuses_new_jobs_whole_and_goes_on_firing(launch, deploy):
    server = await launch(RedisServer())
    site = deploy(server.url)
    await site.start_pulse()
    await site.client.put(Job(id="spare", every="1h", handler="tick"))
    server.admin.config_set("maxmemory", 1)

    await site.node("a")
    for refused in (
        lambda: site.client.put(Job(id="new", every="1h", handler="tick")),
        lambda: site.client.put_many(Job(id=f"new-{n}", every="1h", handler="tick") for n in range(600)),
        lambda: site.client.edit("spare", {"every": "2h"}),
        lambda: site.client.put_group(Group(name="new", handler="tick")),
    ):
        with pytest.raises(StoreRefused, match=r"full.*maxmemory"):
            await refused()

    await site.more_starts("pulse")
    await site.check_pulse()
    assert not server.admin.keys("*new*")
    assert [stored.id async for stored in site.client.jobs()] == ["pulse", "spare"]
    assert await site.client.delete("spare")


async def test_a_node_leaves_a_channel_that_a_neighbour_floods_and_stays_on_time(launch, deploy):
    server = await launch(RedisServer())
    site = deploy(server.url)
    await site.node("a")
    await site.start_pulse()

    async def flood():
        """Setting a key that has expired sends its event first. The sleep sets the rate of the flood."""
        while True:
            await asyncio.gather(asyncio.to_thread(server.admin.eval, EXPIRE_MANY, 0), asyncio.sleep(0.05))

    flooding = asyncio.create_task(flood())
    try:
        await site.node_reports("a", events="flooded")
        await eventually(lambda: server.admin.pubsub_numsub("__keyevent@0__:expired")[0][1] == 0)
        lateness_ms = sorted(start.late_ms for start in await site.more_starts("pulse", 11))
    finally:
        flooding.cancel()

    assert lateness_ms[5] < 400  # left to the sweep of each second, it would be more
    await site.check_pulse()
    await site.node_reports("a", events="on")


async def test_two_thousand_hanging_webhooks_do_not_hold_up_another_origin(stack, receiver, site):
    hanging = await stack.enter_async_context(Receiver(lambda request: asyncio.Event().wait()))
    await site.node("a", lease="15s")
    await site.client.put_many(
        Job(id=f"hangs-{number}", delay="10ms", webhook=hanging.url, timeout="5m") for number in range(2000)
    )
    await hanging.wait_for(100)

    await site.client.put(Job(id="healthy", every="100ms", webhook=receiver.url))
    await receiver.wait_for(5)

    assert len(hanging.requests) == 100

    async def the_rest_wait():
        return [queue.ready for queue in (await site.client.stats()).queues] == [1900]

    await eventually(the_rest_wait)
