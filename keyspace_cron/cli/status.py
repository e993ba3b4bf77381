"""How the namespace is doing: `status` and `doctor`."""

from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.nodes import NODE_HEADINGS, node_row
from keyspace_cron.cli.output import COLOURS, paint, print_facts, print_json, print_table, safe, say
from keyspace_cron.cli.parameters import Json
from keyspace_cron.client.client import Client
from keyspace_cron.client.doctor import Finding, diagnose, work_findings
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import length, relative
from keyspace_cron.text import counted


@connected
async def status(client: Client, as_json: Json = False) -> None:
    """Show totals, what woke the runs, the nodes, and what needs attention."""
    stats = await client.stats()
    if as_json:
        print_json(document(stats))
        return
    oldest = f", the oldest for {length(stats.oldest_wait)}" if stats.oldest_wait else ""
    ended = ", ".join(f"{count:,} {word}" for word, count in stats.runs.items() if count)
    upcoming = [f"{one.id} {relative(one.next_fire, stats.now)}" for one in await client.upcoming(3)]
    print_facts(
        [
            ("redis", f"{client.url}, namespace {client.namespace}"),
            ("jobs", f"{stats.jobs:,}: {stats.failing:,} failing, {stats.overdue:,} overdue"),
            ("", f"{counted(stats.groups, 'group')}, {counted(stats.hosts, 'host')}"),
            ("active runs", f"{stats.running:,} running, {stats.waiting:,} waiting{oldest}"),
            ("ended runs", ended or "none"),
            ("woken by", f"event {stats.wakes['event']:,}, sweep {stats.wakes['sweep']:,}"),
            ("next", ", ".join(upcoming) or "nothing is scheduled"),
        ]
    )
    if stats.nodes:
        say()
        print_table(("NODE", *NODE_HEADINGS[1:]), [node_row(node, stats.now) for node in stats.nodes])
    if problems := [finding for finding in work_findings(stats) if finding.level != "ok"]:
        say()
        _print_findings(problems)


@connected
async def doctor(client: Client, as_json: Json = False) -> int:
    """Check Redis, the nodes and the jobs. Fails only on an error: a warning leaves jobs running."""
    findings = await diagnose(client)
    if as_json:
        print_json([document(finding) for finding in findings])
    else:
        _print_findings(findings)
    return int(any(finding.level == "error" for finding in findings))


def _print_findings(findings: list[Finding]) -> None:
    for finding in findings:
        level = paint(f"{finding.level:<8}", COLOURS[finding.level])
        print(level, f"{finding.check:<13}", safe(finding.what))
        if finding.fix:
            say(f"{'':<23}fix: {finding.fix}")
