"""A script runs, and its reply never arrives."""

import pytest

from keyspace_cron import Group, Job, StoreUnavailable
from keyspace_cron.store.scripts import script
from tests.support.waiting import eventually


@pytest.fixture
def lose_reply(proxy, redis_server):
    def lose_reply(name):
        redis_server.admin.script_load(script(name).source)  # or the lost reply might be a NOSCRIPT
        return proxy.drop_next_reply(script(name).sha)

    return lose_reply


async def check_ran_once(site, job_id):
    run = await site.ended(job_id)
    assert (run.status, run.attempt) == ("succeeded", 1)
    assert [start.run_id for start in site.noted(job_id)] == [run.id]


@pytest.mark.parametrize("name", ["runs/claim", "runs/commit", "runs/finish", "nodes/beat"])
async def test_a_lost_reply_while_firing_strands_and_doubles_nothing(proxy, site, lose_reply, name):
    ids = [f"job-{number}" for number in range(10)]
    now = await site.client.now()
    await site.client.put_many(Job(id=id, at=now, handler="tick") for id in ids)
    lost = lose_reply(name)

    await site.node("a", url=proxy.url, lease="5m", connect_in_background=True)

    await eventually(lost.is_set)
    for job_id in ids:
        await check_ran_once(site, job_id)


@pytest.mark.parametrize("names", [["runs/take"], ["runs/take", "runs/resync"]], ids=" then ".join)
async def test_a_waiting_run_whose_delivery_is_lost_still_starts(proxy, site, lose_reply, names):
    await site.client.put(Job(id="job", manual=True, handler="tick"))
    await site.client.trigger("job")
    losses = [lose_reply(name) for name in names]

    await site.node("a", url=proxy.url, lease="5m")

    await check_ran_once(site, "job")
    assert all(lost.is_set() for lost in losses)


async def test_a_lost_renewal_does_not_cost_the_lease(proxy, site, lose_reply):
    await site.node("a", url=proxy.url)
    await site.begin("job")
    await site.node("b")

    for _ in range(3):
        await eventually(lose_reply("nodes/beat").is_set)
    site.release()

    await check_ran_once(site, "job")


@pytest.mark.parametrize("name", ["namespace/read", "nodes/join", "groups/put", "jobs/put"])
async def test_a_lost_reply_while_joining_leaves_one_node_and_one_run(proxy, site, lose_reply, name):
    declared = [Group(name="ticks", handler="tick"), Job(id="job", at="2020-01-01T00:00Z", group="ticks")]
    lost = lose_reply(name)

    await site.node("a", *declared, url=proxy.url, lease="5m", connect_in_background=True)

    await check_ran_once(site, "job")
    assert lost.is_set()
    assert len(await site.client.nodes()) == 1


async def test_a_lost_reply_while_taking_over_from_a_dead_node_repeats_its_run_once(proxy, site, lose_reply):
    doomed = await site.process("a")
    await site.begin("job")
    doomed.kill()
    site.release()
    lost = lose_reply("nodes/reap")

    await site.node("b", url=proxy.url)

    run = await site.ended("job")
    assert lost.is_set()
    assert (run.status, run.attempt, len(site.noted("job"))) == ("succeeded", 2, 2)


async def test_a_lost_reply_while_tidying_does_not_stop_it(proxy, site, lose_reply):
    declared = [Job(id=f"job-{number}", every="1h", handler="tick") for number in range(450)]
    await (await site.node("old", *declared)).stop()
    lost = lose_reply("jobs/tidy")

    await site.node("new", url=proxy.url)

    async def all_are_retired():
        return {stored.state async for stored in site.client.jobs()} == {"retired"}

    await eventually(all_are_retired)
    assert lost.is_set()


async def test_a_client_reports_a_lost_reply_and_does_not_send_again(proxy, site, deploy, lose_reply):
    client = deploy(proxy.url).client
    job = Job(id="job", manual=True, handler="tick", overlap="allow")

    lose_reply("jobs/put")
    with pytest.raises(StoreUnavailable):
        await client.put(job)
    assert await client.put(job) == "unchanged"

    lose_reply("runs/trigger")
    with pytest.raises(StoreUnavailable):
        await client.trigger("job")
    assert len(await client.runs("job")) == 1
