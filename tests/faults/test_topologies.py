"""Every way to reach Redis, and following its primary."""

import asyncio
import signal
import traceback
from os import kill

import pytest

from keyspace_cron import StoreError, StoreRefused
from tests.faults.deployment import BEAT_MS
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, Sentinel
from tests.support.waiting import eventually, eventually_sync

BUSY_LEASE_S = 3
PASSWORD = "s3cret/p@ss"


async def check_events_wake_the_node(site):
    async def woken():
        return (await site.client.stats()).wakes.get("event", 0)

    before = await eventually(site.client.stats, ignoring=StoreError)

    async def has_grown():
        return await woken() > before.wakes.get("event", 0) + 1

    await eventually(has_grown)


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda: RedisServer(unix=True, password=PASSWORD), id="unix socket"),
        pytest.param(lambda: RedisServer(tls=True, password=PASSWORD), id="tls"),
        pytest.param(
            lambda: Sentinel(sentinels=1, tls=True, password=PASSWORD, sentinel_password="other"),
            id="sentinel over tls",
        ),
        pytest.param(lambda: Cluster(tls=True, password=PASSWORD), id="cluster over tls"),
    ],
)
async def test_jobs_fire_by_events(launch, deploy, build):
    site = deploy((await launch(build())).url)
    await site.node("a")
    await site.start_pulse()

    await check_events_wake_the_node(site)
    await site.check_pulse()


async def test_a_node_stores_and_listens_in_the_database_of_its_url(launch, deploy):
    server = await launch(RedisServer())
    site = deploy(server.url.removesuffix("/0") + "/3")
    await site.node("a")
    await site.start_pulse()

    await check_events_wake_the_node(site)
    assert list(server.admin.info("keyspace")) == ["db3"]


async def test_a_certificate_from_an_unknown_authority_is_refused(launch, deploy):
    server = await launch(RedisServer(tls=True))

    with pytest.raises(StoreError, match="certificate"):
        await deploy(server.url.partition("?")[0]).node("a")


async def test_a_wrong_or_missing_password_is_named_and_never_printed(launch, deploy, caplog):
    sentinel = await launch(Sentinel(sentinels=1, password="right", sentinel_password="theirs"))
    direct = sentinel.servers[0].url
    caplog.set_level("DEBUG")
    wrong = "hunter2"
    for url in (
        direct.replace("right", wrong),
        direct.replace(":right@", ""),
        direct.replace(":right", f"nobody:{wrong}"),
        sentinel.url.replace("right", wrong),
        sentinel.url.replace("theirs", wrong),
    ):
        with pytest.raises(StoreRefused, match="password") as refusal:
            await deploy(url).node("a")
        assert wrong not in "".join(traceback.format_exception(refusal.value)) + caplog.text

    with pytest.raises(StoreRefused, match="misspelt"):
        await deploy(sentinel.url.replace("/main/", "/misspelt/")).node("a")


async def start_busy_site(deploy, url):
    site = deploy(url)
    for name in "ab":
        await site.node(name, lease=BUSY_LEASE_S)
    await site.begin("long")
    await site.start_pulse()
    await site.starts("pulse")
    return site


async def check_it_carried_on(site, *, repeats):
    await site.check_pulse(repeats=repeats)
    await check_events_wake_the_node(site)
    site.release()
    run = await site.ended("long")
    assert (run.status, run.attempt, len(site.noted("long"))) == ("succeeded", 1, 1)


async def check_it_writes_to(site, server):
    async def is_there():
        await site.client.put({"id": "marker", "manual": True, "handler": "tick"})
        return server.admin.hexists(site.client.store.prefix + b"spec", "marker")

    await eventually(is_there, ignoring=StoreError)


@pytest.mark.parametrize("fail_over", [Sentinel.force_failover, Sentinel.kill_primary])
async def test_nodes_follow_a_sentinel_failover(launch, deploy, fail_over):
    sentinel = await launch(Sentinel(sentinels=1))
    site = await start_busy_site(deploy, sentinel.url)

    primary = await asyncio.to_thread(fail_over, sentinel)

    await check_it_writes_to(site, primary)
    await check_it_carried_on(site, repeats=True)  # the old primary's last writes may be lost


async def test_a_frozen_sentinel_is_passed_over_and_losing_them_all_stops_nothing(launch, deploy):
    sentinel = await launch(Sentinel(sentinels=2))
    kill(sentinel.sentinels[0].pid, signal.SIGSTOP)
    site = await start_busy_site(deploy, sentinel.url)

    for server in sentinel.sentinels:
        server.kill()
    await site.more_starts("pulse", 2000 // BEAT_MS)  # long enough to ask the sentinels in vain, twice

    await check_it_carried_on(site, repeats=False)


async def test_nodes_follow_a_cluster_through_a_forced_failover_and_a_kill(launch, deploy):
    cluster = await launch(Cluster(replicas=True))
    site = await start_busy_site(deploy, cluster.url)
    key = site.client.store.prefix.decode()

    await check_it_writes_to(site, await asyncio.to_thread(cluster.force_failover, key))
    await site.check_pulse()
    await check_events_wake_the_node(site)

    await asyncio.to_thread(cluster.kill_primary, key)
    await check_it_carried_on(site, repeats=True)


async def test_nodes_follow_their_slot_to_another_primary_and_lose_nothing(launch, deploy):
    cluster = await launch(Cluster())
    site = deploy(cluster.url)
    key = site.client.store.prefix.decode()
    stranger = next(server for server in cluster.servers if server is not cluster.owner(key))
    with pytest.raises(StoreRefused, match=r"redis\+cluster://"):
        await deploy(stranger.url).node("a")
    site = await start_busy_site(deploy, stranger.url.replace("redis:", "redis+cluster:").removesuffix("/0"))
    pulses = [f"pulse-{number}" for number in range(10)]
    for job_id in pulses:
        await site.start_pulse(job_id)
    await site.starts(pulses[-1])

    def outlast_the_leases():
        began = stranger.admin.time()
        eventually_sync(lambda: stranger.admin.time() > (began[0] + BUSY_LEASE_S + 1, began[1]))

    await asyncio.to_thread(cluster.move_slot, key, outlast_the_leases)

    for job_id in pulses:
        await site.check_pulse(job_id)
    await check_it_carried_on(site, repeats=False)
