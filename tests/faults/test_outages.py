"""A Redis that is away, restarts or has lost its data."""

import asyncio
import logging
from datetime import UTC, datetime

import pytest

from keyspace_cron import Group, Job, StoreUnavailable, read_job_file
from tests.support.proxy import FaultProxy
from tests.support.servers import RedisServer
from tests.support.topologies import Sentinel
from tests.support.waiting import eventually


def at(minute):
    return datetime(2040, 1, 1, 12, minute, tzinfo=UTC)


async def test_redis_being_down_at_start_is_an_error_unless_connecting_in_the_background(proxy, site, caplog):
    proxy.refuse()
    with pytest.raises(StoreUnavailable, match=str(proxy.port)):
        await site.node("a", url=proxy.url)

    declared = Job(id="declared", every="100ms", handler="tick")
    node = await site.node("b", declared, url=proxy.url, connect_in_background=True)
    await eventually(lambda: str(proxy.port) in caplog.text)
    assert not node.ready
    proxy.restore()

    await site.starts("declared")
    await eventually(lambda: node.ready)


async def test_a_node_that_never_reached_redis_stops_cleanly(proxy, site):
    proxy.black_hole()
    node = await site.node("a", url=proxy.url, connect_in_background=True)
    await eventually(lambda: proxy.connections)

    await asyncio.wait_for(node.stop(), 20)

    assert not [task for task in asyncio.all_tasks() if task.get_name().startswith("keyspace-cron")]


async def test_after_twenty_minutes_away_the_latest_fire_runs_and_the_rest_are_missed(clock, proxy, site):
    clock.set("2040-01-01T12:00:30")
    node = await site.node("a", url=proxy.url)
    await site.client.put(Job(id="minutely", cron="* * * * *", handler="tick"))
    await eventually(lambda: node.ready)

    proxy.refuse()
    await eventually(lambda: not node.ready)
    clock.set("2040-01-01T12:20:30")
    proxy.restore()
    await site.starts("minutely")
    await eventually(lambda: node.ready)
    await site.reaches("minutely", "scheduled")
    clock.set("2040-01-01T12:20:59.9")
    await site.starts("minutely", 2)
    await site.reaches("minutely", "scheduled")

    rows = [(run.status, run.scheduled_at, run.count) for run in await site.client.runs("minutely")]
    assert rows == [("succeeded", at(21), 1), ("succeeded", at(20), 1), ("missed", at(1), 19)]


async def test_runs_outlive_an_outage_of_two_leases_and_their_results_are_recorded(launch, stack, deploy):
    server = await launch(RedisServer(aof=True))
    proxy = stack.enter_context(FaultProxy(server.port))
    site = deploy(server.url)
    await site.node("a", url=proxy.url)
    await site.begin("ends-meanwhile")
    await site.client.pause_node("a")
    await site.node("b", url=proxy.url)
    await site.begin("goes-on")
    await site.start_pulse()
    await site.starts("pulse")

    server.kill()
    proxy.refuse()  # keeps the nodes away from the restarted server, whose clock times the outage
    site.release("a")
    await asyncio.to_thread(server.start)
    for name in "ab":
        await site.stays_silent(name, leases=2)
    proxy.restore()
    await site.check_pulse()
    site.release("b")

    for job_id, node in (("ends-meanwhile", "a"), ("goes-on", "b")):
        run = await site.ended(job_id)
        assert (run.status, run.attempt, run.node) == ("succeeded", 1, node)
        assert len(site.noted(job_id)) == 1
        assert not site.noted(job_id, "cancelled")


async def test_connections_that_go_silent_are_replaced(proxy, site):
    node = await site.node("a", url=proxy.url)
    await site.start_pulse()
    await site.starts("pulse")

    proxy.black_hole()
    await eventually(lambda: not node.ready)
    proxy.restore()

    await site.check_pulse()
    await eventually(lambda: node.ready)


async def test_an_emptied_redis_gets_declared_jobs_back_and_the_rest_from_an_export(
    launch, deploy, caplog, tmp_path
):
    server = await launch(RedisServer())
    site = deploy(server.url)
    declared = [Group(name="ticks", handler="tick"), Job(id="declared", every="100ms", group="ticks")]
    for name in "ab":
        await site.node(name, *declared)
    await site.client.put(Job(id="stored", every="100ms", handler="tick"))
    await site.client.put(Job(id="paused", every="1h", handler="tick"))
    await site.client.pause("paused")
    next_fire = (await site.client.get("paused")).next_fire
    export = tmp_path / "export.jsonl"
    export.write_bytes(b"".join([line async for line in site.client.export(redact=False)]))

    server.kill()
    await asyncio.to_thread(server.start)

    for name in "ab":
        await site.node_reports(name, live=True, events="on")
    await site.more_starts("declared")
    assert await site.client.get("stored") is None
    assert (await site.client.stats()).emptied_at
    errors = [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR]
    assert len(errors) == 2
    assert all("lost" in error and "apply" in error for error in errors)

    applied = await site.client.apply(read_job_file(export))
    assert (sorted(applied.jobs.created), applied.jobs.unchanged) == (["paused", "stored"], ["declared"])
    await site.more_starts("stored")
    paused = await site.client.get("paused")
    assert (paused.state, paused.next_fire) == ("paused", next_fire)


async def test_flushing_the_scripts_costs_nothing(launch, deploy):
    server = await launch(RedisServer())
    site = deploy(server.url)
    node = await site.node("a")
    await site.start_pulse()

    for _ in range(5):
        await site.more_starts("pulse", 1)
        server.admin.script_flush()
        assert node.ready

    await site.check_pulse()


async def test_after_an_outage_a_node_with_a_longer_lease_waits_for_one_with_a_shorter(
    stack, redis_server, proxy, site
):
    slower = stack.enter_context(FaultProxy(redis_server.port))
    await site.node("short", url=slower.url, lease=2)
    await site.begin("job")
    await site.node("long", url=proxy.url, lease="1m")

    proxy.refuse()
    slower.refuse()
    await site.stays_silent("short")
    proxy.restore()
    await site.renews("long")
    await site.renews("long")  # by now it has acted on what it found at its first renewal
    slower.restore()
    site.release()

    run = await site.ended("job")
    assert (run.status, run.attempt, run.node) == ("succeeded", 1, "short")


async def test_a_node_follows_an_endpoint_whose_server_became_a_replica(launch, stack, deploy):
    pair = await launch(Sentinel(sentinels=1))
    pair.sentinels[0].kill()
    old, new = pair.servers
    endpoint = stack.enter_context(FaultProxy(old.port))
    site = deploy(endpoint.url)
    await site.node("a")
    await site.start_pulse()
    await site.starts("pulse")

    endpoint.target_port = new.port  # as when its name is pointed elsewhere: open connections stay
    old.admin.execute_command("FAILOVER")
    await eventually(lambda: new.admin.info("replication")["role"] == "master")

    await site.check_pulse()
    await eventually(lambda: new.admin.pubsub_numsub("__keyevent@0__:expired")[0][1] == 1)


async def test_a_node_that_first_starts_after_an_outage_gives_the_others_a_lease(proxy, site):
    await site.node("a", url=proxy.url, lease=4)
    await site.begin("job")
    proxy.refuse()
    await site.stays_silent("a")

    await site.node("b")
    await site.renews("b", after_s=1.2)
    proxy.restore()
    await site.node_reports("a", live=True)
    site.release()

    run = await site.ended("job")
    assert (run.status, run.attempt, run.node) == ("succeeded", 1, "a")
