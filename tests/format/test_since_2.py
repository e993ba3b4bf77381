"""Every release must open what only format 2 could store, and go on from it. Never loosen this."""

from datetime import timedelta

import pytest

from keyspace_cron import current_run, handler
from tests.format import snapshot
from tests.support.waiting import eventually


@pytest.fixture
def namespace():
    return snapshot.SINCE_2


@pytest.fixture(autouse=True)
def sample(redis_server, clock, receiver):
    snapshot.load(redis_server.admin, 2, f"127.0.0.1:{receiver.port:05}", snapshot.SINCE_2)
    clock.set("2030-01-07T08:02:47Z")


async def test_everything_reads_as_it_was_stored(client):
    found = {stored.id: stored async for stored in client.jobs()}

    assert found["rule"].next_fire.isoformat() == "2030-01-07T09:00:00+00:00"
    assert found["rule"].job.expect_success == timedelta(hours=26)
    assert (found["paused"].pause.reason, found["paused"].pause.by) == ("an audit", "operator")
    assert (found["backfilled"].backfill.total, found["backfilled"].backfill.done) == (3, 0)
    assert (found["digested"].failing_cause, found["kept"].last_success.minute) == ("failed", 2)
    assert (await client.get_run("kept")).result == {"backwards": ""}
    assert [(one.number, one.error) for one in (await client.get_run("digested")).attempts] == [
        (1, "it went wrong")
    ]
    assert [(entry.actor, entry.action, entry.subjects) async for entry in client.audit()] == [
        ("operator", "backfill", ["backfilled"]),
        ("operator", "pause", ["paused"]),
        ("operator", "create", ["rule", "backfilled", "paused"]),
    ]


async def test_a_callback_token_still_counts(client):
    assert await client.complete((await client.get_run("awaiting")).result["backwards"][::-1])
    assert (await client.get("awaiting")).last_run.status == "succeeded"


async def test_a_node_goes_on_from_it(clock, start_node, receiver):
    calls = []

    @handler
    async def work(ending):
        calls.append((current_run().job_id, current_run().scheduled_at.day, current_run().attempt))

    clock.set("2030-01-07T09:00:02Z")
    await start_node(work)
    # The new node must itself see the old one stay silent for its lease of 15 s.
    await eventually(lambda: len(calls) >= 4, 40)
    await receiver.wait_for(1)

    assert sorted(calls) == [("backfilled", 1, 2), ("backfilled", 2, 1), ("backfilled", 3, 1), ("rule", 7, 1)]
    assert (receiver.requests[0].path, b"digested" in receiver.requests[0].body) == ("/digest", True)
