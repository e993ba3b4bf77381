"""Declared jobs, groups and hosts through deploys."""

import asyncio

import pytest

from keyspace_cron import Conflict, Group, Host, Job
from tests.node.helpers import commands_sent
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually


def release(version, job_id="job", every="100ms"):
    return Job(id=job_id, every=every, handler="tick", kwargs={"version": version}, history=1000)


async def runs_as(site, version):
    async def is_stored():
        return (await site.client.get("job")).job.kwargs == {"version": version}

    await eventually(is_stored)
    later = (await site.more_starts("job", 4))[1:]  # the first may have been made before
    assert {start.version for start in later} == {version}


async def test_ten_nodes_that_start_together_make_one_job_and_one_run_and_keep_a_pause(site):
    yearly = Job(id="paused", cron="0 0 1 1 *", handler="tick")
    await (await site.node("earlier", yearly)).stop()
    await site.client.pause("paused")
    due = Job(id="due", at=await site.client.now(), handler="tick")

    await asyncio.gather(*(site.node(f"node-{n}", due, yearly, lease="15s") for n in range(10)))

    assert (await site.ended("due")).status == "succeeded"
    assert len(site.noted("due")) == 1
    assert {job.id: job.state async for job in site.client.jobs()} == {"due": "finished", "paused": "paused"}


async def test_nodes_that_start_at_a_recurring_jobs_due_instant_fire_it_once(clock, site):
    daily = Job(id="daily", cron="0 10 * * *", handler="tick")
    clock.freeze("2040-01-01T09:00")
    await (await site.node("earlier", daily)).stop()
    clock.set("2040-01-01T10:00")

    await asyncio.gather(*(site.node(f"node-{n}", daily, lease="15s") for n in range(10)))

    assert (await site.ended("daily")).scheduled_at.isoformat() == "2040-01-01T10:00:00+00:00"
    assert len(site.noted("daily")) == 1
    assert (await site.client.get("daily")).next_fire.isoformat() == "2040-01-02T10:00:00+00:00"


async def test_the_newest_live_nodes_definition_wins_through_a_deploy_and_a_rollback(site):
    await site.node("old", release(1))
    await runs_as(site, 1)

    await site.node("new", release(2))
    await runs_as(site, 2)

    rolled_back = await site.node("rolled-back", release(1))
    await runs_as(site, 1)

    await rolled_back.stop()
    await runs_as(site, 2)


async def test_the_older_definition_returns_when_the_newer_node_is_lost(proxy, site):
    await site.node("old", release(1))
    await site.node("new", release(2), url=proxy.url)
    await runs_as(site, 2)

    proxy.refuse()
    await runs_as(site, 1)

    proxy.restore()
    await runs_as(site, 2)


async def test_a_removed_job_fires_while_an_old_node_lives_and_returns_with_its_history(site):
    kept, removed = release(1, "kept"), release(1, "removed")
    old = [await site.node(name, kept, removed) for name in ("old-1", "old-2")]
    await site.node("new-1", kept)
    await old[0].stop()
    await site.more_starts("removed")

    await site.node("new-2", kept)
    await old[1].stop()
    stopped_ms = (await site.client.now()).timestamp() * 1000
    await site.reaches("removed", "retired")
    await site.more_starts("kept", 5)
    assert max(start.scheduled_ms for start in site.noted("removed")) <= stopped_ms
    history = {run.id for run in await site.client.runs("removed") if run.status == "succeeded"}

    await site.node("rolled-back", kept, removed)
    await site.more_starts("removed")
    assert history
    assert history < {run.id for run in await site.client.runs("removed")}


async def test_a_job_whose_nodes_died_is_reported_but_not_one_whose_nodes_stopped(
    site, proxy, receiver, caplog
):
    def watched(job_id):
        return Job(id=job_id, every="100ms", handler="tick", grace="1s", notify=receiver.url)

    def notices():
        bodies = [request.json() for request in receiver.requests]
        return [(body["data"]["job_id"], body["type"], body["data"]["cause"]) for body in bodies]

    await site.node("other-service")
    await (await site.node("stopped", watched("removed"))).stop()
    await (await site.node("earlier", watched("crashed"))).stop()
    await site.node("crashing", watched("crashed"), url=proxy.url)
    proxy.refuse()
    await receiver.wait_for(1)
    assert notices() == [("crashed", "job.failing", "abandoned")]
    assert "job 'crashed' is failing, because every node that declared it has died" in caplog.text
    assert (await site.client.get("removed")).state == "retired"

    proxy.restore()
    await receiver.wait_for(2)
    assert notices()[1:] == [("crashed", "job.recovered", None)]


async def test_an_outage_does_not_let_the_first_node_back_undo_the_others_declarations(
    stack, redis_server, proxy, site
):
    slower = stack.enter_context(FaultProxy(redis_server.port))
    await site.node("old", release(1, every="1h"), url=proxy.url, lease=3)
    await site.node("new", release(2, every="2h"), release(2, "added", "1h"), url=slower.url, lease=3)
    before = [await site.client.get(job_id) for job_id in ("job", "added")]

    proxy.refuse()
    slower.refuse()
    for name in ("old", "new"):
        await site.stays_silent(name)
    proxy.restore()
    await site.node_reports("old", live=True)
    await site.renews("old")  # it has done the chores of its first renewal by the second

    assert [await site.client.get(job_id) for job_id in ("job", "added")] == before


async def test_an_operator_may_pause_and_trigger_a_declared_job_but_not_change_it(site):
    job = release(1, every="1h")
    await site.node("a", job)

    with pytest.raises(Conflict, match="declared"):
        await site.client.put(release(2))
    with pytest.raises(Conflict, match="declared"):
        await site.client.edit("job", {"every": "2h"})
    with pytest.raises(Conflict, match="declared"):
        await site.client.delete("job")
    await site.client.pause("job")
    await site.client.trigger("job")

    assert (await site.ended("job")).status == "succeeded"
    stored = await site.client.get("job")
    assert (stored.job, stored.state) == (job, "paused")


async def test_a_deploy_keeps_what_an_operator_paused_or_disabled(site):
    def declared(version):
        return [
            Group(name="group", handler="tick", kwargs={"version": version}),
            Host(name="host", address=f"127.0.0.1:{version}"),
            Job(id="in-group", every="1h", group="group"),
            Job(id="on-host", every="1h", handler="tick", host="host"),
            release(version, "by-itself", f"{version}h"),
        ]

    old = await site.node("old", *declared(1))
    await site.client.pause_group("group")
    await site.client.disable_host("host")
    await site.client.pause("by-itself")
    await old.stop()

    await site.node("new", *declared(2))

    paused_by = {stored.id: stored.paused_by async for stored in site.client.jobs()}
    assert paused_by == {"in-group": "group", "on-host": "host", "by-itself": "job"}
    assert (await site.client.get_group("group")).group.kwargs == {"version": 2}
    assert (await site.client.get_host("host")).host.address == "127.0.0.1:2"


async def test_nodes_that_come_and_go_do_not_make_the_others_declare_again(site, redis_server):
    shared = release(1, "shared", "1h")
    await site.node("resident", shared, release(1, "resident-only", "1h"))
    await site.renews("resident")

    with commands_sent(redis_server.admin) as commands:
        for sources in ([], [shared], [release(1, "visitor-only", "1h")]):
            visitor = await site.node("visitor", *sources)
            await site.renews("resident")
            await visitor.stop()
            await site.renews("resident")
        await site.renews("resident")

    assert any("visitor-only" in command for command in commands)
    assert not [command for command in commands if "resident-only" in command]
