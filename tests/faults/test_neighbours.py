"""A Redis that is full, evicts or is shared, and a target that hangs."""

import asyncio
from secrets import token_hex

import pytest

from keyspace_cron import Group, Job, StoreRefused
from keyspace_cron.store.scripts import script
from tests.node.helpers import commands_sent, total
from tests.support.proxy import FaultProxy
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


async def test_finished_one_offs_make_way_before_redis_is_full(launch, deploy):
    server = await launch(RedisServer("--maxmemory", "8mb"))
    site, ran = deploy(server.url), []

    async def remind(text):
        ran.append(text)

    await site.node("a", remind, lease="15s")
    await site.client.put(Job(id="failed", delay=0, handler="remind", retries=0))
    for done in range(1000, 13_000, 1000):
        await site.client.put_many(Job(delay=0, handler="remind", args=[token_hex(250)]) for _ in range(1000))
        await total(site.client, "succeeded", done)
        server.admin.set("neighbour", done)

    assert len(set(ran)) == len(ran) == 12_000
    assert "errorstat_OOM" not in server.admin.info("errorstats")
    assert (await site.client.stats()).jobs < 8000
    assert (await site.client.get("failed")).failing


async def test_a_write_that_is_refused_removes_the_oldest_succeeded_jobs(launch, deploy):
    server = await launch(RedisServer())
    site = deploy(server.url)
    node = await site.node("a", lease="15s")
    for done, age in ((500, "old"), (1000, "new")):
        await site.client.put_many(
            Job(id=f"{age}-{n}", delay=0, handler="tick", description=token_hex(400)) for n in range(500)
        )
        await total(site.client, "succeeded", done)
    await node.stop()
    await eventually(lambda: server.admin.info("clients")["connected_clients"] <= 3)
    server.admin.config_set("maxmemory", server.admin.info("memory")["used_memory"] - 100_000)

    assert await site.client.put(Job(id="job", every="1h", handler="tick")) == "created"
    left = [stored.id.partition("-")[0] async for stored in site.client.jobs()]
    assert left.count("old") < left.count("new") == 500


async def test_an_eviction_policy_that_turns_unsafe_is_noticed(launch, deploy, caplog, monkeypatch):
    for module in ("node.janitor", "store.namespace"):
        monkeypatch.setattr(f"keyspace_cron.{module}.EVICTION_CHECK_S", 0.1)
    server = await launch(RedisServer("--maxmemory", "100mb"))
    site = deploy(server.url)
    await site.node("a")
    await site.start_pulse()

    server.admin.config_set("maxmemory-policy", "allkeys-lru")
    await eventually(lambda: "allkeys-lru" in caplog.text)
    await site.more_starts("pulse", 5)
    assert [one.levelname for one in caplog.records if "allkeys-lru" in one.getMessage()] == ["ERROR"]
    with pytest.raises(StoreRefused, match="allkeys-lru"):
        await site.start_pulse("another")

    server.admin.config_set("maxmemory-policy", "noeviction")
    await site.start_pulse("another")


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


async def test_a_distant_node_is_given_several_of_a_rates_starts_at_a_time(stack, redis_server, site):
    distant = stack.enter_context(FaultProxy(redis_server.port, delay_s=0.01))
    await site.node("a", url=distant.url, lease="15s")
    await site.client.put_group(Group(name="group", handler="tick", rate="500/s"))
    with commands_sent(redis_server.admin) as commands:
        await site.client.put_many(Job(delay=0, group="group") for _ in range(300))
        await total(site.client, "succeeded", 300)
    # Each take costs a round trip, in which the rate allows ten starts.
    assert 0 < sum(script("runs/take")[1].decode() in command for command in commands) <= 60
