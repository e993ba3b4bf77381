"""The commands that add, show, pause and remove jobs."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from keyspace_cron.cli import output, parameters
from keyspace_cron.cli.parameters import (
    JobId,
    Json,
    PauseOptions,
    Yes,
    argument,
    connected,
    existing_job,
    flag,
    option,
)
from keyspace_cron.cli.runs import RUN_HEADINGS, run_row
from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import check_removal, clean_all
from keyspace_cron.errors import Conflict, InvalidInput, NotFound
from keyspace_cron.model.fields import write_instant
from keyspace_cron.model.job import Job
from keyspace_cron.model.run import Run
from keyspace_cron.model.settings import Inheritable
from keyspace_cron.model.views import StoredJob
from keyspace_cron.present import words
from keyspace_cron.present.documents import document
from keyspace_cron.store.jobs import get as get_jobs
from keyspace_cron.text import counted, nearest
from keyspace_cron.timing.instants import from_ms
from keyspace_cron.timing.kinds import SCHEDULE_FIELDS

_JOB_HEADINGS = ("ID", "STATE", "NEXT", "LAST RUN", "LAST SUCCESS", "TARGET", "SCHEDULE")
# `show` gives these fields a line each. It tells the others as the schedule or among the settings.
_OWN_LINES = [name for name in Job.model_fields if name not in (*SCHEDULE_FIELDS, *Inheritable.model_fields)]
_JOB_SOURCES = {"client": "added", "file": "applied or synced", "declared": "declared by a node"}
_SETTING_SOURCES = {"job": "", "group": " (from the group)", "default": " (default)"}


class _Filters(NamedTuple):
    group: Annotated[str | None, option("NAME", "Only the jobs of this group.", "--group")] = None
    host: Annotated[str | None, option("NAME", "Only the jobs aimed at this host.", "--host")] = None
    state: Annotated[
        str | None, option("STATE", "Such as failing, paused, running or finished.", "--state")
    ] = None
    q: Annotated[str | None, option("TEXT", "Only the jobs with this in their id.", "--search", "-q")] = None


@connected
@parameters.with_fields(Job)
async def add(
    client: Client,
    name: Annotated[str | None, argument("ID", "The job's id. Generated if left out.")] = None,
    hosts: Annotated[
        list[str] | None, option("A,B", "One job for each host, all or nothing: ID-A, ID-B.", "--hosts")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Store a job, replacing any with the same id. It needs one schedule, and a target or a group.

    \b
    keyspace-cron add digest --cron '0 9 * * MON' --tz Europe/Berlin --handler send_digest
    keyspace-cron add --delay 30m --webhook http://localhost:8000/remind --kwargs '{"order": 42}'
    """
    fields = parameters.read_fields(Job, options)
    if name is not None and fields.setdefault("id", name) != name:
        raise InvalidInput("the id is given twice, as ID and as --id; keep one")
    if hosts:
        if "host" in fields:
            raise InvalidInput("--host and --hosts are both given; keep one")
        outcomes = await client.put_for_hosts(fields, parameters.split_commas(hosts))
        if as_json:
            output.print_json({"items": [{"id": id, "outcome": outcome} for id, outcome in outcomes.items()]})
        else:
            output.print_table(("ID", "STATUS"), outcomes.items())
        return
    job = Job.parse(fields)
    outcome = await client.put(job)
    stored = await existing_job(client, job.id)
    # The client has just logged the problem of a job that it created, and that is on the screen already.
    is_told = outcome == "created" and stored.definition
    text = f"{job.id}: {outcome}. {stored.job.describe() if is_told else words.schedule_or_problem(stored)}"
    if stored.pause:
        text += "; paused"
    elif stored.next_fire:
        text += f"; next fire {words.when(words.local_time(stored.next_fire, job), await client.now())}"
    output.answer(as_json, stored, text)
    if job.handler and not as_json:
        await _warn_of_unknown_handler(client, job.handler)


async def _warn_of_unknown_handler(client: Client, handler: str) -> None:
    known = {name for node in await client.nodes() if node.live for name in node.handlers}
    if handler not in known:
        guess = nearest(handler, known)
        hint = f' Did you mean "{guess}"?' if guess else ""
        output.note(f'No running node has the handler "{handler}", so its runs will wait for one.{hint}')


