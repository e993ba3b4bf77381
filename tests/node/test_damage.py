"""What becomes of records that cannot be read, and of the work around them."""

import pytest

from keyspace_cron import StoreRefused
from tests.node.helpers import at, caught_up, ended, exported, job, minutely, reaches
from tests.support.leaks import JOB_STATES, NODE_STATES, RUN_STATES
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("part", "damage"),
    [("spec", b"\x80\x04junk"), ("spec", b'{"cron":"?!"}\n{}\n'), (JOB_STATES, b"junk")],
)
async def test_a_corrupt_record_is_set_aside_until_it_is_stored_again(
    travel, redis_server, key, client, node, work, part, damage
):
    await client.put_many(minutely(id) for id in ("a", "bad", "c"))
    redis_server.admin.hset(key(part), "bad", damage)
    await travel("12:00:05")

    assert sorted(run.job_id for run in work.runs) == ["a", "c"]
    stored = await client.get("bad")
    assert stored.state == "broken"
    assert "store the job" in stored.problem
    assert list((await client.stats()).set_aside) == ["bad"]
    assert [one.id async for one in client.jobs(state="broken")] == ["bad"]
    assert redis_server.admin.hstrlen(key(part), "bad") == len(damage)
    if part == "spec":
        with pytest.raises(StoreRefused, match="set aside"):
            _ = stored.job

    await client.put(minutely("bad"))
    await travel("12:01:05")
    assert (await ended(client, id="bad"))[-1].status == "succeeded"
    assert (await client.stats()).set_aside == {}


async def test_a_repaired_job_is_no_longer_broken(travel, client, node, redis_server, key):
    await client.put(job(cron="0 12 * * *"))
    redis_server.admin.hset(key("spec"), "job", "damaged")
    await travel("12:00:05")
    await client.put(job(cron="0 12 * * *"))
    await caught_up(client)
    assert ((await client.get("job")).state, (await client.stats()).broken) == ("scheduled", 0)


async def test_a_damaged_run_does_not_block_the_one_queued_behind_it(
    travel, client, start, work, redis_server, key
):
    await client.put(minutely(overlap="queue"))
    first = await client.trigger("job")
    second = await client.trigger("job")
    redis_server.admin.hset(key(RUN_STATES), first.id, "damaged")
    await start()
    await travel("12:00:05")
    lost, *rows = await ended(client, 3)
    assert (lost.id, lost.status) == (first.id, "lost")
    assert [(row.status, row.triggered) for row in rows] == [("succeeded", True), ("succeeded", False)]
    assert [run.id for run in work.runs] == [second.id, rows[1].id]
    assert rows[1].scheduled_at == at("12:00")
    assert (await client.stats()).set_aside == {}


async def test_the_runs_of_a_node_whose_record_is_damaged_are_handed_on(
    client, start, work, redis_server, key
):
    await start(lease="1s")
    work.hold()
    await client.put(job())
    await work.called()
    (session,) = redis_server.admin.hkeys(key(NODE_STATES))
    redis_server.admin.hset(key(NODE_STATES), session, "damaged")
    await eventually(lambda: len(work.runs) == 2, 8)


async def test_a_groups_jobs_fire_after_the_count_of_edits_is_lost(client, node, work, redis_server, key):
    await client.put_group({"name": "group", "handler": "work"})
    redis_server.admin.hdel(key("meta"), "definitions_version")
    await client.put(job(group="group"))
    (row,) = (await reaches(client, "finished")).history
    assert (row.status, row.attempt) == ("succeeded", 1)
    assert [run.id for run in work.runs] == [row.id]


async def test_a_damaged_group_does_not_stop_an_export(client, redis_server, key):
    await client.put_group({"name": "group", "handler": "work"})
    await client.put(job(every="1h"))
    redis_server.admin.hset(key("definitions"), "group:group", "damaged")
    assert [one.id for one in (await exported(client)).jobs] == ["job"]


@pytest.mark.parametrize("overlap", ["skip", "queue", "allow"])
async def test_a_damaged_run_ends_as_lost_when_its_job_next_fires(
    travel, client, start, redis_server, key, overlap
):
    await client.put(minutely(overlap=overlap))
    damaged = await client.trigger("job")
    redis_server.admin.hset(key(RUN_STATES), damaged.id, "damaged")
    await start()
    await travel("12:00:05")
    lost, fired = await ended(client, 2)
    assert (lost.id, lost.status, fired.status) == (damaged.id, "lost", "succeeded")
    stats = await client.stats()
    assert (stats.set_aside, stats.waiting) == ({}, 0)


@pytest.mark.parametrize("remedy", ["cancel_run", "delete"])
async def test_an_operator_can_be_rid_of_a_damaged_run(client, start, redis_server, key, remedy):
    await client.put(job(manual=True))
    damaged = await client.trigger("job")
    redis_server.admin.hset(key(RUN_STATES), damaged.id, "damaged")
    await start()
    await caught_up(client)
    assert list((await client.stats()).set_aside) == [f"run:{damaged.id}"]

    await getattr(client, remedy)("job")
    stats = await client.stats()
    assert (stats.set_aside, stats.waiting) == ({}, 0)
    assert [run.status for run in await client.runs("job")] == (["lost"] if remedy == "cancel_run" else [])


async def test_a_run_that_is_damaged_under_way_gives_its_groups_place_back(
    client, start, work, redis_server, key
):
    await client.put_group({"name": "g", "concurrency": 1})
    await client.put(job(manual=True, group="g", handler="work"))
    work.hold()
    await start()
    damaged = await client.trigger("job")
    await eventually(lambda: work.runs)
    redis_server.admin.hset(key(RUN_STATES), damaged.id, "damaged")

    await client.cancel_run("job")
    assert ((await client.get_group("g")).running, (await client.stats()).running) == (0, 0)
    work.release()
