"""How soon work goes on after a node dies, and after Redis fails over."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.goals import Figures, Workload
from benchmarks.harness import Trial, require
from keyspace_cron import Client, Job, Run, Scheduler, handler
from tests.support.nodes import NodeProcess
from tests.support.topologies import Cluster, Sentinel
from tests.support.waiting import eventually

PULSES = [Job(id=f"pulse-{n}", every="100ms", handler="pulse", history=1000) for n in range(5)]


@handler
async def pulse() -> None: ...


@handler
async def endless() -> None:
    await asyncio.Event().wait()


async def killed_node(trial: Trial) -> Figures:
    """With the default lease of 15 s."""
    options: dict[str, Any] = {"namespace": trial.namespace, "drain": 0}
    victim = await trial.stack.enter_context(NodeProcess(trial.url, __name__, **options)).started()
    async with Client(trial.url, namespace=trial.namespace) as client:

        async def attempt(number: int) -> Run | None:
            return next((run for run in await client.runs("long") if run.attempt == number), None)

        await client.put(Job(id="long", delay=0, handler="endless"))
        first = await eventually(partial(attempt, 1))
        async with Scheduler(trial.url, sources=[pulse, endless], **options):
            await client.put_many(PULSES)
            await asyncio.sleep(1.05)  # Between two pulses, or it might die with their runs too.
            victim.kill()
            killed_s = time.time()
            second = await eventually(partial(attempt, 2), 30)
            others = [run for job in PULSES for run in await client.runs(job.id) if run.started_at]
    require(second.id == first.id, "the run came back under another id")
    late_s = [(run.started_at - run.scheduled_at).total_seconds() for run in others if run.started_at]
    return {
        "s until its run starts elsewhere": second.started_at.timestamp() - killed_s,
        "ms late at worst for other jobs": max(late_s) * 1000,
    }


async def failover(trial: Trial, kind: Callable[[], Any], *key: str) -> Figures:
    """The primary is killed, and the clock starts once every sentinel or Cluster node names the next."""
    topology = trial.stack.enter_context(kind())
    ended_s: list[float] = []
    async with Scheduler(topology.url, namespace="failover", sources=[pulse]) as node:
        node.watch(lambda _: ended_s.append(time.time()))
        await node.client.put_many(PULSES)
        await eventually(lambda: ended_s)
        await asyncio.to_thread(topology.kill_primary, *key)
        announced_s = time.time()
        await eventually(lambda: ended_s[-1] > announced_s)
    return {"s until a run is recorded": min(at_s for at_s in ended_s if at_s > announced_s) - announced_s}


RECOVERY = {
    "killed-node": Workload("A node is killed mid-run", lambda trial: asyncio.run(killed_node(trial))),
    "sentinel-failover": Workload(
        "Sentinel names a new primary", lambda trial: asyncio.run(failover(trial, Sentinel))
    ),
    "cluster-failover": Workload(
        "A Cluster names a new primary",
        lambda trial: asyncio.run(failover(trial, partial(Cluster, replicas=True), "{failover}")),
    ),
}
