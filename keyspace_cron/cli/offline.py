"""The commands that need no Redis."""

import os
import sys
from datetime import UTC, datetime
from typing import Annotated

from keyspace_cron.cli import rows
from keyspace_cron.cli.options import Json, argument, command_set, option
from keyspace_cron.cli.tables import print_table
from keyspace_cron.cli.terminal import print_json, say
from keyspace_cron.declare.sources import load_sources
from keyspace_cron.errors import InvalidInput, Problem
from keyspace_cron.model.base import MAX_PROBLEMS
from keyspace_cron.model.definition import check_with_group
from keyspace_cron.model.definitions import Definitions
from keyspace_cron.model.job import Job
from keyspace_cron.present.documents import preview_document, schedule_alone
from keyspace_cron.present.words import exact, relative
from keyspace_cron.text import counted, nearest, safe_repr
from keyspace_cron.timing.instants import parse_instant

commands = command_set()

_MAX_FIRES = 10_000


@commands.command("next")
def next_fires(
    expression: Annotated[str, argument("EXPR", "A cron expression, in quotes: '0 9 * * MON-FRI'.")],
    timezone: Annotated[str, option("ZONE", "An IANA name. Default: UTC.", "--timezone", "--tz")] = "UTC",
    count: Annotated[int, option("N", "How many fires. Default: 5.", "--count", "-n")] = 5,
    after: Annotated[str | None, option("TIME", "Start from here. Default: now.", "--after")] = None,
    as_json: Json = False,
) -> None:
    """Explain a cron expression in English, and list its next fires."""
    job, now = schedule_alone({"cron": expression, "timezone": timezone}), datetime.now(UTC)
    if not 1 <= count <= _MAX_FIRES:
        raise InvalidInput(f"--count: {safe_repr(count)} is not from 1 to {_MAX_FIRES}")
    try:
        start = now if after is None else parse_instant(after, job.timezone)
    except ValueError as error:
        raise InvalidInput(f"--after: {error}") from None
    fires = job.upcoming(start, count)
    if as_json:
        print_json(preview_document(job, fires))
        return
    say(job.describe(), "bold")
    for fire in fires:
        say(f"  {exact(fire)}  {relative(fire, now)}")
    if len(fires) < count:
        say("  and never again" if fires else "  It will not fire again.")


@commands.command("check")
def check(
    files: Annotated[list[str], argument("FILE", "Job files or exports; or whatever `run` takes.")],
    as_json: Json = False,
) -> None:
    """Check job files together, and show when each job would fire. Python files are imported."""
    sys.path.insert(0, os.getcwd())
    bundle, now = load_sources(files).bundle, datetime.now(UTC)
    _check_references(bundle)
    if as_json:
        print_json(
            {
                "groups": [group.name for group in bundle.groups],
                "hosts": [host.name for host in bundle.hosts],
                "jobs": [{"id": job.id} | preview_document(job, job.upcoming(now, 3)) for job in bundle.jobs],
            }
        )
        return
    print_table(
        ("ID", "NEXT", "TARGET", "SCHEDULE"),
        ((job.id, _first_fire(job, now), rows.target(job), job.describe()) for job in bundle.jobs),
    )
    parts = (("job", bundle.jobs), ("group", bundle.groups), ("host", bundle.hosts))
    say("ok: " + ", ".join(counted(len(models), kind) for kind, models in parts), "green")


def _first_fire(job: Job, now: datetime) -> str:
    if fires := job.upcoming(now, 1):
        return relative(fires[0], now)
    return "at once" if job.at else "-" if job.manual else "never"


def _check_references(bundle: Definitions) -> None:
    groups = {group.name: group.canonical for group in bundle.groups}
    hosts = {host.name for host in bundle.hosts}
    problems: list[Problem] = []
    for job in bundle.jobs:
        try:
            for kind, name, known in (("group", job.group, groups.keys()), ("host", job.host, hosts)):
                if name and name not in known:
                    guess = nearest(name, known)
                    stored = "define it, or if it is stored in Redis, check with `apply --dry-run`"
                    fix = f"did you mean {safe_repr(guess)}?" if guess else stored
                    raise InvalidInput.at(kind, f"these files have no {kind} {safe_repr(name)}; {fix}")
            if job.group:
                check_with_group(job.canonical, groups[job.group])
        except InvalidInput as error:
            problems += error.within(f"jobs.{job.id}")
            if len(problems) >= MAX_PROBLEMS:
                break
    if problems:
        raise InvalidInput(problems)
