"""Each cause that makes a job `failing`, and its last success."""

import asyncio
from datetime import timedelta

import pytest

from keyspace_cron import Fail, Group
from keyspace_cron.client.doctor import diagnose
from keyspace_cron.testing import run_now
from tests.node.helpers import at, ended, job, minutely, outcome, reaches, stored_when
from tests.support.proxy import FaultProxy
from tests.support.waiting import eventually


def failing(client, id="job"):
    return stored_when(client, lambda stored: stored.failing, id)


@pytest.fixture
def reviewed(redis_server, key, client):
    """Returns once no review is due, so that a test can say that a job is not failing."""

    async def none_is_due():
        due = redis_server.admin.zrangebyscore(
            key("reviews"), "-inf", (await client.now()).timestamp() * 1000
        )
        return set(due) <= {b"patrol:"}

    return lambda: eventually(none_is_due)


async def test_the_reason_follows_the_latest_failure_and_goes_with_a_success(client, node, work):
    await client.put(job(manual=True, history=0))
    work.error = Fail("disk full\nmore")
    await client.trigger("job")
    first = await failing(client)
    assert (first.failing_cause, first.failing_reason) == ("failed", "a run failed: disk full")

    work.error = Fail("no route")
    await client.trigger("job")
    second = await stored_when(client, lambda stored: "no route" in stored.failing_reason)
    assert (second.failing_since, second.last_success) == (first.failing_since, None)

    work.error = None
    await client.trigger("job")
    well = await stored_when(client, lambda stored: not stored.failing)
    assert (well.failing_cause, well.failing_reason, well.failing_since) == (None, None, None)
    assert first.failing_since <= well.last_success + timedelta(milliseconds=5)


async def test_no_history_limit_removes_the_last_success(client, node, work):
    await client.put(job(manual=True, history=1))
    success = await run_now(node, "job")
    work.error = Fail()
    for _ in range(3):
        await run_now(node, "job")
    assert (await client.get("job")).last_success == success.finished_at


async def test_a_success_that_is_reported_late_does_not_put_the_last_success_back(
    redis_server, client, start, work
):
    await client.put(job(manual=True, overlap="allow"))
    with FaultProxy(redis_server.port) as proxy:
        cut_off = await start(url=proxy.url)
        work.hold()
        await client.trigger("job")
        await work.called()
        proxy.refuse()
        work.release()
        later = await run_now(await start(), "job")
        proxy.restore()
        stored = await stored_when(client, lambda stored: not stored.active)
        await cut_off.stop()
    assert stored.last_run.finished_at < later.finished_at == stored.last_success


@pytest.mark.parametrize(
    ("schedule", "is_failing"), [({"cron": "0 0 1 1 *"}, True), ({"manual": True}, False)]
)
async def test_a_recurring_job_is_failing_from_its_fourth_failed_attempt(
    client, start, receiver, schedule, is_failing
):
    seen = []

    async def shaky():
        seen.append(((await client.get("job")).failing, (await client.stats()).retrying))
        assert len(seen) > 5, "not yet"

    await start(shaky)
    await client.put(job(handler="shaky", retries=8, backoff=0, notify=receiver.url, **schedule))
    await client.trigger("job")
    assert (await ended(client))[0].status == "succeeded"
    assert seen == [(False, 0), *[(False, 1)] * 3, *[(is_failing, 1)] * 2]
    assert (await client.stats()).retrying == 0
    if is_failing:
        first = (await receiver.wait_for(2))[0].json()
        assert (first["type"], first["data"]["cause"]) == ("job.failing", "retrying")


async def test_retrying_runs_are_listed_from_their_first_failure(client, node, work):
    work.error = ValueError("no route")
    await client.put(job(backoff="1h"))
    (run,) = await eventually(client.retrying_runs)
    assert (run.job_id, run.attempt, run.error[:20]) == ("job", 1, "ValueError: no route")
    await client.delete("job")
    assert await client.retrying_runs() == []


@pytest.mark.parametrize("schedule", [{"cron": "0 12 * * *"}, {"at": at("12:00")}])
async def test_work_that_no_node_can_run_is_failing_after_grace(
    travel, client, start, node, receiver, reviewed, redis_server, key, schedule
):
    await client.put(job(handler="absent", grace="5m", notify=receiver.url, **schedule))
    await travel("12:04:00")
    await eventually(lambda: redis_server.admin.zscore(key("reviews"), "unserved:job"))
    await reviewed()
    assert not (await client.get("job")).failing

    await travel("12:05:01")
    assert (await failing(client)).failing_reason == "work is due, and no working node has handler absent"
    assert (await receiver.wait_for(1))[0].json()["data"]["cause"] == "unserved"

    async def absent():
        pass

    await start(absent)
    assert (await receiver.wait_for(2))[1].json()["type"] == "job.recovered"


