"""A one-off runs once, however it is moved, triggered, removed and stored again."""

import pytest

from keyspace_cron import Fail
from tests.node.helpers import at, caught_up, ended, job, reaches, removed, stored_when, trace

X, Y = at("10:00"), at("11:00")


async def test_one_that_is_moved_back_to_a_time_that_it_ran_at_stays_finished(travel, client, node, work):
    for time in (X, Y, X):
        await client.put(job(at=time))
        await reaches(client, "finished")
    await caught_up(client)
    assert work.fires == [X, Y]
    assert trace(await ended(client)) == [("succeeded", "10:00", 1), ("succeeded", "11:00", 1)]


async def test_one_that_is_moved_away_and_back_during_its_run_runs_once(travel, client, node, work):
    work.hold()
    await client.put(job(at=X))
    await work.called()
    await client.put(job(at=Y))
    await client.put(job(at=X))
    work.release()
    await reaches(client, "finished")
    assert trace(await ended(client)) == [("succeeded", "10:00", 1), ("skipped", "11:00", 1)]
    assert work.fires == [X]


async def test_one_that_is_moved_while_it_is_due_leaves_a_row(travel, client, start, work):
    await client.put(job(at=X))
    await client.put(job(at=at("13:00")))
    await start()
    await travel("13:00:05")
    rows = await ended(client, 2)
    assert trace(rows) == [("skipped", "10:00", 1), ("succeeded", "13:00", 1)]
    assert (rows[0].not_run, work.fires) == ("rescheduled", [at("13:00")])


@pytest.mark.parametrize("error", [None, Fail()], ids=["succeeded", "failed"])
async def test_a_removed_one_is_remembered_until_it_is_deleted(client, node, work, error):
    work.error = error
    once = job(at="2020-01-01T00:00Z", keep_finished=0)
    await client.put(once)
    await removed(client)

    assert await client.put(once.replace(keep_finished="1h")) == "created"
    await caught_up(client)
    assert ((await client.get("job")).state, len(work.runs)) == ("finished", 1)

    await client.delete("job")
    await client.put(once)
    await work.called(2)


async def test_deleting_forgets_one_that_was_already_removed(client, node, work):
    once = job(at="2020-01-01T00:00Z", keep_finished=0)
    await client.put(once)
    await removed(client)
    assert not await client.delete("job")
    await client.put(once)
    await work.called(2)


async def test_a_removed_one_runs_again_at_another_time(client, node, work):
    for time in ("2020-01-01T00:00Z", "2020-01-02T00:00Z"):
        await client.put(job(at=time, keep_finished=0))
        await removed(client)
    assert [fire.day for fire in work.fires] == [1, 2]


@pytest.mark.parametrize("paused", [False, True])
async def test_a_trigger_takes_the_place_of_the_fire(travel, client, node, work, paused):
    once = job(at=at("13:00"))
    await client.put(once)
    if paused:
        await client.pause("job")
    run = await client.trigger("job")
    assert (await reaches(client, "finished")).next_fire is None
    await client.resume("job")
    await client.put(once.replace(description="stored again", jitter="1s"))
    await travel("13:00:05")
    assert [one.id for one in work.runs] == [run.id]


async def test_a_triggered_one_can_be_given_another_time(travel, client, node, work):
    await client.put(job(at=at("13:00")))
    await client.trigger("job")
    await reaches(client, "finished")
    await client.put(job(at=at("14:00")))
    await travel("14:00:05")
    await stored_when(client, lambda stored: stored.state == "finished" and stored.run_count == 2)
    assert work.fires[1:] == [at("14:00")]
