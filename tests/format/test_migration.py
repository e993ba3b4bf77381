"""How the migration from format 1 waits, is cut off and is shared. `./dev upgrade` tries it at full size."""

import asyncio
from dataclasses import replace

import pytest

from keyspace_cron import Client, StoreRefused, StoreUnavailable
from keyspace_cron.store.schema import NODE
from keyspace_cron.store.scripts import script
from keyspace_cron.timing.instants import to_ms
from tests.format import snapshot
from tests.node.helpers import at, contents
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually

AFTER_THE_LEASE = "2030-01-07T08:02:47Z"


@pytest.fixture
def namespace():
    return snapshot.NAMESPACE


@pytest.fixture
def key():
    return lambda name: f"kcron:{{sample}}:{name}"


@pytest.fixture(autouse=True)
def sample(redis_server, clock, receiver, key):
    snapshot.load(redis_server.admin, 1, f"127.0.0.1:{receiver.port:05}")
    clock.freeze(AFTER_THE_LEASE)
    # A silent node is given its lease to come back, so the sample's node gets a short one to save time.
    ((session, packed),) = redis_server.admin.hgetall(key("nodes")).items()
    node = replace(NODE.decode(packed), lease_ms=1000, beat_ms=to_ms(at("08:02:35")))
    redis_server.admin.hset(key("nodes"), session, NODE.encode(node))


@pytest.fixture
def copies(redis_server, key):
    """Copies a job of the sample often enough that the migration takes several steps."""
    admin, ids = redis_server.admin, [f"copy-{number}" for number in range(1600)]
    for name in ("state", "spec"):
        admin.hset(key(name), mapping=dict.fromkeys(ids, admin.hget(key(name), "cron")))
    admin.zadd(key("index"), dict.fromkeys(ids, 0))
    return ids


async def read_all(url):
    async with Client(url, namespace=snapshot.NAMESPACE) as client:
        return [stored async for stored in client.jobs(history=100)]


async def test_nothing_changes_while_an_old_node_is_live_and_a_new_node_then_takes_over(
    redis_server, namespace, clock, start_node, caplog
):
    clock.freeze("2030-01-07T08:02:35Z")
    before = contents(redis_server.admin, namespace)
    with pytest.raises(StoreRefused, match=r"0\.1\.0 are still live here \(one\).*stop them all") as refusal:
        await read_all(redis_server.url)
    node = await start_node(snapshot.work)

    assert not node.ready
    assert str(refusal.value) in caplog.text
    assert contents(redis_server.admin, namespace) == before

    clock.set(AFTER_THE_LEASE)
    await eventually(lambda: node.ready)
    assert (await node.client.get("cron")).job.cron == "0 10 * * MON"


@pytest.mark.may_leak_keys  # It leaves the namespace in format 1.
async def test_an_old_node_whose_lease_ran_out_in_an_outage_is_given_time_to_return(
    redis_server, namespace, clock, key
):
    admin = redis_server.admin

    def scripts_run():
        return admin.info("commandstats").get("cmdstat_evalsha", {}).get("calls", 0)

    ((session, packed),) = admin.hgetall(key("nodes")).items()
    admin.hset(key("nodes"), session, NODE.encode(replace(NODE.decode(packed), lease_ms=10_000)))
    before, opening = scripts_run(), asyncio.create_task(read_all(redis_server.url))
    await eventually(lambda: scripts_run() >= before + 4)
    clock.freeze("2030-01-07T08:02:36Z")  # To a script, this is the same as a renewal.

    with pytest.raises(StoreRefused, match="still live"):
        await opening
    assert admin.hget(key("meta"), "format") == b"1"


async def test_a_migration_that_is_cut_off_is_finished_by_several_clients_at_once(
    redis_server, namespace, key, copies
):
    admin, migration = redis_server.admin, script("namespace/migrate")
    total = admin.hlen(key("state"))
    admin.script_load(migration.source)
    with FaultProxy(redis_server.port) as proxy:
        # The first step to carry converted records runs, but its reply is lost.
        proxy.drop_next_reply(b"\r\ncopy-")
        with pytest.raises(StoreUnavailable):
            await read_all(proxy.url)
    assert 0 < admin.hlen(key("job_states")) < total
    assert admin.hmget(key("meta"), "format", "migrating") == [b"2", b"1"]

    first, *others = await asyncio.gather(*(read_all(redis_server.url) for _ in range(4)))

    assert all(other == first for other in others)
    assert len(first) == total
    original = next(stored for stored in first if stored.id == "cron")
    copied = {(one.state, one.next_fire, one.version) for one in first if one.id.startswith("copy-")}
    assert copied == {("scheduled", original.next_fire, original.version)}
    assert not admin.exists(key("state"), key("runs"))
    assert admin.hmget(key("meta"), "migrating", "edits", "definitions_version") == [None, None, b"6"]


async def test_a_full_redis_is_migrated(redis_server, copies):
    redis_server.admin.config_set("maxmemory", 1)
    try:
        found = await read_all(redis_server.url)
    finally:
        redis_server.admin.config_set("maxmemory", 0)
    assert {one.state for one in found if one.id in copies} == {"scheduled"}


async def test_a_damaged_record_stays_as_it_is_and_does_not_stop_the_rest(redis_server, key):
    redis_server.admin.hset(key("state"), "at", "junk")
    redis_server.admin.hset(key("spec"), "every", "junk")

    found = await read_all(redis_server.url)

    assert [one.id for one in found if one.state == "broken"] == ["at", "every"]
    assert len(found) == 24
    assert redis_server.admin.hget(key("job_states"), "at") == b"junk"


async def test_a_migrated_interval_keeps_its_fires_when_a_bound_is_edited(redis_server, namespace):
    async with Client(redis_server.url, namespace=namespace) as client:
        before = await client.get("every")
        await client.edit("every", {"max_runs": 9})
        assert (await client.get("every")).next_fire == before.next_fire


async def test_migrated_runs_have_their_causes(redis_server, namespace):
    async with Client(redis_server.url, namespace=namespace) as client:
        causes = sorted((run.job_id, run.cause) for run in await client.active_runs())
    assert causes == [
        ("failed", "notice"),
        ("limited-1", "schedule"),
        ("limited-2", "schedule"),
        ("retrying", "schedule"),
        ("running", "trigger"),
        ("running", "trigger"),
        ("waiting", "schedule"),
    ]
