"""Stages one fault run, lets it settle, and has it checked."""

import asyncio
import json
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import asdict, dataclass
from random import Random

from keyspace_cron import Client
from tests.chaos.checker import Checker
from tests.chaos.commands import check_survivors
from tests.chaos.episodes import Episodes
from tests.chaos.evidence import FOREVER, ActiveRun, Census, Details, Fault, now_ms
from tests.chaos.far_side import FarSide
from tests.chaos.faults import Faults
from tests.chaos.fleet import NAMESPACE, Seat
from tests.chaos.journal import Journal, Journals
from tests.chaos.reruns import FORGETFUL, Reruns
from tests.chaos.targets import receiver
from tests.chaos.timeline import Timeline
from tests.chaos.watches import Bystander, check_census, check_details
from tests.chaos.workload import LIMITS, Workload, to_ms
from tests.support.proxy import FaultProxy
from tests.support.servers import RedisServer
from tests.support.waiting import eventually

# The handlers that each seat has beside the common ones. The last seat is filled only for a killer.
OWN_HANDLERS = (["rare"], [], [], ["killer", "neighbour"])
LEAD_MS = 3000  # for the nodes to start and the jobs to be stored
QUIET_MS = 4000  # jobs go on firing for this long after the last fault has begun
SETTLE_S, SETTLE_ROUNDS = 45, 5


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
        seats = [
            Seat(number, stack.enter_context(FaultProxy(server.port)), folder, handlers)
            for number, handlers in enumerate(OWN_HANDLERS)
        ]
        for seat in seats:
            stack.push_async_callback(seat.close)
        *regular, fragile = seats
        operator = await stack.enter_async_context(Client(operator_proxy.url, namespace=NAMESPACE))
        observer = await stack.enter_async_context(Client(server.url, namespace=NAMESPACE))
        far_side = FarSide(Random(f"far side {seed}"), operator)
        stack.push_async_callback(far_side.close)
        journal = stack.enter_context(closing(Journal(folder, "web")))
        url = await stack.enter_async_context(receiver(journal, far_side))
        faults = Faults(Random(f"faults {seed}"), server, regular, fragile, operator_proxy)
        start_ms = (now_ms() // 1000 + 1) * 1000 + LEAD_MS
        calm_ms = start_ms + round(duration_s) * 1000
        workload = Workload(Random(f"jobs {seed}"), operator, url, start_ms, calm_ms + QUIET_MS)
        episodes = Episodes(Random(f"episodes {seed}"), workload, faults)
        reruns = Reruns(Random(f"reruns {seed}"), workload)
        workload.write_releases(folder)
        workload.write_commands(folder)
        empty_bytes = _used_bytes(server)

        async with asyncio.TaskGroup() as tasks:
            notes = [faults.note_stalls(observer)]
            notes += map(faults.keep_noting, (faults.note_front, faults.note_burst, faults.note_details))
            watches = [tasks.create_task(one) for one in notes]
            await asyncio.gather(*(seat.start() for seat in regular))
            await workload.create()
            await episodes.create()
            await reruns.create()
            await far_side.create(workload, calm_ms)
            plays = faults.strike_until, workload.change_until, episodes.play_until, reruns.play_until
            await asyncio.wait([tasks.create_task(play(calm_ms)) for play in plays])
            await asyncio.sleep((calm_ms + QUIET_MS - now_ms()) / 1000)
            await _settle(observer, reruns, {life.id for life in far_side.standing})
            await far_side.finish()
            censuses = [await _take_census(observer, server.admin, workload)]
            await far_side.cancel_standing()
            censuses.append(await _take_census(observer, server.admin, workload))
            while watches:  # A library's own timeout can swallow a cancellation that coincides with a reply.
                for watch in watches:
                    watch.cancel()
                _, watches = await asyncio.wait(watches, timeout=1)

        for seat in regular:
            seat.expect_alive()
        keys_bytes = _keys_bytes(server.admin)
        overhead_bytes = _used_bytes(server) - empty_bytes - keys_bytes
        log = faults.log + [start for seat in seats for start in seat.starts]
        with closing(Journals(folder)) as journals:
            log += journals.faults()
            processes = {name: process for seat in seats for name, process in seat.processes.items()}
            timeline = Timeline(log, journals.first_starts("tick-*"), processes, faults.fronts, faults.bursts)
            checker = Checker(timeline, LIMITS, {"rare": journals.first_starts("rare-tick-*")})
            await _check_jobs(checker, workload, journals, observer, folder)
            checker.finish(
                Bystander(start_ms, workload.end_ms, journals.first_starts("bystander")),
                keys_bytes,
                overhead_bytes,
            )
        checker.figures["bursts claimed ahead"] = len(faults.bursts)
        await _check_details(checker, observer, _read_details(server.admin), faults.peak_details_bytes)
        await _check_leftovers(checker, observer, folder)
        await _check_survivors(checker, seats)
        _check_censuses(checker, censuses)
        return Result(checker, log, len(workload.lives), workload.changes)


def _used_bytes(server):
    """Without the buffers of connections, of the slow log and of the data file, which come and go."""
    server.admin.slowlog_reset()
    memory = server.admin.info("memory")
    return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]


