"""Nodes as Redis knows them: their sessions, leases and declarations. The scripts are in `lua/nodes/`."""

from collections.abc import Coroutine
from dataclasses import asdict, dataclass, field, fields
from datetime import timedelta
from hashlib import sha1
from secrets import token_hex
from typing import Any, NamedTuple

import orjson

from keyspace_cron.errors import NotFound
from keyspace_cron.model.job import known_features
from keyspace_cron.model.queues import agent_tag
from keyspace_cron.model.views import Definitions, Node
from keyspace_cron.store import specs
from keyspace_cron.store.groups import pause_of
from keyspace_cron.store.namespace import Store, pairs, text
from keyspace_cron.store.redis.pool import Argument
from keyspace_cron.store.schema import GATE, NODE, NodeFlag
from keyspace_cron.timing.instants import from_ms


@dataclass(slots=True)
class Registration:
    """Who a node is. It keeps this from one session to the next."""

    name: str
    lease_ms: int
    manifest: str = ""
    features: frozenset[str] = field(default_factory=known_features)  # with the queues of its handlers
    agent: str | None = None  # the host whose agent it is
    started_us: int = 0  # when it first joined, which decides whose declarations are the newest
    epoch: bytes = b""  # of the namespace, when it last joined
    timezone: str = "UTC"  # of its declared jobs that set none


@dataclass(slots=True)
class Report:
    """What a node says about itself with each heartbeat. These are fields of `Node`."""

    handlers: dict[str, int] = field(default_factory=dict)
    concurrency: int = 0
    loop_lag_ms: float = 0
    events: str = "disconnected"
    resubscribes: int = 0
    draining: bool = False
    clock_offset_ms: float = 0
    tzdata: str = ""
    timezone: str = "UTC"
    agent: str | None = None
    extras: list[str] = field(default_factory=list)
    # To keep it small, a module is named once, with how many of `handlers` in a row it defines.
    modules: list[tuple[str, int]] = field(default_factory=list)


class Heartbeat(NamedTuple):
    """Redis's answer when a node renews its lease."""

    declaration: int  # changes whenever this node has to store its declared jobs again
    dead: list[bytes]  # the sessions whose leases have run out
    untidy: bool  # whether any job is due to be removed or retired
    cancels: list[str]  # the ids of this node's runs that are to be cancelled
    review_ms: int  # when the next review is due
    stands_by: int  # 1 for an agent that leaves other hosts' fires and the chores to others
    is_idle: int  # 1 if the node has no runs, and nothing is about to be due
    jobs: int
    failing: int
    live_nodes: int
    oldest_wait_ms: int
    retrying: int
    undelivered: int
    awaiting: int
    absent_agents: int | None  # An agent that stands by does not look at the others.


class Session:
    """A node's identity for as long as one lease lasts. Once that is gone, its scripts raise LeaseGone."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.id = token_hex(5).encode()
        self.features: frozenset[str] = frozenset()
        self.fence = 0  # Redis ignores requests for runs that carry an earlier one.
        self.callback_key = b""  # the namespace's, which signs callback tokens
        self.max_details: int | None = None  # the budget in bytes, once the node knows it

    def run(self, name: str, *arguments: Argument) -> Coroutine[Any, Any, Any]:
        return self.store.run(name, self.id, *arguments)


def manifest_of(definitions: Definitions) -> str:
    """A digest of what a node declares, or "" if it declares nothing."""
    models = (*definitions.groups, *definitions.hosts, *definitions.jobs)
    lines = sorted(specs.encode(model.canonical) for model in models)
    return sha1(b"\n".join(lines), usedforsecurity=False).hexdigest()[:16] if lines else ""


async def join(session: Session, node: Registration, report: Report, *, after_outage: bool = False) -> bool:
    """Take out a lease, and say whether Redis has lost the namespace's data since the node last joined."""
    node.started_us = node.started_us or int(session.store.clock.precise_ms() * 1000)
    known_epoch, session.features = node.epoch, node.features
    node.epoch, session.callback_key = await session.run(
        "nodes/join",
        node.name,
        node.lease_ms,
        node.manifest,
        node.started_us,
        known_epoch,
        "outage" if after_outage else "",
        orjson.dumps(report),
        token_hex(32),
        node.agent or "",
        agent_tag(node.agent),
        *node.features,
    )
    return known_epoch not in (b"", node.epoch)


async def beat(store: Store, session: Session, report: Report) -> Heartbeat:
    """Renew a lease. The store may be another than the session's, so that another thread can do it."""
    declaration, dead, untidy, cancels, *gauges = await store.run(
        "nodes/beat",
        session.id,
        orjson.dumps(report),
        "" if session.max_details is None else session.max_details,
    )
    return Heartbeat(declaration, dead, bool(untidy), list(map(text, cancels)), *gauges)


async def reap(session: Session, dead: bytes) -> int:
    """Give a dead node's runs to the others, and return how many it had."""
    total, outcome = 0, b"more"
    while outcome == b"more":
        outcome, count = await session.run("nodes/reap", dead)
        total += count
    return total


async def leave(session: Session) -> None:
    await reap(session, session.id)


async def set_paused(store: Store, name: str, paused: bool, reason: str | None = None) -> bool:
    outcome = await store.change("nodes/pause", name, "pause" if paused else "resume", reason or "")
    if outcome == b"absent":
        raise NotFound.named("node", name)
    return bool(outcome == b"changed")


async def read(store: Store) -> list[Node]:
    found, report_fields = [], {one.name for one in fields(Report)}
    for packed, reported, running, live, gate in await store.run("nodes/read"):
        record = NODE.decode(packed)
        report = Report(
            **{name: value for name, value in orjson.loads(reported).items() if name in report_fields}
        )
        modules = (module for module, count in report.modules for _ in range(count))
        said: dict[str, Any] = asdict(report) | {"modules": dict(zip(report.handlers, modules, strict=False))}
        found.append(
            Node(
                name=record.name,
                live=bool(live),
                paused=bool(record.flags & NodeFlag.PAUSED),
                started_at=from_ms(record.started_us // 1000),
                seen_at=from_ms(record.beat_ms),
                lease=timedelta(milliseconds=record.lease_ms),
                running=running,
                manifest=record.manifest,
                pause=pause_of(GATE.decode(gate)) if gate else None,
                **said,
            )
        )
    return found


async def disagreements(store: Store, manifest: str, other: str) -> list[str]:
    """What two versions of a service both declare, but differently, with names like "job:nightly"."""
    differing, cursor = [], None
    while cursor != b"0":
        cursor, page = await store.read("HSCAN", f"manifest:{manifest}", cursor or 0, "COUNT", 1000)
        theirs = await store.read("HMGET", f"manifest:{other}", *page[::2]) if page else []
        differing += [
            text(name)
            for (name, ours), digest in zip(pairs(page), theirs, strict=True)
            if digest not in (None, ours)
        ]
    return differing
