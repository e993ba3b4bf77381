"""Ending a run before its handler does: by its timeout, or on request."""

import asyncio
import threading

import pytest

from keyspace_cron import Retry, middleware
from tests.node.helpers import ended, job, minutely, outcome, reaches, retrying, stored_when, trace


async def test_a_timeout_cancels_each_attempt(client, node, work):
    work.hold()
    run = await outcome(client, timeout="50ms", retries=1, backoff=0)
    assert (run.status, run.attempt, run.error) == ("timed_out", 2, "timed out after 50ms")
    assert work.running == 0


async def test_a_hung_run_costs_only_the_fires_before_its_timeout(travel, client, node, work):
    work.hold()
    await client.put(minutely(timeout="1500ms"))  # timeouts pass in real time
    await travel("12:00:05")
    await travel("12:01:05")
    await ended(client, 2)
    work.release()
    await travel("12:02:05")
    expected = [("timed_out", "12:00", 1), ("skipped", "12:01", 1), ("succeeded", "12:02", 1)]
    assert trace(await ended(client, 3)) == expected


async def test_a_thread_past_its_timeout_is_overdue_until_it_ends(client, start):
    release, calls = threading.Event(), []

    def stuck():
        calls.append(1)
        release.wait(20)

    await start(stuck)
    await client.put(job(handler="stuck", timeout="50ms", backoff=0))
    stored = await stored_when(client, lambda stored: stored.failing)
    assert [run.status for run in stored.active] == ["overdue"]
    assert (await client.trigger("job")).status == "skipped"

    release.set()
    assert [run.status for run in await ended(client, 2)] == ["timed_out", "skipped"]
    assert len(calls) == 1  # it did its work, so it is not retried


async def test_swallowing_the_cancellation_does_not_hide_a_timeout(client, start):
    async def stubborn():
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return

    await start(stubborn)
    assert (await outcome(client, handler="stubborn", timeout="50ms", retries=0)).status == "timed_out"


async def test_a_timeout_stops_middleware_that_hangs_after_a_plain_handler(client, start):
    def plain():
        pass

    @middleware
    async def hangs(run, call_next):
        await call_next()
        await asyncio.sleep(60)

    await start(plain, hangs)
    assert (await outcome(client, handler="plain", timeout="300ms", retries=0)).status == "timed_out"


async def test_cancelling_stops_the_handler_without_a_retry_or_a_failure(client, node, work):
    work.hold()
    await client.put(job(backoff=0))
    await work.called()
    assert await client.cancel_run("job") == 1
    assert [(run.status, run.attempt) for run in await ended(client)] == [("cancelled", 1)]
    assert work.running == 0
    assert not (await client.get("job")).failing
    assert await client.cancel_run("job") == 0


async def test_cancelling_drops_a_retry(client, node, work):
    work.error = Retry(after="1h")
    await client.put(job())
    await retrying(client)
    await client.cancel_run("job")
    assert [run.status for run in await client.runs("job")] == ["cancelled"]


@pytest.mark.parametrize("by", ["option", "its id alone"])
async def test_one_run_of_several_can_be_cancelled(client, node, work, by):
    work.hold()
    await client.put(job(manual=True, overlap="allow"))
    first, second = await client.trigger("job"), await client.trigger("job")
    await work.called(2)
    await (client.cancel_run("job", run_id=first.id) if by == "option" else client.cancel_run(first.id))
    await ended(client)
    assert {run.id: run.status for run in await client.runs("job")} == {
        first.id: "cancelled",
        second.id: "running",
    }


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
