"""Editing and deleting jobs that have fired."""

import pytest

from keyspace_cron import Fail, Retry
from tests.node.helpers import at, caught_up, ended, job, minutely, reaches, retrying, trace
from tests.support.waiting import eventually


async def test_storing_a_finished_job_again_does_not_run_it_again(client, node, work):
    once = job(at="2020-01-01T00:00Z")
    await client.put(once)
    await reaches(client, "finished")
    assert await client.put(once) == "unchanged"
    assert await client.put(once.replace(description="done")) == "changed"
    assert await client.put(once.replace(timezone="Europe/Berlin")) == "changed"
    await caught_up(client)
    assert len(work.runs) == 1


async def test_a_moved_one_off_runs_only_at_its_new_time(travel, client, node, work):
    await client.put(job(at=at("12:00")))
    await client.put(job(at=at("13:00")))
    await travel("12:00:05")
    await travel("13:00:05")
    assert work.fires == [at("13:00")]


async def test_a_due_one_off_that_is_moved_twice_leaves_a_row_that_spans_both_times(travel, client):
    for time in ("11:30", "11:00", "13:00"):
        await client.put(job(at=at(time)))
    (row,) = await ended(client)
    assert (row.not_run, row.count) == ("rescheduled", 2)
    assert (row.scheduled_at, row.last_scheduled_at) == (at("11:00"), at("11:30"))


async def test_a_one_off_can_store_its_own_next_run(client, start):
    calls = []

    async def again():
        calls.append(1)
        if len(calls) < 3:
            await client.put(job(handler="again", delay="5ms"))

    await start(again)
    await client.put(job(handler="again"))
    assert [run.status for run in await ended(client, 3)] == ["succeeded"] * 3


async def test_a_run_keeps_the_definition_that_it_was_created_with(travel, client, node, work):
    work.error = Retry(after="10m")
    await client.put_group({"name": "group", "handler": "work", "args": ["old"]})
    await client.put(job(cron="0 * * * *", group="group", args=["old"]))
    await travel("12:00:05")
    await retrying(client)
    work.error = None
    await client.edit("job", {"args": ["new"]})
    await client.put_group({"name": "group", "handler": "work", "args": ["new"]})
    await travel("12:30:00")
    await ended(client)
    await travel("13:00:05")
    assert [args for args, _ in work.arguments] == [["old", "old"], ["old", "old"], ["new", "new"]]


async def test_a_result_does_not_undo_an_edit_made_during_the_run(client, node, work):
    work.hold()
    await client.put(job())
    await work.called()
    await client.put(job(every="1h"))
    edited = await client.get("job")
    work.release()
    stored = await reaches(client, "scheduled")
    assert (stored.job, stored.next_fire) == (edited.job, edited.next_fire)


async def test_deleting_drops_the_next_fire_waiting_runs_and_retries(travel, client, node, work):
    work.error = Retry(after="10m")
    await client.put_many([job(), minutely("next"), job("waiting", handler="absent")])
    await retrying(client)
    assert await client.delete_many(["job", "next", "waiting", "unknown"]) == ["job", "next", "waiting"]
    await travel("13:00:00")
    assert len(work.runs) == 1
    assert await client.active_runs() == []


async def no_runs(client):
    return not await client.active_runs()


@pytest.mark.parametrize("error", [None, Fail(), Retry(after=0)], ids=["success", "failure", "retry"])
@pytest.mark.parametrize("recreated", [False, True], ids=["deleted", "recreated"])
async def test_the_result_of_a_deleted_job_touches_nothing(client, node, work, error, recreated):
    work.hold()
    work.error = error
    await client.put(job())
    await work.called()
    await client.delete("job")
    if recreated:
        await client.put(job(every="1h"))
    before = await client.get("job")
    assert work.running == 1

    work.release()
    await eventually(lambda: no_runs(client))
    assert await client.get("job") == before
    assert (await client.runs("job"), len(work.runs)) == ([], 1)


