"""A namespace as JSON Lines, a key a line. Unlike an RDB file, that loads on any server.

`python -m tests.format.snapshot` writes the sample of a new format. That of a released one never changes.
"""

import asyncio
import json
from pathlib import Path

from aiohttp import web

from keyspace_cron import Fail, Group, Host, Job, Retry, Scheduler, current_run
from keyspace_cron.store.schema import FORMAT
from tests.support.clock import SHIFT, MovableClock
from tests.support.receiver import Receiver
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

NAMESPACE = "sample"
SINCE_2 = "since-2"  # a second namespace, with what format 1 could not hold
PLACEHOLDER = "receiver.sample"  # stands in the file for a loopback address of the same length
SECRET = "whsec_c2FtcGxlLXNlY3JldC1vZi1mb3JtYXQtMQ=="


def path_of(version):
    return Path(__file__).with_name(f"format-{version}.jsonl")


def dump(admin):
    def text(stored):
        return stored.decode("latin-1")

    for key in sorted(admin.scan_iter(b"kcron:*")):
        kind = admin.type(key).decode()
        if kind == "hash":
            value = {text(name): text(item) for name, item in sorted(admin.hgetall(key).items())}
            value.pop(SHIFT, None)
        elif kind == "zset":
            value = {text(name): int(score) for name, score in admin.zrange(key, 0, -1, withscores=True)}
        elif kind == "list":
            value = [text(item) for item in admin.lrange(key, 0, -1)]
        else:
            continue  # timers are hints that nothing depends on
        yield json.dumps({"key": text(key), "type": kind, "value": value}) + "\n"


def load(admin, version, address, namespace=NAMESPACE):
    def stored(text):
        return text.replace(PLACEHOLDER, address).encode("latin-1")

    assert len(address) == len(PLACEHOLDER)
    for record in map(json.loads, path_of(version).read_text().splitlines()):
        key, value = stored(record["key"]), record["value"]
        if f"{{{namespace}}}" not in record["key"]:
            continue
        if record["type"] == "hash":
            admin.hset(key, mapping={stored(name): stored(item) for name, item in value.items()})
        elif record["type"] == "zset":
            admin.zadd(key, {stored(name): score for name, score in value.items()})
        else:
            admin.rpush(key, *map(stored, value))


async def work(*args, ending="succeed", **kwargs):
    if ending == "fail":
        raise Fail("it went wrong")
    if ending == "retry":
        raise Retry("not yet")
    if ending == "hang" and current_run().attempt == 1:
        await asyncio.Event().wait()
    return {"backwards": (current_run().callback_token or "")[::-1]}  # The token itself would be masked.


DECLARED = Job(id="declared", cron="0 9 * * *", handler="work")
RETIRED = Job(id="retired", cron="0 9 * * *", handler="work")


def jobs(address):
    def job(id, ending=None, **fields):
        return Job(id=id, **{"handler": "work", "kwargs": {"ending": ending} if ending else {}} | fields)

    webhook = {
        "url": f"http://{address}/hook",
        "method": "PUT",
        "headers": {"X-A": "b"},
        "secret": SECRET,
    }
    early, late = "2030-01-07T08:01Z", "2030-01-07T09:00Z"
    return [
        job("cron", cron="0 10 * * MON", timezone="Europe/Berlin", args=[1, "é"], description="A note"),
        job("every", every="1h", jitter="1s", max_runs=5, end="2031-01-01T00:00Z", exclude=["2030-12-24"]),
        job("at", at=late),
        job("solar", solar={"event": "noon", "latitude": 51.5, "longitude": 50}),
        job("manual", manual=True),
        Job(id="webhook", at=late, webhook=webhook, kwargs={"n": 1}),
        Job(id="member", at=late, group="backups", host="db1"),
        Job(id="on-disabled-host", at=early, group="backups", host="db2"),
        job("held", cron="1 * * * *", group="paused"),
        job("skipping", cron="* * * * *"),
        job("missed", cron="* 8 * * *", misfire="skip", grace=0),
        job("succeeded", at=early),
        job("failed", "fail", at=early, notify=f"http://{address}/notify"),
        job("timed-out", "hang", at=early, timeout="50ms", retries=0),
        job("cancelled", "hang", at=early),
        job("retrying", "retry", at=early, backoff="10m"),
        job("running", "hang", manual=True, overlap="queue"),
        job("limited-1", "hang", at=early, group="limited"),
        job("limited-2", "hang", at=early, group="limited"),
        job("waiting", at=early, handler="elsewhere"),
    ]


