"""The scripts that read the nodes and the namespace's totals."""

from datetime import timedelta

import orjson

from keyspace_cron.model.definition import HANDLER_TARGET
from keyspace_cron.model.views import Minute, Node, Queue, Stats
from keyspace_cron.store import records
from keyspace_cron.store.records import MINUTE, NODE, NodeState
from keyspace_cron.store.store import Store, pairs, text
from keyspace_cron.timing.instants import from_ms

ENDINGS = records.STATUS_NAMES[: records.MISSED]
WAKES = ("event", "sweep")


async def nodes(store: Store) -> list[Node]:
    replies = await store.run("read_nodes")
    found = []
    for record, stored_report, running, live in replies:
        state, report = NodeState(*NODE.unpack(record)), orjson.loads(stored_report)
        found.append(
            Node(
                name=state.name,
                live=bool(live),
                paused=bool(state.flags & records.NODE_PAUSED),
                started_at=from_ms(state.started_us // 1000),
                seen_at=from_ms(state.beat_ms),
                lease=timedelta(milliseconds=state.lease_ms),
                running=running,
                manifest=state.manifest,
                handlers=report.get("handlers", {}),
                concurrency=report.get("concurrency", 0),
                loop_lag_ms=report.get("loop_lag_ms", 0),
                events=report.get("events", "disconnected"),
                resubscribes=report.get("resubscribes", 0),
                draining=report.get("draining", False),
                clock_offset_ms=report.get("clock_offset_ms", 0),
            )
        )
    return found


async def stats(store: Store) -> Stats:
    members = await nodes(store)
    totals, counters, queues, broken = await store.run("read_stats")
    numbers = {text(name): number for name, number in pairs(totals)}
    counts = {text(name): int(count) for name, count in pairs(counters)}
    working = [node for node in members if node.live and not node.paused and not node.draining]
    handlers = {HANDLER_TARGET + name for node in working for name in node.handlers}

    def queue(target: str, ready: int, waiting: int, since_ms: int) -> Queue:
        served = target in handlers if target.startswith(HANDLER_TARGET) else bool(working)
        return Queue(target, ready, waiting, from_ms(since_ms), served)

    emptied_ms, oldest_wait_ms = numbers.pop("emptied_ms"), numbers.pop("oldest_wait_ms")
    return Stats(
        now=from_ms(store.clock.now_ms()),
        oldest_wait=timedelta(milliseconds=oldest_wait_ms),
        nodes=members,
        runs={status: counts.get(status, 0) for status in ENDINGS},
        wakes={cause: counts.get(f"woken_by_{cause}", 0) for cause in WAKES},
        queues=[queue(text(target), *rest) for target, *rest in queues],
        set_aside={text(name): text(reason) for name, reason in pairs(broken)},
        emptied_at=from_ms(emptied_ms) if emptied_ms else None,
        **numbers,
    )


async def next_to_fire(store: Store) -> list[str]:
    return list(map(text, await store.run("read_next")))


async def minutes(store: Store) -> list[Minute]:
    stored = sorted(map(MINUTE.unpack_numbers, await store.run("read_minutes")))
    first = store.clock.now_ms() // 60_000 - 1439
    return [
        Minute(
            from_ms(number * 60_000), int(runs), int(failures), int(timed), late / (timed or 1), int(worst)
        )
        for number, runs, failures, timed, late, worst in stored
        if number >= first
    ]


async def disagreements(store: Store, manifest: str, other: str) -> list[str]:
    """The gate names that two versions both declare, but differently."""
    cursor = b"0"
    differing: list[str] = []
    while True:
        cursor, page = await store.run("read_manifests", manifest, other, cursor)
        differing += map(text, page)
        if cursor == b"0":
            return differing
