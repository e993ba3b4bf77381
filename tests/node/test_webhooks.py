"""Webhook jobs, from the schedule to the receiver and back into history."""

import asyncio
import gzip
import tracemalloc

import pytest
from aiohttp import web

from tests.node.helpers import outcome


async def test_a_webhook_carries_its_run_host_and_kwargs(client, node, receiver):
    await client.put_host({"name": "db1", "address": f"127.0.0.1:{receiver.port}"})
    run = await outcome(client, webhook="http://{host}/backup?id={run_id}", host="db1", kwargs={"days": 7})
    (request,) = receiver.requests
    assert (run.status, request.method, request.json()) == ("succeeded", "POST", {"days": 7})
    assert request.query["id"] == request.headers["webhook-id"] == run.id
    assert "." not in run.id
    assert (request.headers["cron-job-id"], request.headers["cron-attempt"]) == ("job", "1")


async def test_a_resend_after_a_dropped_connection_has_the_same_id(client, node, receiver):
    async def drop_the_first(request):
        if len(receiver.requests) == 1:
            request.transport.abort()
        return web.Response()

    receiver.respond = drop_the_first
    run = await outcome(client, webhook=receiver.url, backoff=0)
    assert run.status == "succeeded"
    sent = [(request.headers["webhook-id"], request.headers["cron-attempt"]) for request in receiver.requests]
    assert sent == [(run.id, "1"), (run.id, "2")]


@pytest.mark.parametrize(("status", "attempts"), [(302, 1), (404, 1), (429, 3), (503, 3)])
async def test_only_passing_trouble_is_retried(client, node, receiver, status, attempts):
    async def refuse(request):
        return web.Response(status=status, text="not today", headers={"Location": "/elsewhere"})

    receiver.respond = refuse
    run = await outcome(client, webhook=receiver.url + "/?token=hush", retries=2, backoff=0)
    assert (run.status, run.attempt, len(receiver.requests)) == ("failed", attempts, attempts)
    assert str(status) in run.error
    assert "hush" not in run.error


@pytest.mark.parametrize(("fields", "attempts"), [({}, 2), ({"every": "100ms", "max_runs": 1}, 1)])
async def test_a_timeout_after_sending_is_retried_only_for_a_one_off(
    client, node, receiver, fields, attempts
):
    receiver.respond = lambda request: asyncio.sleep(60)
    run = await outcome(client, webhook=receiver.url, timeout="400ms", retries=1, backoff=0, **fields)
    assert (run.status, run.attempt) == ("timed_out", attempts)


async def endless(request):
    response = web.StreamResponse(status=500)
    await response.prepare(request)
    while True:
        await response.write(b"x" * 65536)
        await asyncio.sleep(0)


async def bomb(request):
    member = gzip.compress(bytes(1 << 20))
    return web.Response(status=500, body=member * 2048, headers={"Content-Encoding": "gzip"})


@pytest.mark.parametrize("respond", [endless, bomb])
async def test_a_huge_reply_ends_the_run_without_filling_memory(client, node, receiver, respond):
    receiver.respond = respond
    tracemalloc.start()
    try:
        run = await outcome(client, webhook=receiver.url, retries=0, timeout="10s")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert run.status == "failed"
    assert len(run.error.encode()) <= 2048
    assert peak_bytes < 32 << 20


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
async def test_a_denied_address_gets_no_request_and_no_retry(client, start, receiver, name):
    await start(deny=["127.0.0.0/8", "::1/128"])
    run = await outcome(client, webhook=f"http://{name}:{receiver.port}/", backoff=0)
    assert (run.status, run.attempt, receiver.requests) == ("failed", 1, [])
    assert "allow" in run.error
