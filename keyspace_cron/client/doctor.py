"""Checks a namespace, its Redis and its nodes. An error stops or loses work; a warning puts it at risk."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice
from pkgutil import resolve_name
from secrets import token_hex
from typing import Literal

from keyspace_cron.client.client import Client
from keyspace_cron.errors import InvalidInput, NotFound, StoreError
from keyspace_cron.model.notices import delivery, trial_notice
from keyspace_cron.model.queues import describe_queue, on_agent, parse_queue
from keyspace_cron.model.run import FailingCause
from keyspace_cron.model.settings import RunSettings, effective
from keyspace_cron.model.targets import TARGETS
from keyspace_cron.model.views import Node, Stats, StoredJob
from keyspace_cron.store import channels, nodes
from keyspace_cron.store.redis import server
from keyspace_cron.targets.addresses import AddressRules
from keyspace_cron.targets.base import Call, Fail, Retry, RunContext, RunnerOptions
from keyspace_cron.targets.grpc.spec import INSTALL
from keyspace_cron.timing.extras import describe_feature
from keyspace_cron.timing.zones import rules_version

HISTORY_ROW_BYTES = 60
MAX_CLOCK_OFFSET_MS = 1000
_NAMED = 5  # how many jobs or nodes a finding names
_ACL_FIX = "grant it; docs/production.md has the ACL rule"
_SEE_LOGS = "see why with `keyspace-cron logs JOB`"
_FAILING: dict[FailingCause, tuple[str, str]] = {
    "failed": ("a run failed", _SEE_LOGS),
    "retrying": ("a run keeps being retried", _SEE_LOGS),
    "overdue": ("a run is past its timeout", "let the handler return, or restart its node"),
    "unserved": ("no node had the target", "start a node that has it, or correct the job's target"),
    "missed": ("a fire was missed", "trigger the job, and keep a node up or raise its `grace`"),
    "abandoned": ("its nodes had died", "nothing, if a node declares it again; its next success ends this"),
    "no_success": ("`expect_success` has passed", "look for a pause with `keyspace-cron show JOB`"),
}


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    check: str
    what: str
    fix: str = ""


async def diagnose(client: Client) -> list[Finding]:
    """Run every check. It reads every job once, and leaves nothing behind in Redis."""
    try:
        await client.ping()
    except StoreError as error:
        return [_failure("connection", error)]
    findings = []
    for name, check in (
        ("connection", _connection),
        ("permissions", _permissions),
        ("notifications", _notifications),
        ("eviction", _eviction),
        ("persistence", _persistence),
        ("clock", _clock),
        ("time zones", _time_zones),
        ("time zones", _default_zones),
        ("jobs", _jobs),
        ("declarations", _declarations),
    ):
        try:
            findings += await check(client)
        except StoreError as error:
            findings.append(_failure(name, error))
    return findings


async def send_trial_notice(client: Client, job_id: str) -> Finding:
    """Call a job's `notify` once from this process, under the default address rules. It stores nothing."""
    stored = await client.get(job_id, history=0)
    if stored is None:
        raise NotFound.named("job", job_id)
    now = await client.now()
    settings = delivery(trial_notice(stored.id, now, client.namespace), await _notify_of(client, stored))
    call = Call(RunContext(f"test-{token_hex(8)}", stored.id, int(now.timestamp() * 1000), 1), settings, b"")
    runner = resolve_name(settings.target.runner)(RunnerOptions({}, AddressRules()))
    try:
        async with asyncio.timeout(settings.timeout_ms / 1000):
            await runner.call(call)
    except (Fail, Retry, TimeoutError) as error:
        what = str(error) or f"no answer from {settings.queue} within {settings.timeout_ms / 1000:g} s"
        fix = "check the job's `notify`, and that this machine can reach the receiver as the nodes do"
        return Finding("error", "notices", f"the trial notice was not delivered: {what}", fix)
    finally:
        await runner.close()
    return Finding(
        "ok", "notices", f"the trial notice was delivered: HTTP {call.status} from {settings.queue}"
    )


