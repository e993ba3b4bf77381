"""Pausing jobs, groups, hosts and nodes; skipping and triggering."""

from functools import partial

import pytest

from keyspace_cron import Retry
from tests.node.helpers import at, caught_up, ended, job, minutely, reaches, retrying, trace


class Switch:
    """The pause of the job "job", its group or its host."""

    def __init__(self, client, kind):
        self.kind = kind
        pause, resume = {
            "job": (client.pause, client.resume),
            "group": (client.pause_group, client.resume_group),
            "host": (client.disable_host, client.enable_host),
        }[kind]
        self.pause, self.resume = partial(pause, kind), partial(resume, kind)


MEMBER = {"group": "group", "host": "host"}
with_options = pytest.mark.parametrize("switch", ["job", "group"], indirect=True)


@pytest.fixture(params=["job", "group", "host"])
async def switch(request, travel, client):
    await client.put_group({"name": "group", "handler": "work"})
    await client.put_host({"name": "host"})
    return Switch(client, request.param)


async def test_a_pause_skips_fires_and_resume_goes_on_with_the_next(switch, travel, client, node):
    await client.put(minutely(**MEMBER))
    await switch.pause()
    await travel("12:00:05")
    await travel("12:02:05")
    stored = await client.get("job")
    assert (stored.state, stored.paused_by) == ("paused", switch.kind)
    await switch.resume()
    await caught_up(client)
    await travel("12:03:05")
    rows = await ended(client, 2)
    assert trace(rows) == [("skipped", "12:00", 3), ("succeeded", "12:03", 1)]
    assert rows[0].reason == "paused"


@pytest.mark.parametrize("misfire", ["once", "all"])
@with_options
async def test_fires_in_a_pause_that_no_node_saw_are_skipped_too(switch, clock, client, start, work, misfire):
    await client.put(minutely(misfire=misfire, **MEMBER))
    await switch.pause()
    clock.set(at("12:02:05"))
    await switch.resume()
    await start()
    for _ in range(4):
        await caught_up(client)
    assert trace(await ended(client)) == [("skipped", "12:00", 3)]
    assert not work.runs


async def test_a_pause_that_came_and_went_after_a_fire_does_not_drop_it(travel, clock, client, start):
    await client.put(job(cron="0 12 * * *"))
    clock.set(at("12:10:00"))
    await client.pause("job")
    await client.resume("job")
    await start()
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]


async def test_a_one_off_is_held_whatever_misfire_says(switch, travel, client, node, work):
    await client.put(job(at=at("12:00"), misfire="skip", **MEMBER))
    await switch.pause()
    await travel("12:00:05")
    await travel("18:00:00")
    assert not work.runs
    await switch.resume()
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]


@with_options
async def test_hold_runs_a_job_once_on_resume_if_it_was_due(switch, travel, client, node, work):
    await client.put_many([minutely(misfire="all", **MEMBER), job("not-due", every="1d", **MEMBER)])
    await switch.pause(hold=True)
    await travel("12:00:05")
    await travel("12:05:05")
    assert not work.runs
    await switch.resume()
    assert trace(await ended(client, 2)) == [("skipped", "12:00", 5), ("succeeded", "12:05", 1)]
    await caught_up(client)
    assert len(work.runs) == 1


@with_options
async def test_a_pause_until_a_time_ends_by_itself(switch, travel, client, node):
    await client.put(minutely(**MEMBER))
    await switch.pause(until=at("12:00:45"))
    await travel("12:00:05")
    await travel("12:01:05")
    assert trace(await ended(client, 2)) == [("skipped", "12:00", 1), ("succeeded", "12:01", 1)]
    assert (await client.get("job")).pause is None


@with_options
async def test_a_held_job_runs_when_its_pause_runs_out(switch, travel, client, node, work):
    await client.put(job(cron="0 12 * * *", **MEMBER))
    await switch.pause(until="1h", hold=True)
    await travel("12:00:05")
    assert not work.runs
    await travel("13:30:00")
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]


