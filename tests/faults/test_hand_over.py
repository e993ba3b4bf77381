"""Stopping, pausing and cancelling, with more than one node."""

import asyncio

from keyspace_cron import Job, Scheduler, current_run, handler
from tests.support.waiting import eventually


async def test_sigterm_lets_runs_finish_and_starts_no_more(site):
    leaving = await site.process("a", drain="30s")
    await site.begin("under-way")

    leaving.terminate()
    await site.node_reports("a", draining=True)
    await site.client.put(Job(id="later", delay="10ms", handler="tick"))
    await site.renews("a", after_s=1)  # a node that still took work would have swept by then
    site.release()

    assert await leaving.exited() == 0
    run = await site.ended("under-way")
    assert (run.status, run.attempt) == ("succeeded", 1)
    assert await site.client.nodes() == []
    assert not site.noted("later")
    await site.node("b")
    assert (await site.ended("later")).node == "b"


async def test_sigterm_hands_on_what_outlasts_the_drain_without_waiting_for_the_lease(site):
    leaving = await site.process("a", drain="200ms", lease="5m")
    await site.begin("coroutine")
    await site.begin("thread", "hold_thread")
    await site.begin("never-again", recover=False)
    site.release("b")
    await site.node("b")

    leaving.terminate()

    for job_id in ("coroutine", "thread"):
        run = await site.ended(job_id)
        assert (run.id, run.status, run.node) == (site.noted(job_id)[0].run_id, "succeeded", "b")
    assert len(site.noted("coroutine", "cancelled")) == 1
    assert (await site.ended("never-again")).status == "lost"
    assert len(site.noted("never-again")) == 1
    assert await asyncio.wait_for(leaving.exited(), 20) == 0


async def test_hand_overs_use_up_neither_retries_nor_recoveries(site):
    @handler("hold")
    async def fail_once():
        if current_run().attempt == 5:
            raise RuntimeError("this takes the only retry")

    await site.client.put(Job(id="job", delay="10ms", handler="hold", retries=1, backoff="10ms"))
    for number in (1, 2, 3):
        node = await site.node(f"stopped-{number}")
        await site.starts("job", number)
        await node.stop()
    doomed = await site.process("killed")
    await site.starts("job", 4)
    doomed.kill()

    async with Scheduler(site.url, namespace=site.client.namespace, sources=[fail_once]):
        run = await site.ended("job")
    assert (run.status, run.attempt) == ("succeeded", 6)


async def test_a_node_stops_while_redis_is_away_and_its_run_is_recovered(proxy, site):
    leaving = await site.node("a", url=proxy.url)
    await site.begin("job")
    site.release("b")
    await site.node("b")

    proxy.refuse()
    await asyncio.wait_for(leaving.stop(), 20)

    run = await site.ended("job")
    assert (run.status, run.node) == ("succeeded", "b")


async def test_cancel_run_reaches_the_node_that_has_the_run(site):
    await site.process("a", lease="5m")
    await site.begin("job")
    other = await site.node("b")

    assert await other.client.cancel_run("job") == 1

    run = await site.ended("job")
    assert (run.status, run.attempt, run.node) == ("cancelled", 1, "a")
    assert len(site.noted("job", "cancelled")) == len(site.noted("job")) == 1


async def test_a_cancelled_run_is_not_recovered_when_its_node_turns_out_dead(site):
    doomed = await site.process("a")
    await site.begin("job")
    doomed.kill()
    await site.client.cancel_run("job")
    await site.node("b")

    assert (await site.ended("job")).status == "cancelled"
    assert len(site.noted("job")) == 1


async def test_a_paused_node_finishes_its_runs_and_starts_none_even_after_a_restart(site):
    paused = await site.node("a")
    await site.begin("under-way")
    await site.client.pause_node("a")
    other = await site.node("b")
    await site.start_pulse()
    site.release()
    assert (await site.ended("under-way")).status == "succeeded"

    await site.more_starts("pulse", 5)
    await paused.stop()
    await site.node("a")
    await site.node_reports("a", paused=True)
    await site.more_starts("pulse", 5)
    assert {start.node for start in site.noted("pulse")} == {"b"}

    await other.stop()
    await site.client.resume_node("a")
    await eventually(lambda: site.noted("pulse")[-1].node == "a")
    await site.check_pulse()