async def _notify_of(client: Client, stored: StoredJob) -> RunSettings:
    """The settings of a job that has a `notify`, be it its own or its group's."""
    job = stored.job
    group = await client.get_group(job.group) if job.group else None
    host = await client.get_host(job.host) if job.host else None
    layered = effective(job.canonical, group.group.canonical if group else {})
    if "notify" not in layered:
        raise InvalidInput(
            f'job "{stored.id}" has no notify; give it or its group one, as with `--notify URL`'
        )
    fields = {name: value for name, (value, _) in layered.items()}
    return RunSettings(fields | {"host": host and host.host.canonical, "recurring": False})


def work_findings(stats: Stats, *, with_failing: bool = True) -> Iterator[Finding]:
    """What the totals alone say about whether work gets done."""
    working = [node for node in stats.nodes if node.working]
    if working:
        yield Finding("ok", "nodes", f"{len(working)} taking runs")
    else:
        what = "every node is paused, stopping or lost" if stats.nodes else "no node is running"
        fix = "start one with `keyspace-cron run`, or resume one with `keyspace-cron node resume NAME`"
        yield Finding("error" if stats.overdue or stats.waiting else "warning", "nodes", what, fix)
    if away := stats.absent_agents:
        fix = (
            "start each with `keyspace-cron run --agent HOST`, or use `keyspace-cron host remove --with-jobs`"
        )
        yield Finding("warning", "agents", f"away: {len(away):,} ({_some(away)})", fix)
    # Fires that lack their handler or agent are overdue too, but are reported with their cause below.
    stranded = sum(queue.waiting for queue in stats.queues if not queue.served)
    if working and stats.overdue > stranded:
        fix = "look for a handler that blocks the event loop (`keyspace-cron node list`), or add a node"
        yield Finding("warning", "jobs", f"overdue: {stats.overdue:,}", fix)
    if working:
        yield from _unserved(stats)
    if stats.failing and with_failing:
        fix = "see why with `keyspace-cron list --state failing`"
        yield Finding("warning", "jobs", f"failing: {stats.failing:,}", fix)
    if stats.undelivered_notices:
        job_id, latest = max(stats.undelivered_notices.items(), key=lambda entry: entry[1].at)
        what = f"undelivered: {stats.undelivered:,}, such as that of {job_id}: {latest.error}"
        fix = "mend the receiver or `notify`, and try it with `keyspace-cron doctor --test-notify JOB`"
        yield Finding("warning", "notices", what, fix)
    if stats.broken:
        what = f"set aside as unreadable: {stats.broken:,}, such as {_some(list(stats.set_aside))}"
        yield Finding("error", "jobs", what, "store each again, or remove it")
    if stats.emptied_at:
        what = f"Redis was found to have lost this namespace's data at {stats.emptied_at:%Y-%m-%d %H:%M} UTC"
        yield Finding("warning", "data", what, "restore jobs with `keyspace-cron apply` and an export")


def _unserved(stats: Stats) -> Iterator[Finding]:
    for queue in stats.queues:
        target, _, agent = parse_queue(queue.target)
        if queue.needs:
            what = f"waiting for a node that has {describe_feature(queue.needs)}"
            fix = "start one, or store the jobs again without it"
        elif queue.served:
            continue
        elif agent:
            what = f"waiting for {describe_queue(queue.target)}"
            fix = "start or resume that agent, with what the job needs"
        elif target and target.extra_modules:
            what = f"runs waiting for {describe_queue(queue.target)}"
            fix = "install that where a node runs, and restart the node"
        else:
            what = f"runs waiting for {queue.target}, which no working node has"
            fix = "start a node that has it, or correct the job's handler"
        yield Finding("error", "handlers", f"{what}: {queue.waiting:,}", fix)


def _failure(check: str, error: StoreError) -> Finding:
    return Finding("error", check, error.what, error.fix or "see Redis's log")


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (", ..." if len(names) > _NAMED else "")


def _sample(names: list[str], name: str) -> None:
    """Keep only as many as `_some` needs, since there may be millions."""
    if len(names) <= _NAMED:
        names.append(name)


def _megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.1f} MiB"