def _keys_bytes(admin):
    with admin.pipeline(transaction=False) as pipeline:
        for key in admin.keys("*"):
            pipeline.memory_usage(key, samples=0)
        return sum(size or 0 for size in pipeline.execute())


async def _settle(client, reruns, standing_ids):
    """A busy machine may take long over its backlog. If runs stop ending, the checker names what is left."""
    before = None
    for _ in range(SETTLE_ROUNDS):
        if before == (before := (await client.stats()).runs):
            return
        with suppress(AssertionError):
            await eventually(lambda: _is_settled(client, reruns, standing_ids), SETTLE_S)
            return


async def _is_settled(client, reruns, standing_ids):
    await asyncio.sleep(0.3)
    if await reruns.is_backfilling():
        return False
    stats = await client.stats()
    soon = [stored for stored in await client.upcoming(1) if to_ms(stored.next_fire) < now_ms() + 60_000]
    if soon or stats.overdue or stats.running or stats.waiting + stats.awaiting > len(standing_ids):
        return False
    return all(run.job_id in standing_ids for run in await client.active_runs())


async def _take_census(client, admin, workload):
    runs = []
    for run in await client.active_runs():
        group = workload.fields.get(run.job_id, {}).get("group")
        runs.append(ActiveRun(run.job_id, run.id, run.status, group, run.attempt, bool(run.retry_at)))
    groups = {stored.group.name: (stored.running, stored.waiting) async for stored in client.groups()}
    prefix, names = f"kcron:{{{NAMESPACE}}}:", ("awaiting", "awaiting_runs", "waiting_runs", "retrying")
    indexes = {name: admin.zrange(prefix + name, 0, -1) for name in names}
    indexes["run_states"] = admin.hkeys(f"{prefix}run_states")
    return Census(runs, groups, {name: set(map(bytes.decode, members)) for name, members in indexes.items()})


def _check_censuses(checker, censuses):
    for census in censuses:
        checker.totals.update(f"left {run.status} on purpose" for run in census.runs)
        for kind, detail in check_census(census):
            checker.report(kind, detail)


async def _check_survivors(checker, seats):
    outlived_ms = {name: ms for seat in seats for name, ms in (await seat.outlived_ms()).items()}
    for kind, detail in check_survivors(outlived_ms):
        checker.report(kind, detail)
    checker.figures["nodes that died with commands"] = (
        f"{len(outlived_ms)}; the last process went after {max(outlived_ms.values(), default=0):,} ms"
    )


async def _check_jobs(checker, workload, journals, client, folder):
    stored_ids = {stored.id async for stored in client.jobs(history=0)}
    for job_id in (journals.job_ids() | stored_ids) - workload.lives.keys() - {"bystander", *FORGETFUL}:
        checker.report("unexpected fire", f"nobody stored job {job_id}")
    upcoming = {stored.id for stored in await client.upcoming(len(workload.lives))}
    for job_id, lives in workload.lives.items():
        from_ms = 0
        for position, life in enumerate(lives):
            if life.deleted:
                trace = workload.last_words[job_id, position]
            else:
                trace = await workload.read(job_id)
                if bool(trace.armed_ms) != (job_id in upcoming):
                    checker.report(
                        "wrongly armed", f"job {job_id}: `upcoming` disagrees with {trace.armed_ms}"
                    )
            # The next life's first fire comes after this one's deletion was answered.
            until_ms = FOREVER if life is lives[-1] else life.deleted.answered_ms + 1
            trace.attempts, trace.receipts = journals.seen(job_id, from_ms, until_ms)
            trace.executions = journals.executions(job_id) if life.command else []
            before = checker.violations.total()
            checker.check(life, trace)
            if checker.violations.total() > before:
                (folder / f"{job_id}.{position}.json").write_text(json.dumps([asdict(life), asdict(trace)]))
            from_ms = until_ms


def _read_details(admin):
    prefix = f"kcron:{{{NAMESPACE}}}:"
    keys = [f"{prefix}details{suffix}" for suffix in ("", "_sizes", "_succeeded", "_others")]
    records, sizes, *indexes = keys
    return Details(
        lengths={run_id.decode(): len(record) for run_id, record in admin.hgetall(records).items()},
        sizes={run_id.decode(): int(size) for run_id, size in admin.hgetall(sizes).items()},
        evictable=[run_id.decode() for index in indexes for run_id in admin.zrange(index, 0, -1)],
        counted_bytes=int(admin.hget(f"{prefix}meta", "details_bytes") or 0),
        used_bytes=sum(admin.memory_usage(key, samples=0) or 0 for key in keys),
    )


async def _check_details(checker, client, details, peak_bytes):
    run_ids = set(checker.run_ids)
    for job_id in ("bystander", *FORGETFUL):  # The checker has not seen these.
        run_ids.update(run.id for run in await client.runs(job_id))
    for kind, detail in check_details(details, peak_bytes, run_ids):
        checker.report(kind, detail)
    checker.figures["runs' details"] = (
        f"{len(details.lengths):,} count for {details.counted_bytes:,} bytes and use {details.used_bytes:,}; "
        f"the peak was {peak_bytes:,}"
    )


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
