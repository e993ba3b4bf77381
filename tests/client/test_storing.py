"""put, put_many, put_for_hosts, edit and delete."""

import asyncio
from datetime import timedelta

import pytest

from keyspace_cron import Conflict, InvalidInput, Job, Modified, NotFound, StoreRefused
from tests.node.helpers import at, contents, job


def hourly(id="job", **fields):
    return {"id": id, "every": "1h", "handler": "work"} | fields


async def test_put_tells_what_it_did(client):
    assert await client.get("job") is None
    assert await client.put(hourly()) == "created"
    assert await client.put(hourly()) == "unchanged"
    assert await client.put(hourly(args=[1])) == "changed"
    stored = await client.get("job")
    assert (stored.job, stored.state, stored.last_run) == (Job(**hourly(args=[1])), "scheduled", None)
    assert (await client.delete("job"), await client.delete("job")) == (True, False)


async def test_an_unchanged_job_changes_nothing_however_it_is_spelt(redis_server, namespace, client):
    await client.put(hourly(kwargs={"a": 1, "b": 2}))
    await client.pause("job")
    before = contents(redis_server.admin, namespace)
    for every in ("60m", 3600, "PT1H", timedelta(hours=1)):
        assert await client.put(hourly(every=every, kwargs={"b": 2, "a": 1})) == "unchanged"
    assert contents(redis_server.admin, namespace) == before


async def test_an_edit_keeps_the_pause_and_moves_the_fire_only_with_the_schedule(clock, client):
    clock.freeze(at("12:00"))
    await client.put(hourly())
    await client.pause("job")
    clock.advance("10m")
    for changes, fire in [({"args": [1], "timeout": "5m"}, "13:00"), ({"every": "2h"}, "14:00")]:
        assert await client.edit("job", changes) == "changed"
        stored = await client.get("job")
        assert (stored.state, stored.next_fire) == ("paused", at(fire))


async def test_a_delay_becomes_a_time_by_redis_clock_and_moves_when_stored_again(clock, client):
    for now, fire in [("12:00", "12:30"), ("12:10", "12:40")]:
        clock.freeze(at(now))
        await client.put(job(delay="30m"))
        stored = await client.get("job")
        assert stored.job.delay is None
        assert abs(stored.next_fire - at(fire)) < timedelta(seconds=5)


async def test_a_job_without_an_id_gets_one(client):
    jobs = [Job(every="1h", handler="work") for _ in range(2)]
    assert await client.put_many(jobs) == ["created"] * 2
    assert {stored.id async for stored in client.jobs()} == {one.id for one in jobs}


@pytest.mark.parametrize(
    "id", ["a b", "a/b?c#d%20", "{x}", "*", "-", "+", "(a", "007", "группа:🙂", "'\"\\", "group:g", "x" * 200]
)
async def test_an_odd_id_is_just_text(client, id):
    await client.put_many([hourly(id), hourly("other")])
    await client.pause(id)
    run = await client.trigger(id)
    assert (run.job_id, (await client.get(id)).state) == (id, "paused")
    assert [stored.id async for stored in client.jobs(q=id)] == [id]
    assert await client.cancel_run(id) == 1
    assert await client.delete(id)
    assert [(stored.id, stored.state) async for stored in client.jobs()] == [("other", "scheduled")]


def nested(levels):
    return {"deeper": nested(levels - 1)} if levels else 0


BAD = [
    ({"every": "often"}, "every.*often"),
    ({"evry": "1h"}, "evry.*every"),
    ({"cron": "* * * * *"}, "cron"),
    ({"id": "x" * 201}, "200"),
    ({"id": "a\nb"}, "id"),
    ({"group": "gruop"}, "no group .gruop.*did you mean .group"),
    ({"host": "nowhere"}, "no host .nowhere"),
    ({"args": [object()]}, "args"),
    ({"kwargs": {"text": "x" * 256 * 1024}}, "256 KiB"),
    ({"kwargs": nested(40)}, "32"),
]


@pytest.mark.parametrize(("fields", "message"), BAD, ids=[message for _, message in BAD])
async def test_a_bad_job_is_refused_and_stores_nothing(client, group, refused, fields, message):
    with refused(ValueError, message):
        await client.put(hourly() | fields)
    with refused(InvalidInput, rf"\[1\].*{message}"):
        await client.put_many([hourly("good"), hourly() | fields])
    await client.put(hourly())
    if "cron" not in fields:  # which an edit takes as the new schedule
        with refused(InvalidInput, message):
            await client.edit("job", fields)