@connected
async def list_jobs(client: Client, filters: _Filters, as_json: Json = False) -> None:
    """List jobs, in order of id."""

    def row(stored: StoredJob) -> output.Row:
        return _job_row(stored, from_ms(client.store.clock.now_ms()))  # A long list takes seconds to read.

    await client.now()  # This sets that clock by Redis's.
    jobs = client.jobs(**filters._asdict())
    nothing = "No job matches" if any(filters) else "There are no jobs"
    if_empty = f"{nothing} in namespace {client.namespace}."
    await output.print_listing(jobs, as_json, _JOB_HEADINGS, row, if_empty)


def _job_row(stored: StoredJob, now: datetime) -> output.Row:
    last, definition = stored.last_run, stored.definition
    state: str = stored.state
    if state == "paused" and stored.paused_by != "job":
        state = f"paused by {stored.paused_by}"
    elif stored.failing and state in ("scheduled", "manual"):
        state = "failing"
    elif stored.failing and stored.active:
        state = f"failing ({state})"
    return (
        stored.id,
        state,
        "-" if stored.pause else words.relative(stored.next_fire, now),
        _last_row(last, now) if last else "-",
        words.relative(stored.last_success, now),
        words.describe_target(definition) if definition else "-",
        words.schedule_or_problem(stored),
        "; ".join(_remarks(stored, now)),
    )


def _last_row(run: Run, now: datetime) -> str:
    status = "to be skipped" if words.is_to_come(run, now) else run.status
    return f"{status} {words.relative(run.finished_at or run.scheduled_at, now)}"


def _remarks(stored: StoredJob, now: datetime) -> Iterator[str]:
    if stored.failing:
        yield words.failing(stored, now)
    if stored.pause and (pauses := words.pauses(stored, now)) != stored.state:
        yield pauses
    if stored.backfill:
        yield f"backfill: {words.backfill_progress(stored.backfill)}"
    if stored.undelivered:
        yield f"notice {words.undelivered(stored.undelivered, now)}"


@connected
async def show(client: Client, id: JobId, as_json: Json = False) -> None:
    """Show a job's state, its settings and where each comes from, and its latest runs."""
    stored, stats = await existing_job(client, id, history=5), await client.stats()
    if as_json:
        output.print_json(stored)
        return
    output.print_facts(_state_facts(stored, stats.now))
    if job := stored.definition:
        output.say()
        output.print_facts(await _setting_facts(client, job))
    if latest := stored.latest_runs:
        output.say()
        output.print_table(RUN_HEADINGS, [run_row(run, stats) for run in latest])
    failure = words.last_failure(await client.runs(id)) if stored.failing else None
    if failure and failure.error:
        output.say()
        output.say(
            f"Last failure, of run {failure.id}, {words.relative(failure.finished_at, stats.now)}:", "red"
        )
        output.print_lines(failure.error, "  ")
        output.say(f"For its attempts and output: {shlex.join(['keyspace-cron', 'logs', id, failure.id])}")


def _state_facts(stored: StoredJob, now: datetime) -> dict[str, str]:
    job = stored.definition

    def when(moment: datetime | None) -> str | None:
        return words.when(words.local_time(moment, job) if job else moment, now) if moment else None

    facts = {
        "id": stored.id,
        "state": stored.state + (", failing" if stored.failing else ""),
        "problem": stored.problem,
        "failing": stored.failing_reason,
        "failing since": when(stored.failing_since),
        "pause": stored.pause and words.pauses(stored, now),
        "notice": stored.undelivered and words.undelivered(stored.undelivered, now),
    }
    if backfill := stored.backfill:
        facts["backfill"] = (
            f"{words.backfill_progress(backfill)}; from {when(backfill.start)} to {when(backfill.end)}"
        )
    if job:
        facts |= {"description": job.description, "schedule": job.describe(), "cron": job.cron}
        fields = document(job)
        facts |= {name: output.value_text(fields[name]) for name in _OWN_LINES if name in fields}
        next_fire = next(iter(words.fires_to_run(stored, 1)), None) if stored.pause else stored.next_fire
        facts |= {"next fire": when(next_fire), "last fire": when(stored.last_fire)}
    facts["last success"] = when(stored.last_success) or "none recorded"
    facts["source"] = _JOB_SOURCES[stored.source]
    return {name: value for name, value in facts.items() if value}


