"""Calling handlers: the three kinds, what they are told, and what surrounds them."""

import asyncio
import os
import sys
import threading
import time
from pathlib import Path

import pytest

from keyspace_cron import Host, InvalidInput, current_run, handler, lifespan, middleware, scheduled
from tests.node.helpers import ended, job, outcome, reaches
from tests.support.waiting import eventually


async def test_a_handler_gets_its_arguments_and_its_run(client, start, work):
    await start(name="first", state={"pool": 1})
    await client.put_host(Host(name="db1", address="db1.internal:9000"))
    run = await outcome(client, args=[1, "é"], kwargs={"deep": {"list": [None]}}, host="db1")

    assert work.arguments == [([1, "é"], {"deep": {"list": [None]}})]
    (seen,) = work.runs
    assert (seen.id, seen.job_id, seen.scheduled_at, seen.attempt) == (run.id, "job", run.scheduled_at, 1)
    assert (seen.host.address, seen.state) == ("db1.internal:9000", {"pool": 1})
    assert (run.status, run.node, run.attempt, run.error) == ("succeeded", "first", 1, None)


async def test_a_handler_cannot_spoil_the_arguments_of_later_runs(client, start):
    seen = []

    async def greedy(own, shared, options):
        seen.append((own.pop(), shared.pop(), options.pop("key")))

    await start(greedy)
    await client.put_group(
        {"name": "all", "handler": "greedy", "args": [[2]], "kwargs": {"options": {"key": 3}}}
    )
    await client.put(job(group="all", args=[[1]], every="100ms", max_runs=2))
    await reaches(client, "finished")
    assert seen == [(1, 2, 3)] * 2


async def test_a_plain_handler_runs_in_a_thread_and_blocks_no_other(client, start):
    release, seen = threading.Event(), []

    def plain():
        seen.append((threading.current_thread(), current_run().job_id))
        release.wait(20)

    await start(plain)
    await client.put(job("plain", handler="plain"))
    await eventually(lambda: seen)
    assert (await outcome(client)).status == "succeeded"
    release.set()
    assert (await ended(client, id="plain"))[0].status == "succeeded"
    assert seen[0][0] is not threading.main_thread() and seen[0][1] == "plain"


@handler(process=True)
def in_child(path, seconds):
    Path(path).write_text(f"{os.getpid()} {current_run().job_id}")
    time.sleep(seconds)


async def test_a_process_handler_runs_in_a_child_that_a_timeout_kills(client, start, tmp_path):
    await start(in_child)
    note = tmp_path / "note"
    assert (await outcome(client, handler="in_child", args=[str(note), 0])).status == "succeeded"
    pid, job_id = note.read_text().split()
    assert (int(pid) != os.getpid(), job_id) == (True, "job")

    slow = await outcome(client, id="slow", handler="in_child", args=[str(note), 60], timeout=0.3, retries=0)
    assert slow.status == "timed_out"
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def exits():
    sys.exit(3)


def exits_in_thread():
    sys.exit(3)


async def cancels_itself():
    raise asyncio.CancelledError


async def interrupts():
    raise KeyboardInterrupt


async def takes_nothing():
    pass


async def says_too_much():
    raise ValueError("\0\ud800" + "é" * 100_000)


@pytest.mark.parametrize(
    ("function", "kwargs", "error"),
    [
        (exits, {}, "SystemExit: 3"),
        (exits_in_thread, {}, "SystemExit: 3"),
        (cancels_itself, {}, "CancelledError"),
        (interrupts, {}, "KeyboardInterrupt"),
        (takes_nothing, {"tenant": 1}, "unexpected keyword argument 'tenant'"),
        (says_too_much, {}, "ValueError"),
    ],
)
async def test_whatever_a_handler_raises_fails_only_its_run(client, start, function, kwargs, error):
    await start(function)
    run = await outcome(client, id="bad", handler=function.__name__, kwargs=kwargs, retries=0)
    assert run.status == "failed"
    assert error in run.error
    assert len(run.error.encode()) <= 2048
    assert (await outcome(client)).status == "succeeded"


async def test_middleware_wraps_handlers_and_webhooks_first_outermost(client, start, receiver):
    steps = []

    def named(name):
        @middleware
        async def wrap(run, call_next):
            steps.append(f"{name} {run.job_id}")
            await call_next()
            steps.append(f"/{name}")

        return wrap

    await start(named("outer"), named("inner"))
    await outcome(client, id="a")
    await outcome(client, id="b", webhook=receiver.url)
    assert steps == [step for id in "ab" for step in (f"outer {id}", f"inner {id}", "/inner", "/outer")]


async def test_middleware_sees_the_failure_of_every_attempt(client, start, work):
    seen = []

    @middleware
    async def report(run, call_next):
        try:
            return await call_next()
        except KeyError:
            seen.append(run.attempt)
            raise

    work.error = KeyError("gone")
    await start(report)
    assert (await outcome(client, retries=1, backoff=0)).status == "failed"
    assert seen == [1, 2]


async def test_a_lifespan_provides_the_state_and_outlasts_the_runs(client, start, work):
    steps = []

    @lifespan
    async def resources():
        yield "pool"
        steps.append(f"closed with {work.running} running")

    node = await start(resources)
    work.hold()
    await client.put(job())
    await work.called()
    await node.stop()
    assert work.runs[0].state == "pool"
    assert steps == ["closed with 0 running"]


async def test_scheduled_declares_a_job_and_leaves_the_function_callable(client, start):
    @scheduled(every="100ms", max_runs=1)
    def nightly():
        return "called"

    await start(nightly)
    stored = await reaches(client, "finished", "nightly")
    assert (stored.source, stored.last_run.status, nightly()) == ("declared", "succeeded", "called")


async def test_two_handlers_with_one_name_are_refused(start, work):
    with pytest.raises(InvalidInput, match='"work" is declared twice'):
        await start(work.handler())