async def _connection(client: Client) -> list[Finding]:
    about = await server.info(client.store.pool, "server")
    # The others also report a redis_version, which is that of the Redis which they imitate.
    name = next(
        (one for one in ("Valkey", "Dragonfly", "Garnet") if f"{one.lower()}_version" in about), "Redis"
    )
    version = about.get(f"{name.lower()}_version")
    what = f"{name} {version or '(version hidden)'} at {client.url}, namespace {client.namespace}"
    if name == "Garnet":
        fix = (
            "use Redis or Valkey: Garnet's scripts are not atomic by default, so fires can repeat or be lost"
        )
        return [Finding("error", "connection", what, fix)]
    if name == "Redis" and version and tuple(map(int, version.split(".")[:2])) < (6, 2):
        return [Finding("error", "connection", what, "upgrade to Redis 6.2 or newer")]
    return [Finding("ok", "connection", what)]


async def _permissions(client: Client) -> list[Finding]:
    findings = []
    if denied := await server.denied_commands(client.store.pool, client.store.prefix):
        findings.append(
            Finding("error", "permissions", f"this user may not send {', '.join(denied)}", _ACL_FIX)
        )
    if not await channels.may_wake_nodes(client.store):
        what = "this user may not use the namespace's channel, so nodes have to poll for new work"
        fix = f"{_ACL_FIX}. Behind a proxy without pub/sub, connect to Redis directly"
        findings.append(Finding("warning", "permissions", what, fix))
    return findings or [
        Finding("ok", "permissions", "every command that is needed was tried, and is allowed")
    ]


async def _notifications(client: Client) -> list[Finding]:
    if await channels.events_arrive(client.store):
        return [Finding("ok", "notifications", "a probe key expired, and its event arrived")]
    flags = await server.setting(client.store.pool, "notify-keyspace-events")
    if flags is not None and "E" in flags and ("x" in flags or "A" in flags):
        fix = f"let this user subscribe to {channels.expiry_channel(client.store).decode()}"
    elif flags == "":
        fix = "a node turns them on as it starts, if it may; or set notify-keyspace-events to Ex"
    else:
        fix = "add E and x to notify-keyspace-events, in redis.conf or your provider's settings"
    what = "no expiry event arrived; the sweep still fires jobs on time"
    return [Finding("warning", "notifications", what, fix)]


async def _eviction(client: Client) -> list[Finding]:
    memory = await server.info(client.store.pool, "memory")
    if what := await server.eviction_risk(client.store.pool, memory):
        if not client.store.allow_eviction:
            return [Finding("error", "eviction", what, server.EVICTION_FIX)]
        return [Finding("warning", "eviction", what, server.POLICY_FIX)]
    if policy := await server.eviction_policy(client.store.pool, memory):
        return [Finding("ok", "eviction", f"jobs cannot be evicted (maxmemory-policy {policy})")]
    fix = "make sure that maxmemory-policy is noeviction or volatile-*"
    return [Finding("warning", "eviction", "the server does not tell its policy", fix)]


async def _persistence(client: Client) -> list[Finding]:
    disk = await server.info(client.store.pool, "persistence")
    if "err" in (disk.get("aof_last_write_status"), disk.get("rdb_last_bgsave_status")):
        return [Finding("error", "persistence", "Redis cannot write to its disk", "free space; see its log")]
    if disk.get("aof_enabled") == "1":
        return [Finding("ok", "persistence", "the append-only file is on")]
    if not disk:
        what = "the server does not tell whether it keeps data on disk"
    elif await server.setting(client.store.pool, "save") == "":
        what = "nothing is kept on disk: a restart of Redis loses every job that is not declared"
    else:
        what = "the append-only file is off: a crash of Redis loses all changes since its last snapshot"
    return [Finding("warning", "persistence", what, "set appendonly yes")]


async def _clock(client: Client) -> list[Finding]:
    offsets_ms = {f"node {node.name}": node.clock_offset_ms for node in await client.nodes() if node.live}
    offsets_ms["this machine"] = client.store.clock.local_lead_ms
    fix = "run NTP on both; jobs fire by Redis's clock, and webhook receivers check signature times"
    findings = []
    for who, ms in offsets_ms.items():
        if abs(ms) > MAX_CLOCK_OFFSET_MS:
            what = f"{who} is {abs(ms) / 1000:.1f} s {'ahead of' if ms > 0 else 'behind'} Redis"
            findings.append(Finding("warning", "clock", what, fix))
    worst_ms = max(map(abs, offsets_ms.values()))
    return findings or [Finding("ok", "clock", f"at most {worst_ms:.1f} ms off Redis's")]