async def test_work_is_failing_while_every_node_is_paused_unless_its_job_is(client, node):
    await client.pause_node(node.name)
    await client.put_many([job(id, delay="300ms", grace="100ms") for id in ("idle", "job")])
    await client.pause("idle")
    assert (await failing(client)).failing_reason == "work is due, and no node is working"
    assert not (await client.get("idle")).failing


async def test_work_that_only_waits_for_room_is_not_failing(client, start, work, reviewed):
    await start(concurrency=1)
    work.hold()
    await client.put_many([job(id, grace=0) for id in "ab"])
    await client.put(job("lost", handler="absent", grace=0))
    await failing(client, "lost")
    await reviewed()
    assert (await client.stats()).failing == 1


async def test_every_job_of_a_large_unserved_backlog_is_found(client, node):
    await client.put_many([job(f"job-{n}", handler=f"absent{n % 3}", grace=0) for n in range(1700)])

    async def all_are_failing():
        return (await client.stats()).failing == 1700

    await eventually(all_are_failing)


@pytest.mark.parametrize(("misfire", "is_failing"), [("skip", True), ("once", False), ("all", False)])
async def test_a_missed_fire_is_failing_unless_a_run_takes_its_place(
    travel, client, node, work, receiver, misfire, is_failing
):
    work.hold()
    await client.put(job(cron="0 * * * *", misfire=misfire, notify=receiver.url))
    await travel("14:30")
    assert (await client.get("job")).failing_cause == ("missed" if is_failing else None)
    if is_failing:
        assert (await receiver.wait_for(1))[0].json()["data"]["scheduled_at"] == "2030-01-07T14:00:00Z"


async def test_expect_success_counts_from_the_last_success_even_while_paused(
    travel, client, node, work, receiver, reviewed
):
    await client.put(job(cron="0 13 * * *", expect_success="2h", notify=receiver.url))
    await travel("13:00:01")
    await ended(client)
    await client.pause("job")
    await travel("14:59")
    await reviewed()
    assert not (await client.get("job")).failing

    await travel("15:01")
    assert (await failing(client)).failing_reason == "no run has succeeded for 2 hours"
    await run_now(node, "job")
    await receiver.wait_for(2)
    await travel("17:02")
    types = [request.json()["type"] for request in await receiver.wait_for(3)]
    assert types == ["job.failing", "job.recovered", "job.failing"]


async def test_expect_success_counts_from_when_it_was_set_though_no_node_was_up(clock, client, start):
    clock.set(at("10:00"))
    await client.put(job(manual=True, expect_success="1h"))
    clock.set(at("11:01"))
    await start()
    assert (await failing(client)).failing_cause == "no_success"


async def test_only_a_new_value_of_expect_success_starts_it_again(travel, client, node, reviewed):
    await client.put_many([job(id, manual=True, expect_success="1h") for id in ("job", "longer", "unset")])
    await reviewed()
    await travel("12:30")
    await client.edit("job", {"description": "deployed again"})
    await client.edit("longer", {"expect_success": "61m"})
    await client.edit("unset", {"expect_success": None})
    await travel("13:10")
    await failing(client)
    await reviewed()
    assert [stored.id async for stored in client.jobs(state="failing")] == ["job"]


async def test_a_groups_expect_success_reaches_its_jobs_old_and_new(travel, client, node, reviewed):
    await client.put_group(Group(name="group", handler="work"))
    await client.put_many([job(f"old-{n}", group="group", manual=True) for n in range(600)])
    await client.put(job("own", group="group", manual=True, expect_success="1d"))
    await client.put(job("done", group="group"))
    await reaches(client, "finished", "done")
    await client.put_group(Group(name="group", handler="work", expect_success="1h"))
    await client.put(job("new", group="group", manual=True))
    await travel("13:00:00")
    await failing(client, "new")
    await reviewed()
    assert (await client.get_group("group")).failing == 601


async def test_two_nodes_send_one_notice_for_a_deadline(client, start, receiver):
    await asyncio.gather(start(), start())
    await client.put(minutely(expect_success="50ms", notify=receiver.url, start=at("12:00")))
    await failing(client)
    await receiver.wait_for(1)
    await outcome(client, id="later")
    assert len(receiver.requests) == 1


async def test_a_job_counts_as_failing_only_while_it_is_not_retired(client, start, work):
    work.error, declared = Fail(), job(manual=True)
    old = await start(declared)
    await run_now(old, "job")
    await start(lease="400ms")
    await old.stop()
    await reaches(client, "retired")
    assert ((await client.stats()).failing, await client.failing_jobs()) == (0, [])
    assert [finding for finding in await diagnose(client) if "failing" in finding.what] == []
    await start(declared)
    assert (await client.stats()).failing == 1
