"""A burst is claimed and planned before it is due, and whatever happens in between still counts."""

import asyncio
from collections import Counter

import pytest

from keyspace_cron import Group
from keyspace_cron.node import sweeper
from tests.node.helpers import at, caught_up, ended, job, total
from tests.support.nodes import NodeProcess
from tests.support.waiting import eventually

JOBS, LEFT = 400, 100
IDS = [f"job-{n:03}" for n in range(JOBS)]
NOON_MS = at("12:00:00").timestamp() * 1000


@pytest.fixture
def burst(clock, client, redis_server, key, monkeypatch):
    """Stores a burst for noon, just before which the clock stands. `held` waits for a node to claim it."""
    monkeypatch.setattr(sweeper, "SWEEP_S", 0.05)  # a stopped clock brings no event
    clock.freeze(at("11:59:59.900"))

    async def burst(**fields):
        await client.put_many(job(id, cron="0 12 * * *", **fields) for id in IDS)

    async def held(count=JOBS - LEFT):
        await eventually(lambda: redis_server.admin.zcount(key("due"), NOON_MS, NOON_MS) == JOBS - count)

    burst.held = held
    return burst


async def test_no_job_runs_early_and_each_runs_once(burst, clock, client, start, work, redis_server, key):
    await burst()
    await start(name="one")
    await start(name="two")
    await burst.held()
    await caught_up(client)
    assert not work.runs
    assert (await client.get(IDS[-1])).next_fire == at("12:00:00")

    clock.freeze(at("12:00:00.010"))
    await total(client, "succeeded", JOBS + 1)
    assert sorted(run.job_id for run in work.runs) == IDS
    assert set(work.fires) == {at("12:00:00")}
    await eventually(lambda: not redis_server.admin.exists(key("untimed")))
    assert all(redis_server.admin.pttl(key(f"timer:{id}")) > 3_600_000 for id in IDS)


async def test_an_edit_a_pause_and_a_removal_all_count(burst, clock, client, start, work):
    await burst()
    await start()
    await burst.held()
    edited, moved, paused, deleted, skipped = IDS[-5:]
    await client.edit(edited, {"kwargs": {"new": True}})
    await client.edit(moved, {"cron": "0 13 * * *"})
    await client.pause(paused)
    await client.delete(deleted)
    await client.skip_next(skipped)

    clock.freeze(at("12:00:00.010"))
    await work.called(JOBS - 4)
    assert (await ended(client, id=paused))[0].not_run == "paused"
    await caught_up(client)
    assert sorted(run.job_id for run in work.runs) == IDS[:-4]
    assert [run.job_id for run in work.runs if run.kwargs] == [edited]


async def test_an_edit_of_the_group_counts(burst, clock, client, start, work):
    await client.put_group(Group(name="all", handler="work", kwargs={"version": 1}))
    await burst(group="all")
    await start()
    await burst.held()
    await client.put_group(Group(name="all", handler="work", kwargs={"version": 2}))

    clock.freeze(at("12:00:00.010"))
    await total(client, "succeeded", JOBS)
    assert Counter(kwargs["version"] for _, kwargs in work.arguments) == {2: JOBS}


async def test_a_node_that_stops_gives_the_burst_back(burst, client, start, work):
    await burst()
    node = await start()
    await burst.held()
    await asyncio.wait_for(node.stop(), 20)
    await burst.held(0)
    assert not work.runs
    assert (await client.stats()).waiting == 0


async def test_the_burst_of_a_dead_node_is_two_seconds_late(
    burst, clock, client, start, work, redis_server, namespace
):
    await burst()
    with NodeProcess(redis_server.url, namespace=namespace, lease="100d") as doomed:
        await doomed.started()
        await burst.held()
    await start()

    clock.freeze(at("12:00:01.990"))
    await total(client, "succeeded", LEFT)
    await caught_up(client)
    assert len(work.runs) == LEFT
    clock.freeze(at("12:00:02.010"))
    await work.called(JOBS)
    assert sorted(run.job_id for run in work.runs) == IDS
