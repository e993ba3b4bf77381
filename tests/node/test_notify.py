"""Telling a webhook when a job starts failing, and when it recovers."""

import base64

from aiohttp import web
from standardwebhooks import Webhook

from keyspace_cron import Fail
from keyspace_cron.testing import run_now
from tests.node.helpers import job, outcome
from tests.support.waiting import eventually

SECRET = "whsec_" + base64.b64encode(b"a secret of at least 24 bytes").decode()


async def delivered(client):
    async def idle():
        return not await client.active_runs()

    await eventually(idle)


def busy_at_first(receiver):
    async def respond(request):
        return web.Response(status=503 if len(receiver.requests) == 1 else 200, headers={"Retry-After": "1"})

    receiver.respond = respond


async def test_one_signed_notice_for_a_spell_of_failures_and_one_for_recovery(client, node, work, receiver):
    await client.put(job(manual=True, notify={"url": receiver.url, "secret": SECRET}))
    runs = []
    for work.error in (None, Fail("disk full"), Fail("still full"), None, None):
        runs.append(await run_now(node, "job"))
        await delivered(client)

    notices = [Webhook(SECRET).verify(request.body, dict(request.headers)) for request in receiver.requests]
    assert [(notice["type"], notice["data"]["run_id"], notice["data"]["error"]) for notice in notices] == [
        ("job.failing", runs[1].id, "disk full"),
        ("job.recovered", runs[3].id, None),
    ]
    assert len(await client.runs("job")) == 5


async def test_a_failure_that_a_retry_mends_is_not_reported(client, start, receiver):
    attempts = []

    async def shaky():
        attempts.append(1)
        assert len(attempts) > 1

    await start(shaky)
    assert (await outcome(client, handler="shaky", backoff=0, notify=receiver.url)).status == "succeeded"
    await delivered(client)
    assert receiver.requests == []


async def test_a_notice_is_retried_under_one_id_even_after_its_job_is_deleted(client, node, work, receiver):
    work.error = Fail("disk full")
    busy_at_first(receiver)
    await outcome(client, notify=receiver.url)
    await client.delete("job")
    first, second = await receiver.wait_for(2)
    assert first.headers["webhook-id"] == second.headers["webhook-id"]
    assert second.json()["data"]["error"] == "disk full"


async def test_a_retried_notice_keeps_the_time_of_its_event(client, node, work, receiver):
    """Or a late `job.failing` would look newer than the `job.recovered` that overtook it."""
    work.error = Fail()
    busy_at_first(receiver)
    await outcome(client, notify=receiver.url)
    first, second = await receiver.wait_for(2)
    assert first.json() == second.json()
