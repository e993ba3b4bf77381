"""Stages one fault run, lets it settle, and has it checked."""

import asyncio
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from random import Random

from keyspace_cron import Client
from tests.chaos.checker import Checker
from tests.chaos.evidence import FOREVER, Fault, now_ms
from tests.chaos.faults import Faults
from tests.chaos.fleet import NAMESPACE, Seat
from tests.chaos.journal import Journal, Journals
from tests.chaos.targets import receiver
from tests.chaos.timeline import Timeline
from tests.chaos.workload import GROUP_LIMITS, Workload
from tests.support.proxy import FaultProxy
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

NODES = 3
QUIET_MS = 4000  # jobs go on firing for this long after the last fault has begun
SETTLE_S = 45


@dataclass
class Result:
    checker: Checker
    faults: list[Fault]
    jobs: int
    changes: int


async def fault_run(seed, duration_s, folder):
    """Everything that it starts has ended when it returns, or is cancelled."""
    async with AsyncExitStack() as stack:
        server = stack.enter_context(RedisServer(aof=True))
        operator_proxy = stack.enter_context(FaultProxy(server.port))
        seats = [Seat(n, stack.enter_context(FaultProxy(server.port)), folder) for n in range(NODES)]
        for seat in seats:
            stack.callback(seat.kill)
        url = await stack.enter_async_context(receiver(stack.enter_context(closing(Journal(folder, "web")))))
        operator = await stack.enter_async_context(Client(operator_proxy.url, namespace=NAMESPACE))
        observer = await stack.enter_async_context(Client(server.url, namespace=NAMESPACE))
        faults = Faults(Random(f"faults {seed}"), server, seats, operator_proxy)

        async with asyncio.TaskGroup() as tasks:
            watching = tasks.create_task(faults.note_stalls(observer))
            await asyncio.gather(*(seat.start() for seat in seats))
            start_ms = (now_ms() // 1000 + 2) * 1000
            calm_ms = start_ms + round(duration_s) * 1000
            workload = Workload(Random(f"jobs {seed}"), operator, url, start_ms, calm_ms + QUIET_MS)
            await workload.create()
            await asyncio.wait(
                [tasks.create_task(one(calm_ms)) for one in (faults.strike_until, workload.change_until)]
            )
            await asyncio.sleep((calm_ms + QUIET_MS - now_ms()) / 1000)
            with suppress(AssertionError):  # the checker names what is left
                await eventually(lambda: _is_settled(observer, server), SETTLE_S)
            watching.cancel()

        for seat in seats:
            seat.expect_alive()
        log = faults.log + [start for seat in seats for start in seat.starts]
        with closing(Journals(folder)) as journals:
            log += journals.stalls()
            checker = Checker(Timeline(log, journals.ticks()), GROUP_LIMITS)
            await _check_jobs(checker, workload, journals, server)
        await _check_leftovers(checker, observer, folder)
        return Result(checker, log, len(workload.lives), workload.changes)


def _due(server):
    return server.admin.zrange(f"kcron:{{{NAMESPACE}}}:due", 0, -1, withscores=True)


async def _is_settled(client, server):
    await asyncio.sleep(0.3)
    stats = await client.stats()
    soon = [job_id for job_id, at_ms in _due(server) if at_ms < now_ms() + 60_000]
    return not (soon or stats.running or stats.waiting or await client.active_runs(limit=1))


async def _check_jobs(checker, workload, journals, server):
    due = {job_id.decode(): at_ms for job_id, at_ms in _due(server)}
    for job_id in (journals.job_ids() | due.keys()) - workload.lives.keys():
        checker.report("unexpected fire", f"nobody stored job {job_id}")
    for job_id, lives in workload.lives.items():
        from_ms = 0
        for position, life in enumerate(lives):
            if life.deleted:
                trace = workload.last_words[job_id, position]
            else:
                trace = await workload.read(job_id)
                if trace.armed_ms != due.get(job_id):
                    checker.report("wrongly armed", f"job {job_id}: {trace.armed_ms}, due {due.get(job_id)}")
            # The next life's first fire comes after this one's deletion was answered.
            until_ms = FOREVER if life is lives[-1] else life.deleted.answered_ms + 1
            trace.attempts, trace.receipts = journals.seen(job_id, from_ms, until_ms)
            checker.check(life, trace)
            from_ms = until_ms
    checker.finish()


async def _check_leftovers(checker, client, folder):
    for run in await client.active_runs():
        checker.report("left active", str(run))
    async for stored in client.groups():
        if stored.running or stored.waiting or stored.held:
            checker.report("left active", str(stored))
    if set_aside := (await client.stats()).set_aside:
        checker.report("record set aside", str(set_aside))
    for log in folder.glob("*.log"):
        text = log.read_text(errors="replace")
        if "Traceback" in text or "user_script" in text:
            checker.report("error in a node", f"see {log}")