async def _setting_facts(client: Client, job: Job) -> dict[str, str]:
    try:
        group = await client.get_group(job.group) if job.group else None
    except Conflict as error:  # The group is from a later release, so only the job's own settings are known.
        own = (setting for setting in words.job_settings(job, None) if setting.source == "job")
        return {name: output.value_text(value) for name, value, _ in own} | {"problem": str(error)}
    facts: dict[str, str] = {}
    for name, value, source in words.job_settings(job, group.group if group else None):
        if name in facts:
            facts[name] += f" with the group's {output.value_text(value)}"
        else:
            facts[name] = output.value_text(value) + _SETTING_SOURCES[source]
    return facts


@connected
async def pause(client: Client, id: JobId, how: PauseOptions, as_json: Json = False) -> None:
    """Skip a job's fires until it is resumed. A one-off waits instead."""
    await client.pause(id, **how._asdict())
    stored = await existing_job(client, id)
    _report(stored, as_json, f"{id}: {words.paused(stored.pause, await client.now())}")


@connected
async def resume(client: Client, id: JobId, as_json: Json = False) -> None:
    """End a job's own pause."""
    await client.resume(id)
    stored, text = await existing_job(client, id), f"{id}: resumed"
    if stored.pause:
        text += f", but its {stored.paused_by} still stops it; see `keyspace-cron {stored.paused_by} resume`"
    elif stored.next_fire:
        text += f"; next fire {words.when(stored.next_fire, await client.now())}"
    _report(stored, as_json, text)


@connected
async def skip(client: Client, id: JobId, as_json: Json = False) -> None:
    """Leave out a job's next fire."""
    fire = await client.skip_next(id)
    text = f"{id}: skipping the fire of {words.when(fire, await client.now())}"
    output.answer(as_json, {"skipped": write_instant(fire.astimezone(UTC))}, text)


@connected
async def remove(
    client: Client,
    filters: _Filters,
    ids: Annotated[list[str] | None, argument("ID", "The jobs. Or choose them with the options.")] = None,
    every_job: Annotated[bool, flag("Every job of the namespace.", "--all")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove jobs, with their waiting runs and history. An attempt under way goes on."""
    # A blank filter is a script's unset variable, and must not widen the choice.
    if any(value is not None and not value.strip() for value in filters):
        raise InvalidInput("a filter is empty; give it a value, or leave it out")
    if bool(ids) == (any(filters) or every_job):
        raise InvalidInput(
            "name the jobs by id, or else choose them with --group, --host, --state, -q or --all"
        )
    if ids:
        chosen = list(dict.fromkeys(clean_all(ids, "ids", "id")))
        known = {stored.id for stored in await get_jobs(client.store, chosen, 0)}
        if unknown := [id for id in chosen if id not in known]:  # A mistyped id must remove nothing.
            raise NotFound.named("job", unknown[0])
        await check_removal(client.store, chosen)
    else:
        chosen = [stored.id async for stored in client.jobs(**filters._asdict(), history=0)]
    if not yes and len(chosen) > (output.MANY_JOBS if ids else 1):
        output.confirm(f"Remove {counted(len(chosen), 'job')} ({words.some(chosen, 3)})?")
    removed = await client.delete_many(chosen)
    text = f"removed {counted(len(removed), 'job')}: {words.some(removed)}"
    output.answer(as_json, {"removed": removed}, text if removed else "no job was removed")
    if kept := len(chosen) - len(removed):
        output.note(f"{counted(kept, 'job')} left alone: declared by a node, or gone already.")


def _report(stored: StoredJob, as_json: bool, text: str) -> None:
    output.answer(as_json, stored, text)
    if stored.definition is None and not as_json:
        output.note(f"{stored.id}: {stored.problem}")