async def test_the_attempt_of_a_deleted_job_can_still_be_cancelled(client, node, work):
    work.hold()
    await client.put(job())
    await work.called()
    await client.delete("job")
    assert await client.cancel_run("job") == 1
    await eventually(lambda: no_runs(client))
    assert work.running == 0


async def test_a_recreated_job_runs_the_same_instant_under_a_new_run_id(client, node, work):
    for _ in range(2):
        await client.put(job(at="2020-01-01T00:00Z"))
        await ended(client)
        await client.delete("job")
    assert len({run.id for run in work.runs}) == 2


async def test_adding_jitter_does_not_repeat_a_fire_that_has_run(travel, client, node, work):
    await client.put(job(cron="0 12 * * *"))
    await travel("12:00:05")
    await ended(client)
    await client.edit("job", {"jitter": "1h"})
    await travel("13:00:05")
    assert work.fires == [at("12:00")]


async def test_removing_jitter_does_not_lose_the_fire_that_it_was_delaying(travel, client, node, work):
    await client.put(job(cron="0 12 * * *", jitter="1h"))
    await travel("12:00:05")
    assert not work.runs
    await client.edit("job", {"jitter": None})
    await travel("13:00:05")
    assert len(work.runs) == 1


async def test_adding_jitter_does_not_repeat_a_finished_one_off(client, node, work):
    await client.put(job(at="2020-01-01T00:00Z"))
    await reaches(client, "finished")
    await client.edit("job", {"jitter": "1h"})
    await caught_up(client)
    assert len(work.runs) == 1


@pytest.mark.parametrize("bound", [{"end": "2031-01-01T00:00Z"}, {"exclude": "2030-12-24"}, {"max_runs": 9}])
async def test_editing_a_bound_does_not_restart_an_interval(travel, client, node, bound):
    await client.put(job(every="1h"))
    before = await client.get("job")
    await travel("12:50:00")
    await client.edit("job", bound)
    assert (await client.get("job")).next_fire == before.next_fire


async def test_a_skip_does_not_reach_an_earlier_fire_of_a_new_schedule(travel, client, node, work):
    await client.put(job(cron="0 18 * * *"))
    await client.skip_next("job")
    await client.edit("job", {"cron": "0 12 * * *"})
    assert (await client.get("job")).next_fire == at("12:00")
    await travel("12:00:05")
    assert trace(await ended(client, 2)) == [("succeeded", "12:00", 1), ("skipped", "18:00", 1)]
    assert work.fires == [at("12:00")]


async def test_an_edit_brings_back_none_of_several_skipped_fires(travel, client, node, work):
    await client.put(minutely())
    await client.skip_next("job")
    await client.skip_next("job")
    await client.edit("job", {"end": "2031-01-01T00:00Z"})
    for time in ("12:00:05", "12:01:05", "12:02:05"):
        await travel(time)
    assert work.fires == [at("12:02")]


async def test_correcting_a_handler_frees_a_job_with_a_hundred_waiting_runs(travel, client, node, work):
    await client.put(minutely(handler="wrok", overlap="allow"))
    for _ in range(100):
        await client.trigger("job")
    await client.edit("job", {"handler": "work"})
    await travel("12:00:05")
    assert work.fires == [at("12:00")]


async def test_correcting_a_groups_handler_frees_a_job_that_is_catching_up(travel, client, node, work):
    await client.put_group({"name": "group", "handler": "wrok"})
    await client.put(minutely(group="group", misfire="all"))
    await travel("12:05:05")
    await caught_up(client)
    await client.put_group({"name": "group", "handler": "work"})
    await travel("12:10:05")
    rows = await ended(client, 11)
    assert trace(rows) == [("succeeded", f"12:{minute:02}", 1) for minute in range(11)]
    assert work.fires == [row.scheduled_at for row in rows]
