"""A node that lacks a job's handler leaves the fire for one that has it."""

import pytest

from keyspace_cron.client.doctor import work_findings
from tests.node.helpers import at, caught_up, ended, job, marker, minutely, reaches, trace


@pytest.fixture
async def other_service(travel, start_node):
    return await start_node(marker, lease="100d")


@pytest.mark.parametrize(
    ("misfire", "rows"),
    [
        ("skip", [("missed", "12:00", 10)]),
        ("once", [("missed", "12:00", 9), ("succeeded", "12:09", 1)]),
        ("all", [("succeeded", f"12:0{minute}", 1) for minute in range(10)]),
    ],
)
async def test_misfire_applies_as_if_no_node_had_been_up(other_service, travel, client, start, misfire, rows):
    await client.put(minutely(misfire=misfire, grace="1s"))
    for minute in range(10):
        await travel(f"12:0{minute}:10")
    assert not (await client.get("job")).active
    await start()
    assert trace(await ended(client, len(rows))) == rows


async def test_a_one_off_that_must_not_run_late_does_not(other_service, travel, client, start, work):
    await client.put(job(at=at("12:00"), misfire="skip"))
    await travel("12:00:05")
    await travel("12:05:00")
    await start()
    assert (trace(await ended(client)), work.runs) == ([("missed", "12:00", 1)], [])


async def test_a_fire_that_is_left_shows_until_its_job_is_deleted(other_service, travel, client):
    await client.put(minutely())
    await travel("12:00:10")
    stored, stats = await client.get("job"), await client.stats()
    assert (stored.state, stats.overdue) == ("overdue", 1)
    assert "work" in stored.problem
    assert [(queue.target, queue.ready, queue.served) for queue in stats.queues] == [
        ("handler:work", 1, False)
    ]
    assert [one.check for one in work_findings(stats) if one.level != "ok"] == ["handlers"]

    await client.delete("job")
    stats = await client.stats()
    assert (stats.overdue, stats.queues, stats.oldest_wait.total_seconds()) == (0, [], 0)


async def test_a_fire_that_is_left_outlives_an_edit_of_the_schedule(other_service, travel, client, start):
    await client.put(job(cron="0 12 * * *"))
    await travel("12:00:10")
    await client.edit("job", {"cron": "0 18 * * *"})
    await caught_up(client)
    await start()
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]
    await caught_up(client)
    assert (await client.get("job")).next_fire == at("18:00")


async def test_a_fire_that_is_left_can_be_skipped(other_service, travel, client, start, work):
    await client.put(job(cron="0 12 * * *"))
    await travel("12:00:10")
    assert await client.skip_next("job") == at("12:00")
    assert (await client.stats()).queues == []
    await start()
    await caught_up(client)
    assert not work.runs


async def test_a_fire_that_is_left_outlives_a_pause_that_came_and_went(other_service, travel, client, start):
    await client.put(job(cron="0 12 * * *"))
    await travel("12:00:10")
    await client.pause("job")
    await travel("12:05:00")
    await client.resume("job")
    await start()
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]


async def test_a_fire_waits_while_the_only_node_with_its_handler_is_paused(
    other_service, travel, client, start, work
):
    await start(name="able")
    await client.pause_node("able")
    await client.put(minutely())
    await travel("12:00:10")
    await reaches(client, "overdue")
    await client.resume_node("able")
    assert trace(await ended(client)) == [("succeeded", "12:00", 1)]
