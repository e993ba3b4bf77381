"""Runs that are waiting when their host or group is changed or removed."""

import pytest
from aiohttp import web

from keyspace_cron import Retry
from tests.node.helpers import caught_up, ended, job, minutely, retrying, trace
from tests.support.receiver import Receiver


@pytest.fixture
async def old_machine(client):
    async def busy(request):
        return web.Response(status=503)

    async with Receiver(busy) as machine:
        yield machine


def host_at(machine, name="host"):
    return {"name": name, "address": f"127.0.0.1:{machine.port}"}


CALL = {"webhook": "http://{host}/", "host": "host", "backoff": "10m", "retries": 3}


async def test_a_retry_goes_to_the_present_address(travel, client, node, old_machine, receiver):
    await client.put_host(host_at(old_machine))
    await client.put(job(**CALL))
    await retrying(client)
    await client.put_host(host_at(receiver))
    await travel("12:30:00")
    (run,) = await ended(client)
    assert (run.status, len(old_machine.requests), len(receiver.requests)) == ("succeeded", 1, 1)


async def test_a_new_address_does_not_cancel_a_retry_at_the_next_fire(
    travel, client, node, old_machine, receiver
):
    await client.put_host(host_at(old_machine))
    await client.put(job(cron="0,1 12 * * *", overlap="queue", **CALL))
    await travel("12:00:05")
    await retrying(client)
    await client.put_host(host_at(receiver))
    await travel("12:01:05")
    await travel("12:30:00")
    assert trace(await ended(client, 2)) == [("succeeded", "12:00", 1), ("succeeded", "12:01", 1)]


@pytest.mark.parametrize("paused", [True, False], ids=["paused", "open"])
@pytest.mark.parametrize("kind", ["host", "group"])
async def test_a_retry_is_cancelled_when_what_it_belonged_to_is_removed(
    travel, client, node, work, kind, paused
):
    work.error = Retry(after="10m")
    for name in ("old", "new"):
        await getattr(client, f"put_{kind}")({"name": name})
    await client.put(job(handler="work", **{kind: "old"}))
    await retrying(client)
    if paused:
        await (client.disable_host if kind == "host" else client.pause_group)("old")
        await travel("12:30:00")
    await client.edit("job", {kind: "new"})
    assert await getattr(client, f"delete_{kind}")("old")
    await travel("12:31:00")
    (run,) = await ended(client)
    assert (run.status, len(work.runs)) == ("cancelled", 1)
    assert f"its {kind} was removed" in run.error


async def test_a_disabled_host_drops_a_fire_that_its_group_would_hold(travel, client, node, work):
    await client.put_host({"name": "host"})
    await client.put_group({"name": "group", "handler": "work"})
    await client.put(minutely(group="group", host="host"))
    await client.disable_host("host")
    await client.pause_group("group", hold=True)
    await travel("12:00:05")
    await client.resume_group("group")
    await client.enable_host("host")
    await caught_up(client)
    assert (trace(await ended(client)), work.runs) == ([("skipped", "12:00", 1)], [])
