"""Looking at jobs and their runs."""

from datetime import datetime
from typing import Annotated

from keyspace_cron.cli import rows
from keyspace_cron.cli.connection import connected
from keyspace_cron.cli.options import (
    InGroup,
    InState,
    JobId,
    Json,
    OnHost,
    Search,
    argument,
    command_set,
    option,
)
from keyspace_cron.cli.tables import print_facts, print_table, print_views
from keyspace_cron.cli.terminal import json_text, print_json, say
from keyspace_cron.client.base import missing, within
from keyspace_cron.client.client import Client
from keyspace_cron.model.views import StoredJob
from keyspace_cron.present.documents import document
from keyspace_cron.present.words import Setting, job_settings, last_failure, latest_runs, local_time, when

commands = command_set()

_SOURCES = {"client": "added", "file": "applied or synced", "declared": "declared by a node"}


async def stored_job(client: Client, id: str, history: int = 1) -> StoredJob:
    if stored := await client.get(id, history=history):
        return stored
    raise missing("job", id)


@commands.command("list")
@connected
async def list_jobs(
    client: Client,
    group: InGroup = None,
    host: OnHost = None,
    state: InState = None,
    search: Search = None,
    as_json: Json = False,
) -> None:
    """List jobs, in order of id."""
    now = await client.now()
    jobs = client.jobs(group=group, host=host, state=state, q=search)
    nothing = "No job matches" if group or host or state or search else "There are no jobs"
    await print_views(
        jobs, as_json, rows.JOB, lambda one: rows.job(one, now), f"{nothing} in namespace {client.namespace}."
    )


@commands.command("show")
@connected
async def show(client: Client, id: JobId, as_json: Json = False) -> None:
    """Show a job's state, its settings and where each comes from, and its latest runs."""
    stored, stats = await stored_job(client, id, history=5), await client.stats()
    if as_json:
        print_json(document(stored))
        return
    print_facts(_state(stored, stats.now))
    if stored.definition:
        group = await client.get_group(stored.job.group) if stored.job.group else None
        say()
        print_facts(_settings(job_settings(stored.job, group.group if group else None)))
    if latest := latest_runs(stored):
        say()
        print_table(rows.RUN, [rows.run(run, stats) for run in latest])
    if stored.failing:
        failure = last_failure(await client.runs(id))
        if failure and failure.error:
            say()
            say(f"Last failure, of run {failure.id}:", "red")
            for line in failure.error.split("\n"):
                say(f"  {line}")


@commands.command("runs")
@connected
async def runs(
    client: Client,
    id: Annotated[str | None, argument("ID", "A job. Default: active runs and recent failures.")] = None,
    limit: Annotated[int | None, option("N", "At most this many.", "--limit", "-n")] = None,
    as_json: Json = False,
) -> None:
    """List a job's runs, newest first; or, with no id, all active runs and recent failures."""
    if limit is not None:
        within("--limit", limit, 1, 1000)
    stats = await client.stats()
    if id is None:
        found = await client.active_runs(limit=limit or 100) + await client.recent_failures(
            limit=limit or 100
        )
        await print_views(
            found[:limit],
            as_json,
            ("JOB", *rows.RUN),
            lambda run: (run.job_id, *rows.run(run, stats)),
            "No run is active, and none failed lately. For a job's history, give its id.",
        )
        return
    if not (found := await client.runs(id)):
        await stored_job(client, id)
    await print_views(
        found[:limit], as_json, rows.RUN, lambda run: rows.run(run, stats), "It has not run yet."
    )


def _state(stored: StoredJob, now: datetime) -> list[tuple[str, str]]:
    state = rows.pause_text(stored.pause, now) if stored.pause else stored.state
    if stored.paused_by in ("group", "host"):
        state += f", by its {stored.paused_by}"
    facts = {
        "id": stored.id,
        "state": state + (", failing" if stored.failing else ""),
        "problem": stored.problem,
    }
    if job := stored.definition:
        facts |= {"description": job.description, "schedule": job.describe(), "cron": job.cron}
        facts |= {"group": job.group, "host": job.host}
        for name, fire in (("next fire", stored.next_fire), ("last fire", stored.last_fire)):
            facts[name] = when(local_time(fire, job), now) if fire else None
    facts["source"] = _SOURCES[stored.source]
    return [(name, value) for name, value in facts.items() if value]


def _settings(settings: list[Setting]) -> list[tuple[str, str]]:
    facts: dict[str, str] = {}
    for name, value, source in settings:
        text = value if isinstance(value, str) else json_text(value)
        if name in facts:
            facts[name] += f" with the group's {text}"
        else:
            facts[name] = text + {"job": "", "group": " (from the group)", "default": " (default)"}[source]
    return list(facts.items())