async def test_a_job_just_below_the_size_limit_comes_back_whole(client):
    jobs = [Job(**hourly(f"job-{n}", kwargs={"text": "x" * 250 * 1024})) for n in range(10)]
    assert await client.put_many(jobs) == ["created"] * 10
    assert [stored.job async for stored in client.jobs()] == jobs


async def test_put_many_checks_every_chunk_before_writing_any(client, refused):
    jobs = [hourly(f"job-{n}") for n in range(1200)]
    with refused(InvalidInput, r"\[1200\].id.*item 0"):
        await client.put_many([*jobs, hourly("job-0")])
    await client.put_many(jobs[:700])
    assert await client.put_many(iter(jobs)) == ["unchanged"] * 700 + ["created"] * 500
    assert await client.put_many([]) == []


async def test_declared_jobs_can_be_paused_and_triggered_but_not_changed(client, start_node):
    await start_node(Job(**hourly("declared")))
    many = [hourly(f"job-{n}") for n in range(600)]
    for change in (
        lambda: client.edit("declared", {"args": [1]}),
        lambda: client.delete("declared"),
        lambda: client.put_many([many[0], hourly("declared", args=[1])]),
        lambda: client.put_many([*many, hourly("declared", args=[1])]),
    ):
        with pytest.raises(Conflict, match="declared by a node"):
            await change()
    await client.pause("declared")
    await client.trigger("declared")
    assert [(stored.id, stored.job.args) async for stored in client.jobs()] == [("declared", [])]


async def test_only_new_and_if_version_guard_against_other_writers(client, refused):
    await client.put(hourly())
    read = await client.get("job")
    with refused(Conflict, "exists already"):
        await client.put(hourly(args=[1]), only_new=True)
    await client.put(hourly(args=[2]), if_version=read.version)
    with refused(Modified):
        await client.put(hourly(args=[3]), if_version=read.version)
    with refused(Modified):
        await client.edit("job", {"args": [3]}, if_version=read.version)
    with refused(Modified):
        await client.delete("job", if_version=read.version)


async def test_edits_made_at_once_all_take_effect(client):
    changes = {"retries": 3, "history": 5, "description": "note", "overlap": "queue"}
    await client.put(hourly(timeout="5m"))
    await asyncio.gather(*(client.edit("job", {name: value}) for name, value in changes.items()))
    await client.edit("job", {"timeout": None})
    assert (await client.get("job")).job == Job(**hourly(**changes))


async def test_an_edit_neither_renames_nor_creates(client, refused):
    await client.put(hourly())
    with refused(InvalidInput, "cannot be changed"):
        await client.edit("job", {"id": "other"})
    with refused(NotFound):
        await client.edit("other", {"retries": 1})


async def test_put_for_hosts_stores_a_copy_for_each_or_none(client, refused):
    for name in ("db1", "db2"):
        await client.put_host({"name": name})
    with refused(InvalidInput, "no host .db3"):
        await client.put_for_hosts(hourly("backup"), ["db1", "db3"])
    with refused(InvalidInput, "at least one"):
        await client.put_for_hosts(hourly("backup"), [])
    assert list(await client.put_for_hosts(hourly("backup"), ["db1", "db2"])) == ["backup-db1", "backup-db2"]
    assert await client.put_for_hosts(hourly("{host}:ping"), ["db2"]) == {"db2:ping": "created"}
    assert [stored.id async for stored in client.jobs(host="db2")] == ["backup-db2", "db2:ping"]


async def test_a_bare_string_is_not_taken_for_a_list_of_ids(client, refused):
    await client.put_many(hourly(id) for id in ("1", "2", "12"))
    with refused(InvalidInput):
        await client.delete_many("12")


async def test_a_newer_format_is_refused_with_nothing_changed(
    redis_server, namespace, client, start_node, refused
):
    await client.put(hourly())
    redis_server.admin.hset(f"kcron:{{{namespace}}}:meta", "format", 999)
    for operation in (
        start_node,
        client.ping,
        lambda: client.get("job"),
        lambda: client.put(hourly("other")),
        lambda: client.pause("job"),
        lambda: client.delete("job"),
    ):
        with refused(StoreRefused, "999"):
            await operation()