async def _time_zones(client: Client) -> list[Finding]:
    users = {rules_version(): ["this machine"]}
    for node in await client.nodes():
        if node.live and node.tzdata:
            users.setdefault(node.tzdata, []).append(node.name)
    if len(users) == 1:
        return [
            Finding("ok", "time zones", f"the rules are tzdata {rules_version()}, here and on every node")
        ]
    what = "; ".join(f"tzdata {version} on {_some(names)}" for version, names in sorted(users.items()))
    fix = "`pip install --upgrade tzdata` on all and restart the nodes, or local times may be an hour off"
    return [Finding("warning", "time zones", f"the rules differ: {what}", fix)]


async def _default_zones(client: Client) -> list[Finding]:
    """Nodes may differ in their zone, as two services' do, unless they declare the same jobs in it."""
    versions = {node.manifest: node for node in await client.nodes() if node.live and node.manifest}
    for one, other in combinations(versions.values(), 2):
        # The agents of two hosts never declare the same job.
        if (
            one.agent == other.agent
            and one.timezone != other.timezone
            and (names := await nodes.disagreements(client.store, one.manifest, other.manifest))
        ):
            zones = f"{one.timezone} on node {one.name}, but {other.timezone} on node {other.name}"
            what = f"the default zone is {zones}, and both declare {_some(sorted(names))}"
            return [Finding("error", "time zones", what, "start every node with the same --default-timezone")]
    return []


async def _jobs(client: Client) -> list[Finding]:
    """One pass over the jobs tells why they fail, who can run them, and how much their history will grow."""
    stats = await client.stats()
    live = [node for node in stats.nodes if node.live]
    # Handlers with waiting runs are reported with those.
    handler_queue = TARGETS["handler"].queue
    covered = {on_agent(handler_queue(name, None), node.agent) for node in live for name in node.handlers}
    covered |= {queue.target for queue in stats.queues}
    groups = {stored.group.name: stored.group.canonical async for stored in client.groups()}
    with_agent = {stored.host.name async for stored in client.hosts() if stored.host.agent}
    present = {node.agent for node in live}
    orphans: dict[tuple[str, str], list[str]] = {}  # by what is missing and its fix
    later: list[str] = []
    lacks_grpc = live and not any("grpc" in node.extras for node in live)
    need_grpc: list[str] = []
    causes: Counter[FailingCause] = Counter()
    failing: dict[FailingCause, list[str]] = defaultdict(list)
    rows_to_come = 0
    async for stored in client.jobs(history=0):
        if stored.needs:
            _sample(later, f"{stored.id} ({stored.needs})")
        if stored.failing and stored.state != "retired":
            causes[cause := stored.failing_cause or "failed"] += 1
            _sample(failing[cause], stored.id)
        if stored.definition is None or stored.state in ("finished", "retired"):
            continue
        settings = effective(stored.job.canonical, groups.get(stored.job.group or "", {}))
        rows_to_come += _rows_to_come(stored, settings["history"][0])
        agent = stored.job.host if stored.job.host in with_agent else None
        handler = settings["handler"][0] if "handler" in settings else None
        if live and (lack := _lack(handler, agent, present, covered)):
            _sample(orphans.setdefault(lack, []), stored.id)
        if lacks_grpc and "grpc" in settings:
            _sample(need_grpc, stored.id)
    unrunnable = [
        Finding("error", "handlers", f"{what}, needed by {_some(ids)}", fix)
        for (what, fix), ids in list(orphans.items())[:20]
    ]
    if need_grpc:
        what = f"no live node has the extra grpc, needed by {_some(need_grpc)}"
        unrunnable.append(Finding("error", "handlers", what, f"{INSTALL}, and restart the node"))
    findings = [await _memory(client, rows_to_come * HISTORY_ROW_BYTES)]
    findings += [*work_findings(stats, with_failing=False), *unrunnable]
    for cause, count in causes.most_common():
        words, fix = _FAILING[cause]
        what = f"failing because {words}: {count:,} ({_some(failing[cause])})"
        findings.append(Finding("warning", "jobs", what, fix))
    if live and not any(finding.check == "handlers" for finding in findings):
        findings.append(Finding("ok", "handlers", "every job has a live node that can run it"))
    if later:
        what = f"stored by a later release, and left to its nodes: {_some(later)}"
        findings.append(Finding("warning", "jobs", what, "upgrade keyspace-cron here and on every node"))
    return findings