async def make(server, clock, address):
    async def states(client):
        return {stored.id: stored async for stored in client.jobs()}

    clock.set("2030-01-07T07:59:00Z")
    async with Scheduler(server.url, namespace=NAMESPACE, sources=[work, RETIRED], name="old"):
        pass
    async with Scheduler(server.url, namespace=NAMESPACE, sources=[work], name="leaving", drain=0) as node:
        await node.client.put(
            Job(id="lost", delay=0, handler="work", kwargs={"ending": "hang"}, recover=False)
        )
        await eventually(lambda: node.client.active_runs(node="leaving"))

    async with Scheduler(
        server.url, namespace=NAMESPACE, sources=[work, DECLARED], name="one", drain=0
    ) as node:
        client = node.client.acting_as("operator")
        await client.put_group(Group(name="backups", webhook="http://{host}/backup", kwargs={"keep": 7}))
        await client.put_group(Group(name="limited", concurrency=1, rate="100/s"))
        await client.put_group(Group(name="paused"))
        await client.put_group(Group(name="synced", handler="work"))
        await client.put_host(Host(name="db1", address=address))
        await client.put_host(Host(name="db2", address=address, enabled=False))
        await client.put_many(jobs(address))
        await client.sync([{"id": "kept", "at": "2030-01-07T08:01Z"}], group="synced")
        await client.pause_group("paused", until="2030-01-07T08:30Z", hold=True)
        await client.pause("skipping")
        await client.trigger("running")
        await client.trigger("running")
        clock.set("2030-01-07T08:02:30Z")

        async def settled():
            found = await states(client)
            if found["cancelled"].state == "running":
                await client.cancel_run("cancelled")
            ended = ("succeeded", "failed", "timed-out", "cancelled", "kept")
            return all(found[id].state == "finished" for id in ended) and found["retrying"].state == "waiting"

        await eventually(settled)
        await eventually(lambda: node.metrics.retries == 2)  # the job's, and its notice's
        return list(dump(server.admin))


async def make_since_2(server, clock, address):
    def job(id, ending="succeed", **fields):
        return Job(id=id, handler="work", kwargs={"ending": ending}, **fields)

    early = "2030-01-07T08:01Z"
    clock.set("2030-01-07T08:02:30Z")
    async with Scheduler(server.url, namespace=SINCE_2, sources=[work], name="one", drain=0) as node:
        client = node.client.acting_as("operator")
        await client.put_many(
            [
                job("rule", rrule="DTSTART:20300101T090000Z\nRRULE:FREQ=DAILY", expect_success="26h"),
                job("kept", at=early, keep_output="always", keep_finished="10d"),
                job("awaiting", at=early, completion="callback", keep_output="always", timeout="1d"),
                job(
                    "digested", "fail", at=early, notify={"url": f"http://{address}/digest", "digest": "10m"}
                ),
                job("backfilled", "hang", cron="0 0 * * *"),
                job("paused", cron="0 0 * * *"),
            ]
        )
        await client.pause("paused", reason="an audit")
        await client.backfill("backfilled", start="2030-01-01", end="2030-01-03")

        async def settled():
            ids = ("kept", "awaiting", "digested", "backfilled")
            runs = [await client.runs(id) for id in ids]
            return [one and one[0].status for one in runs] == ["succeeded", "awaiting", "failed", "running"]

        await eventually(settled)
        return list(dump(server.admin))


async def main():
    async def unavailable(request):
        return web.Response(status=503)

    async with Receiver(unavailable) as receiver:
        address, lines = f"127.0.0.1:{receiver.port:05}", []
        for namespace, maker in ((NAMESPACE, make), (SINCE_2, make_since_2)):
            with RedisServer() as server:
                lines += await maker(server, MovableClock(server.admin, namespace), address)
    path_of(FORMAT).write_text("".join(lines).replace(address, PLACEHOLDER))


if __name__ == "__main__":
    assert not path_of(FORMAT).exists(), "the sample of this format exists, and must not change"
    asyncio.run(main())
