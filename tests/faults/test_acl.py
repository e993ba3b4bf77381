"""The ACL rules of docs/production.md, read from that page."""

import asyncio
import re
from pathlib import Path

import pytest

from keyspace_cron import Group, Host, Job, NotFound, StoreRefused
from keyspace_cron.store import nodes, receipts, scripts, sign_ins
from tests.support.servers import RedisServer
from tests.support.topologies import Cluster, Sentinel
from tests.support.waiting import eventually

PAGE = (Path(__file__).parents[2] / "docs/production.md").read_text()
LUA = Path(scripts.__file__).with_name("lua")
RULE, SENTINEL_RULE = (found.split() for found in re.findall(r"^ACL SETUSER .*?(?=^```)", PAGE, re.M | re.S))


def addition(purpose):
    return re.search(rf"^\| {purpose}[^|]*\| `([^`]+)`", PAGE, re.M)[1].replace("\\|", "|").split()


@pytest.fixture
def namespace():
    return "shop"


def signed_in(url):
    return url.replace("://", "://cron:PASSWORD@")


def denied(server):
    entries = server.admin.execute_command("ACL", "LOG", 100)  # as two words, it is left unparsed
    return {entry[entry.index(b"object") + 1].decode() for entry in entries}


async def has_no_backfill(client):
    return not (await client.get("dropped")).backfill


async def use_everything(site):
    client = site.client
    old = await site.node("old", Job(id="dropped", every="1h", handler="tick"), lease="15s")
    await client.put_group(Group(name="group", handler="tick", concurrency=1))
    await client.put_host(Host(name="host", address="127.0.0.1"))
    await client.put(Job(id="job", every="100ms", group="group", host="host", history=1))
    await client.put(Job(id="fails", delay="10ms", handler="tick", kwargs={"unknown": 1}, retries=0))
    await site.starts("job", 3)
    await client.pause("job")

    async def has_skipped_a_streak():
        return any(run.count > 1 for run in await client.runs("job"))

    await eventually(has_skipped_a_streak)
    await client.resume("job")
    await client.skip_next("dropped")
    await client.trigger("dropped")
    await site.begin("held")
    await client.active_runs(node="old")
    await client.cancel_run("held")
    assert (await site.ended("held")).status == "cancelled"
    assert (await site.ended("fails")).status == "failed"
    await client.retry("fails")
    await client.edit("job", {"expect_success": "1h"})
    await client.backfill("dropped", start="2020-01-01 00:00", end="2020-01-01 01:00")
    await eventually(lambda: has_no_backfill(client))
    assert (await client.jobs_page(state="paused")).items == []
    await client.put(
        Job(id="reports", delay=0, handler="tick", completion="callback", timeout="50ms", retries=0)
    )
    assert (await site.ended("reports")).status == "timed_out"
    assert (await client.runs_page(status="awaiting")).items == []
    with pytest.raises(NotFound):
        await client.complete(f"1-1.0.{'0' * 32}")
    assert [entry async for entry in client.audit("fails")]

    new = await site.node("new", Job(id="added", every="1h", handler="tick"), lease="15s")
    await nodes.disagreements(client.store, *(node.manifest for node in await client.nodes()))
    await client.pause_node("old")
    await old.stop()
    await site.reaches("dropped", "retired")
    await site.node_reports("new", events="on")
    await new._store.pool.close()  # so that it has to ask which runs are its own
    await site.more_starts("job")

    assert await receipts.claim(client.store, "request") is None
    assert await sign_ins.csrf_key(client.store)
    await sign_ins.revoke(client.store, ["nonce"], 0, 1)
    assert [line async for line in client.export(redact=True)]
    assert (await client.stats()).jobs == 6
    assert await client.recent_failures() and await client.upcoming() and await client.activity()
    assert await client.delete_group("group", with_jobs=True)
    assert await client.delete_host("host")
    await client.store.run("namespace/collect_garbage")
    await client.store.set_clock(await client.store.now_ms())


async def test_the_documented_rule_runs_every_script_and_is_denied_nothing(launch, deploy):
    server = await launch(RedisServer())
    server.admin.execute_command(*RULE, *addition("Turning"))
    server.admin.hset("kcron:{shop}:meta", "format", 1)  # so that the migration runs too

    await use_everything(deploy(signed_in(server.url)))

    assert denied(server) == set()
    assert [
        name for name in scripts.names() if not server.admin.script_exists(scripts.script(name).sha)[0]
    ] == []


def test_the_rule_grants_what_the_scripts_can_call_and_no_more(redis_server):
    lua = "".join(path.read_text() for path in LUA.rglob("*.lua"))
    python = "".join(path.read_text() for path in LUA.parent.glob("*.py"))
    words = set(map(str.lower, re.findall(r'"([A-Z]+)"', lua) + re.findall(r'\.read\("([A-Z]+)"', python)))
    with redis_server.client() as connection:
        connection.set_response_callback("COMMAND", lambda reply: reply)
        called = {word for word in words if connection.execute_command("COMMAND", "INFO", word)[0]}
    sent_by_python = {"eval", "evalsha", "info", "ping", "subscribe", "touch"}

    assert {word[1:] for word in RULE if word.startswith("+")} == called | sent_by_python


async def test_the_rule_alone_is_enough_and_reaches_no_other_namespace(launch, deploy):
    server = await launch(RedisServer("--notify-keyspace-events", "Ex"))
    server.admin.execute_command(*RULE)
    site = deploy(signed_in(server.url))

    await site.node("a")
    await site.start_pulse()
    await site.check_pulse()
    await site.node_reports("a", events="on")

    assert denied(server) <= {"config", "config|get"}
    with pytest.raises(StoreRefused, match=r"production\.md"):
        await site.node("b", namespace="other")


async def test_jobs_fire_without_the_optional_permissions(launch, deploy):
    server = await launch(RedisServer())
    optional = ("+info", "+touch", "+subscribe", "+publish", "+ping", "&")
    server.admin.execute_command(*(word for word in RULE if not word.startswith(optional)))
    server.admin.execute_command("ACL", "SETUSER", "cron", "+select")
    site = deploy(signed_in(server.url).removesuffix("/0") + "/3")

    await site.node("a")
    await site.start_pulse()

    await site.more_starts("pulse")
    await site.check_pulse()


@pytest.mark.parametrize("kind", ["cluster", "sentinel"])
async def test_the_documented_additions_serve_a_cluster_and_sentinels(launch, deploy, kind):
    topology = await launch(Cluster() if kind == "cluster" else Sentinel(sentinels=1))
    url, servers = signed_in(topology.url), list(topology.servers)
    for server in servers:
        server.admin.execute_command(
            *RULE, *addition("Turning"), *(addition("A Cluster") * (kind == "cluster"))
        )
    if kind == "sentinel":
        await asyncio.to_thread(topology.sentinels[0].admin.execute_command, *SENTINEL_RULE)
        url += "?sentinel_username=cron&sentinel_password=PASSWORD"
        servers += topology.sentinels
    site = deploy(url)

    await site.node("a")
    await site.start_pulse()

    await site.check_pulse()
    await site.node_reports("a", events="on")
    assert [denied(server) for server in servers] == [set()] * len(servers)
