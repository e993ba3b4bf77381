"""A burst is claimed and planned before it is due, and whatever happens in between still counts."""

import asyncio
from collections import Counter

import pytest

from keyspace_cron import Group, Job
from keyspace_cron.node import sweeper
from keyspace_cron.store import runs, scripts
from tests.node.helpers import at, caught_up, commands_sent, ended, job, total
from tests.node.test_later_releases import later_node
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


async def test_a_paused_node_gives_the_burst_back(burst, clock, client, start):
    await burst()
    await start(name="one")
    await burst.held()
    await client.pause_node("one")

    clock.freeze(at("12:00:00.010"))
    await burst.held(0)
    assert (await client.stats()).waiting == 0


async def test_jobs_that_a_deploy_drops_do_not_fire(burst, clock, client, start, work, monkeypatch):
    async def nothing_to_tidy(store):
        return False

    monkeypatch.setattr("keyspace_cron.store.jobs.tidy", nothing_to_tidy)  # It would race with the commits.
    clock.freeze(at("11:59:50"))
    await start()
    old = await start(*(Job(id=id, cron="0 12 * * *", handler="work") for id in IDS), name="old")
    await client.pause_node("old")  # So the other node is the one that holds them.
    clock.freeze(at("11:59:59.900"))
    await burst.held()
    await old.stop()

    clock.freeze(at("12:00:00.010"))
    await burst.held(JOBS)
    await eventually(lambda: all_are_retired(client))
    assert not work.runs


async def all_are_retired(client):
    return {stored.state async for stored in client.jobs()} == {"retired"}


@pytest.mark.parametrize("fields", [{"cron": "* * 12 * * *"}, {"cron": "0 12 * * *", "grace": "1s"}])
async def test_jobs_that_cannot_be_late_are_not_held(burst, client, start, redis_server, fields):
    await client.put_many(job(id, **fields) for id in IDS)
    with commands_sent(redis_server.admin) as commands:
        node = await start()
        await eventually(lambda: node._session.bursts._at_work.locked())
        await caught_up(client)
    assert any(scripts.script("runs/commit").sha.decode() in line and '"burst"' in line for line in commands)
    await burst.held(0)


async def test_a_job_between_two_bursts_is_claimed_at_once(clock, client):
    clock.freeze(at("11:00:00"))
    for second in ("00", "02"):
        await client.put_many(job(f"{second}-{id}", at=at(f"12:00:{second}")) for id in IDS)
    await client.put(job("between", at=at("12:00:01.998")))
    clock.freeze(at("12:00:03"))
    claim = await runs.claim(await later_node(client, "any"), 100, sweep=False)
    assert Counter(one.id[:2] for one in claim.jobs) == {"00": 74, "02": 25, "be": 1}
