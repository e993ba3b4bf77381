"""Where features meet: edits of a schedule, stranded runs, restores, damage, and a node's start and stop."""

import asyncio
import gc
import threading
from datetime import timedelta

import pytest

from keyspace_cron import BlockingClient, Job, Scheduler
from keyspace_cron.declare.export import read_export
from keyspace_cron.store import reading
from tests.node.helpers import at, caught_up, ended, job, minutely, reaches, stored_when
from tests.support.waiting import eventually


@pytest.fixture
def key(namespace):
    return lambda name: f"kcron:{{{namespace}}}:{name}"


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


async def test_a_fire_of_a_new_schedule_before_a_skipped_one_leaves_a_trace(travel, client, node):
    await client.put(job(cron="0 18 * * *"))
    await client.skip_next("job")
    await client.edit("job", {"cron": "0 12 * * *"})
    assert (await client.get("job")).next_fire == at("12:00")
    await travel("12:00:05")
    assert at("12:00") in [run.scheduled_at for run in await client.runs("job")]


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
    await eventually(lambda: work.runs, 5)


async def test_cancelling_stops_a_handler_whose_clean_up_hangs_after_a_timeout(client, start):
    async def hangs():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    await start(hangs)
    await client.put(job(handler="hangs", timeout="50ms", retries=0))
    await stored_when(client, lambda stored: stored.failing)
    await client.cancel_run("job")
    await reaches(client, "finished")


def job_file(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


async def exported(client):
    return read_export(b"".join([line async for line in client.export(redact=False)]).decode())


async def test_an_export_is_restored_although_a_declared_job_has_changed_since(client, start, tmp_path):
    text = '[jobs.declared]\nhandler = "work"\nevery = "{}"\n'
    old = await start(job_file(tmp_path, "old.toml", text.format("1h")))
    await client.put(job(every="1h"))
    backup = await exported(client)
    await old.stop()
    await start(job_file(tmp_path, "new.toml", text.format("2h")))
    await client.delete("job")
    await client.apply(backup)
    assert await client.get("job")
    assert (await client.get("declared")).job.every == timedelta(hours=2)


async def test_restoring_an_export_does_not_undo_a_declared_group(client, start, tmp_path):
    text = '[groups.group]\nhandler = "{}"\n'
    old = await start(job_file(tmp_path, "old.toml", text.format("marker")))
    backup = await exported(client)
    await old.stop()
    await start(job_file(tmp_path, "new.toml", text.format("work")))
    await client.apply(backup)
    assert (await client.get_group("group")).group.handler == "work"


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
    await client.trigger("job")
    redis_server.admin.hset(key("runs"), first.id, "damaged")
    await start()
    await travel("12:00:05")
    await eventually(lambda: work.runs, 5)


async def test_the_runs_of_a_node_whose_record_is_damaged_are_handed_on(
    client, start, work, redis_server, key
):
    await start(lease="1s")
    work.hold()
    await client.put(job())
    await work.called()
    (session,) = redis_server.admin.hkeys(key("nodes"))
    redis_server.admin.hset(key("nodes"), session, "damaged")
    await eventually(lambda: len(work.runs) == 2, 8)


async def test_a_groups_jobs_fire_after_the_count_of_edits_is_lost(client, node, work, redis_server, key):
    await client.put_group({"name": "group", "handler": "work"})
    redis_server.admin.hdel(key("meta"), "edits")
    await client.put(job(group="group"))
    await eventually(lambda: work.runs, 3)


async def test_a_damaged_group_does_not_stop_an_export(client, redis_server, key):
    await client.put_group({"name": "group", "handler": "work"})
    await client.put(job(every="1h"))
    redis_server.admin.hset(key("definitions"), "group:group", "damaged")
    assert [one.id for one in (await exported(client)).jobs] == ["job"]


async def test_history_counts_towards_the_size_of_a_scripts_reply(client, node, work, redis_server, key):
    work.error = RuntimeError("x" * 3000)
    await client.put(job(retries=0))
    await ended(client)
    with redis_server.client(decode_responses=False) as admin:
        row = admin.lindex(key("history:job"), 0)
        ids = [f"job-{number}" for number in range(50)]
        await client.put_many([job(id, manual=True, history=100) for id in ids])
        for id in ids:
            admin.rpush(key(f"history:{id}"), *[row] * 100)
    page = await reading.jobs_page(client.store, "index", "", 250, "", "", 100)
    assert sum(len(found.stored.history) for found in page.items) * len(row) < 3 << 20


async def test_stopping_during_the_start_leaves_no_node_running(client, redis_server, namespace):
    node = Scheduler(redis_server.url, namespace=namespace)
    starting = asyncio.create_task(node.start())
    await asyncio.sleep(0)
    await node.stop()
    await asyncio.wait([starting])
    left = await client.nodes()
    await node.stop()
    assert left == []


async def test_two_starts_at_once_leave_nothing_behind_after_a_stop(client, redis_server, namespace):
    node = Scheduler(redis_server.url, namespace=namespace)
    await asyncio.gather(node.start(), node.start(), return_exceptions=True)
    await node.stop()
    assert await client.nodes() == []


@pytest.mark.parametrize("phase", ["start", "stop"])
async def test_a_cancelled_start_or_stop_leaves_no_task_or_thread(redis_server, namespace, phase):
    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
    for steps in range(0, 60, 3):
        node = Scheduler(redis_server.url, namespace=namespace)
        if phase == "stop":
            await node.start()
        task = asyncio.create_task(getattr(node, phase)())
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        await node.stop()
    await eventually(lambda: asyncio.all_tasks() <= tasks, 5)
    await eventually(lambda: not [t for t in set(threading.enumerate()) - threads if "lease" in t.name], 5)


async def test_a_blocking_client_that_is_dropped_leaves_no_thread(redis_server, namespace):
    before = set(threading.enumerate())
    for _ in range(5):
        BlockingClient(redis_server.url, namespace=namespace).put(Job(id="job", manual=True, handler="work"))
    gc.collect()
    await eventually(lambda: not [t for t in set(threading.enumerate()) - before if "client" in t.name], 5)