def _lack(
    handler: str | None, agent: str | None, present: set[str | None], covered: set[str]
) -> tuple[str, str] | None:
    """What keeps the live nodes from running a job, and the fix. A plain node's agent is None."""
    if agent and agent not in present:
        return f'host "{agent}" has no live agent', "start one with `keyspace-cron run --agent HOST`"
    if None not in present and not agent:
        return "there is no live node but agents", "start a node without --agent, or give each job a host"
    if handler and on_agent(TARGETS["handler"].queue(handler, None), agent) not in covered:
        who = f'the agent of host "{agent}" lacks' if agent else "no live node has"
        return f'{who} the handler "{handler}"', "start a node that has it, or correct the handler's name"
    return None


def _rows_to_come(stored: StoredJob, history: int) -> int:
    return min(history, 1) if stored.job.at else max(history - stored.run_count, 0)


async def _memory(client: Client, growth_bytes: int) -> Finding:
    memory = await server.info(client.store.pool, "memory")
    growth = f"history will add about {_megabytes(growth_bytes)}"
    if "used_memory" not in memory:
        return Finding("warning", "memory", f"the server does not tell; {growth}", "check that it has room")
    used_bytes = int(memory["used_memory"])
    limit_bytes = int(memory.get("maxmemory", 0)) or int(memory.get("total_system_memory", 0))
    what = f"{_megabytes(used_bytes)}{f' of {_megabytes(limit_bytes)}' if limit_bytes else ''} used; {growth}"
    if not limit_bytes or used_bytes + growth_bytes < 0.8 * limit_bytes:
        return Finding("ok", "memory", what)
    level: Literal["warning", "error"] = "error" if used_bytes >= limit_bytes else "warning"
    return Finding(level, "memory", what, "give Redis more memory, or lower the jobs' `history`")


async def _declarations(client: Client) -> list[Finding]:
    live = [node for node in await client.nodes() if node.live]
    declaring, findings = [node for node in live if node.manifest], list(islice(_namesakes(live), 20))
    if not declaring:
        return findings
    newest_by_agent = {node.agent: node for node in reversed(declaring)}
    for node in {node.manifest: node for node in declaring}.values():
        # An agent's jobs are contested only on its host, but its groups are shared with all nodes.
        newest = newest_by_agent[node.agent]
        newest = declaring[0] if newest.manifest == node.manifest else newest
        if newest.manifest == node.manifest:
            continue
        if names := await nodes.disagreements(client.store, newest.manifest, node.manifest):
            what = f"nodes {newest.name} and {node.name} disagree on {_some(sorted(names))}; the first wins"
            findings.append(
                Finding("warning", "declarations", what, "finish the deploy, or stop the older node")
            )
    return findings[:40] or [Finding("ok", "declarations", "the nodes agree on every declared job")]


def _namesakes(live: list[Node]) -> Iterator[Finding]:
    """Handlers that share a name but not a module. Each of their nodes takes the runs meant for the other."""
    # For each handler and module, a node that has it from there. Agents take only their own host's runs.
    origins: dict[tuple[str, str], dict[str, str]] = {}
    for node in live:
        for handler, module in node.modules.items():
            origins.setdefault((handler, node.agent or ""), {}).setdefault(module, node.name)
    for (handler, _), by_module in sorted(origins.items()):
        # One file is `tasks` when it is run or loaded by its path, and `shop.tasks` when it is imported.
        places = [
            f"{module} on {node}"
            for module, node in sorted(by_module.items())
            if module and not any(other.endswith(f".{module}") for other in by_module)
        ]
        if len(places) > 1:
            what = f'the handler "{handler}" comes from different modules: {_some(places)}'
            fix = "either may get its runs, so rename one, or give each service a namespace of its own"
            yield Finding("warning", "declarations", what, fix)
