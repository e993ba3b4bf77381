"""How the namespace and its nodes are doing: `status`, `doctor` and the `node` commands."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated

from keyspace_cron.cli import output
from keyspace_cron.cli.parameters import Json, Name, Reason, connected, option, subcommands
from keyspace_cron.client.client import Client
from keyspace_cron.client.doctor import Finding, diagnose, send_trial_notice, work_findings
from keyspace_cron.errors import NotFound
from keyspace_cron.model.views import Node, Stats
from keyspace_cron.present import words
from keyspace_cron.text import counted

nodes = subcommands("node", "Nodes: the running schedulers.")

_NODE_FACTS = ("STATE", "UP", "RUNNING", "LOOP LAG", "EVENTS", "HANDLERS")
_SAMPLE = 5  # How many of each kind of trouble `status` names.


@connected
async def status(client: Client, as_json: Json = False) -> None:
    """Show totals, what woke the runs, the nodes, and what needs attention."""
    stats = await client.stats()
    if as_json:
        output.print_json(stats)
        return
    oldest = f", the oldest for {words.length(stats.oldest_wait)}" if stats.oldest_wait else ""
    awaiting = f"{stats.awaiting:,} awaiting a report, " if stats.awaiting else ""
    ended = ", ".join(f"{count:,} {word}" for word, count in stats.runs.items() if count)
    nearest = await client.upcoming(3, among=words.NEAREST)
    upcoming = [f"{one.id} {words.relative(one.next_fire, stats.now)}" for one in nearest]
    is_whole = stats.jobs <= words.NEAREST
    none = "nothing is scheduled" if is_whole else "the nearest fires are paused, or there are none"
    facts = {
        "redis": f"{client.url}, namespace {client.namespace}",
        "jobs": f"{stats.jobs:,}: {stats.failing:,} failing, {stats.overdue:,} overdue",
        "": f"{counted(stats.groups, 'group')}, {counted(stats.hosts, 'host')}",
        "active runs": f"{words.running(stats):,} running, {awaiting}{stats.waiting:,} waiting{oldest}",
        "ended runs": ended or "none",
        "woken by": f"event {stats.wakes['event']:,}, sweep {stats.wakes['sweep']:,}",
        "next": ", ".join(upcoming) or none,
    }
    verdict = words.verdict(stats)
    output.say(verdict.label, output.TONE_COLOURS.get(verdict.tone))
    output.say()
    output.print_facts(facts)
    if stats.nodes:
        output.say()
        headings, row = _node_table("NODE", stats.nodes, stats.now)
        output.print_table(headings, map(row, stats.nodes))
    await _print_troubles(client, stats)
    if problems := [finding for finding in work_findings(stats) if finding.level != "ok"]:
        output.say()
        _print_findings(problems)


async def _print_troubles(client: Client, stats: Stats) -> None:
    now = stats.now
    if stats.failing:
        newest = await client.failing_jobs(limit=_SAMPLE)
        rows = [(one.id, words.relative(one.last_success, now), words.failing(one, now)) for one in newest]
        _print_sample(("FAILING JOB", "LAST SUCCESS"), rows, stats.failing)
    if stats.retrying:
        runs = await client.retrying_runs(limit=_SAMPLE)
        rows = [
            (run.job_id, run.id, f"{words.progress(run, stats)} {words.first_line(run.error or '')}")
            for run in runs
        ]
        _print_sample(("RETRYING JOB", "RUN"), rows, stats.retrying)
    notices = [(id, words.undelivered(one, now)) for id, one in sorted(stats.undelivered_notices.items())]
    _print_sample(("UNDELIVERED NOTICE OF",), notices[:_SAMPLE], stats.undelivered)


def _print_sample(headings: output.Row, rows: Sequence[output.Row], total: int) -> None:
    if rows:
        output.say()
        output.print_table(headings, rows)
        if total > len(rows):
            output.say(f"and {total - len(rows):,} more")


@connected
async def doctor(
    client: Client,
    test_notify: Annotated[
        str | None, option("JOB", "Only send a trial notice to this job's notify.", "--test-notify")
    ] = None,
    as_json: Json = False,
) -> int:
    """Check Redis, the nodes and the jobs. Fails only on an error: a warning leaves jobs running."""
    findings = (
        await diagnose(client) if test_notify is None else [await send_trial_notice(client, test_notify)]
    )
    if as_json:
        output.print_json(findings)
    else:
        _print_findings(findings)
    return int(any(finding.level == "error" for finding in findings))


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        level = output.paint(f"{finding.level:<8}", output.COLOURS[finding.level])
        print(level, f"{finding.check:<13}", output.safe(finding.what))
        if finding.fix:
            output.say(f"{'':<23}fix: {finding.fix}")


@nodes.command("list")
@connected
async def list_nodes(client: Client, as_json: Json = False) -> None:
    """List nodes, newest first."""
    now, found = await client.now(), await client.nodes()
    await output.print_listing(found, as_json, *_node_table("NAME", found, now), "No nodes.")


def _node_table(
    title: str, found: list[Node], now: datetime
) -> tuple[output.Row, Callable[[Node], output.Row]]:
    """The headings, and what makes a row. There is a column for agents only if there are any."""
    has_agents = any(node.agent for node in found)

    def row(node: Node) -> output.Row:
        return (
            node.name,
            *([node.agent or "-"] if has_agents else []),
            words.node_state(node),
            words.length(now - node.started_at),
            f"{node.running}/{node.concurrency}",
            f"{node.loop_lag_ms:.0f}ms",
            node.events + (f" (resubscribed {node.resubscribes}x)" if node.resubscribes else ""),
            words.some(sorted(node.handlers)) or "-",
            words.paused(node.pause, now) if node.pause else "",
        )

    return (title, *(["AGENT OF"] if has_agents else []), *_NODE_FACTS), row


@nodes.command("pause")
@connected
async def pause_node(client: Client, name: Name, reason: Reason = None, as_json: Json = False) -> None:
    """Stop a node from starting runs. Those under way go on."""
    await client.pause_node(name, reason=reason)
    await _report_node(client, name, "paused", as_json)


@nodes.command("resume")
@connected
async def resume_node(client: Client, name: Name, as_json: Json = False) -> None:
    """Let a paused node start runs again."""
    await client.resume_node(name)
    await _report_node(client, name, "resumed", as_json)


async def _report_node(client: Client, name: str, what: str, as_json: bool) -> None:
    node = next((node for node in await client.nodes() if node.name == name.strip()), None)
    if node is None:
        raise NotFound.named("node", name)
    output.answer(as_json, node, f"node {name}: {what}")
