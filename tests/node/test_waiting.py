"""Runs that wait: for a handler, for room on a node, or for the limits of their group."""

import asyncio
import threading
from datetime import timedelta

import pytest

from tests.node.helpers import at, caught_up, ended, job, marker, minutely, outcome, reaches, total
from tests.support.waiting import eventually


async def settles_at(client, running, waiting):
    async def settled():
        stats = await client.stats()
        return (stats.running, stats.waiting) == (running, waiting)

    await eventually(settled)


async def test_a_run_waits_visibly_for_a_node_that_has_its_handler(client, start):
    async def rare():
        pass

    await start()
    await client.put(job(handler="rare"))
    (run,) = (await reaches(client, "waiting")).active
    assert "rare" in run.reason
    assert [(queue.target, queue.served) for queue in (await client.stats()).queues] == [
        ("handler:rare", False)
    ]
    assert (await outcome(client, id="other")).status == "succeeded"

    await start(rare, name="able")
    assert [(row.id, row.node, row.attempt) for row in await ended(client)] == [(run.id, "able", 1)]


async def test_correcting_a_misspelt_handler_gets_the_job_running(travel, client, node, work):
    await client.put(minutely(handler="wrok"))
    await travel("12:00:05")
    await client.put(minutely(handler="work"))
    await travel("12:01:05")
    await caught_up(client)
    assert work.runs


@pytest.mark.parametrize(("options", "limit"), [({}, 100), ({"concurrency": 3}, 3)])
async def test_a_handler_at_its_limit_delays_no_other(client, start_node, work, options, limit):
    work.hold()
    await start_node(work.handler(**options), marker)
    await client.put_many(job(f"job-{n}") for n in range(limit + 5))
    await settles_at(client, limit, 5)
    await caught_up(client)
    work.release()
    await settles_at(client, 0, 0)
    assert (work.peak, len(work.runs)) == (limit, limit + 5)


async def test_plain_handlers_run_ten_at_a_time(client, start):
    release, started = threading.Event(), []

    def plain():
        started.append(1)
        release.wait(20)

    await start(plain)
    await client.put_many(job(f"job-{n}", handler="plain") for n in range(13))
    await settles_at(client, 10, 3)
    await eventually(lambda: len(started) == 10)
    release.set()
    await total(client, "succeeded", 13)


async def test_a_full_node_leaves_the_rest_to_another(client, start, work):
    work.hold()
    await start(concurrency=2)
    await client.put_many(job(f"job-{n}") for n in range(7))
    await settles_at(client, 2, 5)
    await start(concurrency=3, name="second")
    await settles_at(client, 5, 2)
    assert len(await client.active_runs(node="second")) == 3
    work.release()
    await total(client, "succeeded", 7)
    assert (work.peak, len(work.runs)) == (5, 7)


async def test_a_job_takes_from_its_group_what_it_does_not_say(client, node, work):
    work.error = ValueError()
    shared = {"args": ["group"], "kwargs": {"a": "group", "b": "group"}, "retries": 5, "backoff": 0}
    await client.put_group({"name": "group", "handler": "work", **shared})
    run = await outcome(client, group="group", args=["job"], kwargs={"b": "job"}, retries=1)
    assert run.attempt == 2
    assert work.arguments == [(["job", "group"], {"a": "group", "b": "job"})] * 2


async def test_group_concurrency_holds_across_nodes_and_follows_edits(client, start, work):
    work.hold()
    await start(concurrency=3)
    await start(concurrency=3)
    await client.put_group({"name": "group", "handler": "work", "concurrency": 2})
    await client.put_many(job(f"job-{n}", group="group") for n in range(20))
    await settles_at(client, 2, 18)
    await caught_up(client)
    assert work.peak == 2

    await client.put_group({"name": "group", "handler": "work", "concurrency": 4})
    await settles_at(client, 4, 16)
    await work.called(4)
    work.release()
    await settles_at(client, 0, 0)
    assert (work.peak, len(work.runs), (await client.get_group("group")).running) == (4, 20, 0)


@pytest.mark.parametrize("ending", ["cancel", "delete", "timeout", "stop"])
async def test_a_groups_place_comes_free_however_a_run_ends(client, start, work, ending):
    work.hold()
    first = await start()
    await client.put_group({"name": "group", "handler": "work", "concurrency": 1, "retries": 0})
    await client.put(job(group="group", recover=False, timeout=0.1 if ending == "timeout" else 60))
    await work.called()
    await client.put(job("next", group="group", handler="marker"))
    if ending == "delete":
        await client.delete("job")
        work.release()
    elif ending == "cancel":
        await client.cancel_run("job")
    elif ending == "stop":
        await first.stop()
        await start()
    assert (await ended(client, id="next"))[0].status == "succeeded"


async def test_a_run_that_no_node_can_start_does_not_block_its_group(client, node):
    await client.put_group({"name": "group", "handler": "work", "concurrency": 1})
    await client.put_many(job(f"stuck-{n}", group="group", handler="absent") for n in range(3))
    assert (await outcome(client, group="group")).status == "succeeded"


async def test_group_rate_holds_across_nodes(client, start):
    await asyncio.gather(start(), start())
    await client.put_group({"name": "group", "handler": "work", "rate": "20/s"})
    before = await client.now()
    await client.put_many(job(f"job-{n}", group="group") for n in range(11))
    starts = sorted([(await ended(client, id=f"job-{n}"))[0].started_at for n in range(11)])
    # A busy machine can only make a start later.
    assert all(started - before >= timedelta(milliseconds=50 * n - 20) for n, started in enumerate(starts))


async def test_a_group_keeps_its_rate_on_a_node_that_comes_late(travel, clock, client, node, work):
    clock.freeze(at("12:00:00"))
    await client.put_group({"name": "group", "handler": "work", "rate": "200/s"})
    await client.put_many(job(f"job-{n}", group="group") for n in range(100))
    await total(client, "succeeded", 1)
    await asyncio.sleep(0.1)  # Nothing shows when the node has been told of the next start.
    clock.advance("200ms")
    await total(client, "succeeded", 41)
    await settles_at(client, 0, 59)