@pytest.mark.parametrize("switch", ["group"], indirect=True)
@pytest.mark.parametrize("group_first", [True, False])
async def test_a_held_job_does_not_run_a_fire_of_its_disabled_host(switch, group_first, travel, client, node):
    await client.put(minutely(**MEMBER))
    await switch.pause(hold=True)
    await travel("12:00:05")
    await client.disable_host("host")
    await travel("12:01:05")
    steps = [switch.resume, partial(client.enable_host, "host")]
    for resume in steps if group_first else reversed(steps):
        await resume()
        await caught_up(client)
    assert trace(await ended(client)) == [("skipped", "12:00", 2)]


async def test_a_pause_holds_back_a_retry(switch, travel, client, node, work):
    work.error = Retry(after="10m")
    await client.put(job(**MEMBER))
    await retrying(client)
    work.error = None
    await switch.pause()
    await travel("13:00:00")
    assert len(work.runs) == 1
    await switch.resume()
    assert [(run.status, run.attempt) for run in await ended(client)] == [("succeeded", 2)]


@pytest.mark.parametrize("switch", ["group", "host"], indirect=True)
async def test_a_job_runs_only_when_every_pause_is_over(switch, travel, client, node, work):
    await client.put(job(at=at("12:00"), **MEMBER))
    await client.pause("job")
    await switch.pause()
    await travel("12:00:05")
    await client.resume("job")
    await caught_up(client)
    assert (work.runs, (await client.get("job")).paused_by) == ([], switch.kind)
    await switch.resume()
    await work.called()


async def test_a_held_job_runs_once_it_is_moved_off_a_disabled_host(client, node, work):
    await client.put_host({"name": "old", "enabled": False})
    await client.put_host({"name": "new"})
    await client.put(job(host="old"))
    await caught_up(client)
    await client.edit("job", {"host": "new"})
    await work.called()
    assert [run.host.name for run in work.runs] == ["new"]


async def test_a_trigger_ignores_a_pause_and_leaves_the_schedule(switch, client, node):
    await client.put(job(cron="0 12 * * *", **MEMBER))
    await switch.pause()
    await client.trigger("job")
    assert (await ended(client))[0].status == "succeeded"
    stored = await client.get("job")
    assert (stored.state, stored.next_fire) == ("paused", at("12:00"))


async def test_skip_next_leaves_out_one_fire(travel, client, node, work):
    await client.put(minutely())
    assert await client.skip_next("job") == at("12:00")
    await travel("12:00:05")
    await travel("12:01:05")
    assert trace(await ended(client, 2)) == [("skipped", "12:00", 1), ("succeeded", "12:01", 1)]


async def test_an_edit_does_not_bring_back_a_skipped_fire(travel, client, node, work):
    await client.put(minutely())
    await client.skip_next("job")
    await client.put(minutely(end=at("18:00")))
    await travel("12:00:05")
    assert not work.runs


async def test_a_paused_node_leaves_the_work_to_others(client, start):
    await start(name="resting")
    await client.pause_node("resting")
    other = await start(name="working")
    await client.put_many(job(f"job-{n}") for n in range(10))
    assert {(await ended(client, id=f"job-{n}"))[0].node for n in range(10)} == {"working"}
    assert {node.name: node.paused for node in await client.nodes()} == {"resting": True, "working": False}

    await other.stop()
    await client.put(job())
    await client.resume_node("resting")
    assert (await reaches(client, "finished")).last_run.node == "resting"


@with_options
async def test_skip_next_on_a_paused_job_leaves_out_the_first_fire_after_the_pause(
    switch, travel, client, node, work
):
    await client.put(minutely(**MEMBER))
    await switch.pause(until=at("12:01:30"))
    assert await client.skip_next("job") == at("12:02")
    for minute in range(4):
        await travel(f"12:0{minute}:05")
    await work.called()
    assert work.fires == [at("12:03")]


@with_options
async def test_a_fire_inside_a_pause_is_skipped_after_further_pauses(
    switch, travel, clock, client, start, work
):
    await client.put(job(cron="0 12 * * *", **MEMBER))
    for since, until in (("11:59:30", "12:00:10"), ("12:00:20", "12:00:30")):
        clock.set(at(since))
        await switch.pause()
        clock.set(at(until))
        await switch.resume()
    await start()
    await travel("12:00:40")
    assert [run.not_run for run in await client.runs("job")] == ["paused"]
