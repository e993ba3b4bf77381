from datetime import timedelta

import pytest

from keyspace_cron import Fail, Retry
from tests.node.helpers import at, ended, job, minutely, outcome, retrying, stored_when, trace


@pytest.mark.parametrize(
    ("fields", "attempts"),
    [({}, 9), ({"retries": 2}, 3), ({"every": "100ms", "max_runs": 1}, 1)],
    ids=["one-off", "set", "recurring"],
)
async def test_a_run_is_retried_to_its_limit_under_one_id(client, node, work, fields, attempts):
    work.error = ValueError("no stock")
    run = await outcome(client, backoff=0, **fields)
    assert (run.status, run.attempt) == ("failed", attempts)
    assert run.error.startswith("ValueError: no stock")
    assert [(seen.id, seen.attempt) for seen in work.runs] == [(run.id, n + 1) for n in range(attempts)]


async def test_waits_triple_up_to_an_hour_and_success_ends_them(travel, client, node, work):
    work.error = ValueError()
    await client.put(job(backoff="5m"))
    for attempt, minutes in enumerate([5, 15, 45, 60], 1):
        stored = await stored_when(
            client, lambda s, n=attempt: s.state == "waiting" and s.active[0].attempt == n
        )
        wait = stored.active[0].retry_at - await client.now()
        assert 0.45 * minutes <= wait / timedelta(minutes=1) <= min(1.55 * minutes, 60)
        work.error = work.error if attempt < 4 else None
        await travel(stored.active[0].retry_at)
    (run,) = await ended(client)
    assert (run.status, run.attempt, run.error) == ("succeeded", 5, None)
    assert not (await client.get("job")).failing


async def test_fail_ends_a_run_that_has_retries_left(client, node, work):
    work.error = Fail("the account is closed")
    run = await outcome(client, retries=5, backoff=0)
    assert (run.status, run.attempt, run.error) == ("failed", 1, "the account is closed")


async def test_retry_chooses_the_wait_even_for_a_recurring_job(travel, client, node, work):
    work.error = Retry("not yet", after="10m")
    await client.put(job(cron="0 12 * * *"))
    await travel("12:00:05")
    run = await retrying(client)
    assert run.error == "not yet"
    assert at("12:10:05") <= run.retry_at < at("12:10:30")


async def test_retry_cannot_pass_the_jobs_limit(client, node, work):
    work.error = Retry(after=0)
    run = await outcome(client, retries=1)
    assert (run.status, run.attempt) == ("failed", 2)


async def test_a_new_fire_supersedes_a_run_that_waits_to_retry(travel, client, node, work):
    work.error = Retry("busy", after="10m")
    await client.put(minutely(retries=3, end=at("12:01")))
    await travel("12:00:05")
    await retrying(client)
    work.error = None
    await travel("12:01:05")
    await travel("12:30:00")
    assert trace(await ended(client, 2)) == [("failed", "12:00", 1), ("succeeded", "12:01", 1)]
    assert len(work.runs) == 2


@pytest.mark.parametrize("overlap", ["queue", "allow"])
async def test_other_overlap_policies_keep_the_retry(travel, client, node, work, overlap):
    work.error = Retry(after="10m")
    await client.put(minutely(retries=3, end=at("12:01"), overlap=overlap))
    await travel("12:00:05")
    await retrying(client)
    work.error = None
    await travel("12:01:05")
    assert len(work.runs) == (1 if overlap == "queue" else 2)
    await travel("12:30:00")
    assert [(run.status, run.attempt) for run in await ended(client, 2)] == [
        ("succeeded", 2),
        ("succeeded", 1),
    ]


async def test_a_retry_outlives_its_node(travel, client, start, work):
    work.error = Retry(after="10m")
    first = await start()
    await client.put(job())
    await retrying(client)
    await first.stop()
    work.error = None
    await start(name="second")
    await travel("12:30:00")
    assert [(run.status, run.attempt, run.node) for run in await ended(client)] == [
        ("succeeded", 2, "second")
    ]
