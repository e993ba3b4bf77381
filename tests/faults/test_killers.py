"""A handler that ends its node's process harms only its own job."""

import asyncio
import itertools
from contextlib import suppress

import pytest

from keyspace_cron import Job
from tests.support.waiting import eventually


@pytest.fixture
async def supervised(site):
    """Two nodes, each started again whenever it exits."""
    numbers = itertools.count()

    async def supervise():
        while True:
            with suppress(RuntimeError):  # It may exit before it has said that it started.
                node = await site.process(f"node-{next(numbers)}", lease=0.6)
                await node.exited(300)

    tasks = [asyncio.create_task(supervise()) for _ in range(2)]
    yield
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_fifty_runs_that_are_due_with_a_killer_succeed(site, supervised):
    now, good = await site.client.now(), [f"good-{number:02}" for number in range(50)]
    killer = Job(id="good-25-killer", at=now, handler="exit_process")  # Its id puts it among them.
    await site.client.put_many([killer, *(Job(id=id, at=now, handler="tick") for id in good)])

    assert (await site.ended(killer.id)).status == "lost"
    assert [(await site.ended(id)).status for id in good] == ["succeeded"] * 50
    assert any(len(site.noted(id)) > 1 for id in good)


async def test_a_job_is_paused_after_two_runs_that_killed_nodes(site, supervised, receiver):
    await site.client.put(Job(id="killer", every="200ms", handler="exit_process", notify=receiver.url))

    async def pause():
        return (await site.client.get("killer")).pause

    assert "killed their nodes" in (await eventually(pause, 60)).reason
    await eventually(lambda: "job.paused" in [request.json()["type"] for request in receiver.requests])
    assert len({start.run_id for start in site.noted("killer")}) == 2

    await site.client.pause("killer")
    await site.client.edit("killer", {"handler": "tick"})
    assert (await pause()).reason
    await site.client.resume("killer")
    await site.more_starts("killer")
    assert await pause() is None


async def test_runs_that_must_not_recover_never_pause_their_job(site, supervised):
    await site.client.put(Job(id="killer", every="200ms", handler="exit_process", recover=False))
    assert [start.attempt for start in (await site.starts("killer", 4))[:4]] == [1] * 4
    assert (await site.client.get("killer")).pause is None


async def test_stops_are_not_held_against_a_run(site):
    await site.client.put(Job(id="long", delay=0, handler="hold"))
    for count in range(1, 6):
        node = await site.node(f"node-{count}")
        await site.starts("long", count)
        await node.stop()
    site.release()
    await site.node("last")
    run = await site.ended("long")
    assert (run.status, run.attempt) == ("succeeded", 6)


async def test_a_long_run_outlives_a_killer_that_keeps_firing(site, supervised):
    await site.client.put(Job(id="long", delay=0, handler="hold"))
    await site.client.put(Job(id="killer", every="300ms", handler="exit_process"))

    async def is_paused():
        return (await site.client.get("killer")).pause

    await eventually(is_paused, 90)
    site.release()
    assert (await site.ended("long")).status == "succeeded"
