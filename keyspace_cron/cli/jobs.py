"""The commands that add, show, control and remove jobs."""

from datetime import UTC, datetime
from typing import Annotated, Any

from keyspace_cron.cli import output, parameters
from keyspace_cron.cli.parameters import Hold, Json, Until, Yes, argument, connected, flag, option
from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import check_removal, within
from keyspace_cron.errors import Conflict, InvalidInput, NotFound
from keyspace_cron.model.fields import write_instant
from keyspace_cron.model.job import Job
from keyspace_cron.model.run import Run
from keyspace_cron.model.settings import Inheritable
from keyspace_cron.model.views import Stats, StoredJob
from keyspace_cron.present import words
from keyspace_cron.present.documents import document
from keyspace_cron.text import counted, nearest
from keyspace_cron.timing.kinds import SCHEDULE_FIELDS

JobId = Annotated[str, argument("ID", "The job's id.")]
InGroup = Annotated[str | None, option("NAME", "Only the jobs of this group.", "--group")]
OnHost = Annotated[str | None, option("NAME", "Only the jobs aimed at this host.", "--host")]
InState = Annotated[str | None, option("STATE", "Such as failing, paused, running or finished.", "--state")]
Search = Annotated[str | None, option("TEXT", "Only the jobs with this in their id.", "--search", "-q")]

_JOB_HEADINGS = ("ID", "STATE", "NEXT", "LAST RUN", "TARGET", "SCHEDULE")
_RUN_HEADINGS = ("RUN", "STATUS", "SCHEDULED", "LATE", "TOOK", "ATTEMPT", "NODE", "DETAIL")
# `show` gives these fields a line each. It tells the others as the schedule or among the settings.
_OWN_LINES = [name for name in Job.model_fields if name not in (*SCHEDULE_FIELDS, *Inheritable.model_fields)]
_JOB_SOURCES = {"client": "added", "file": "applied or synced", "declared": "declared by a node"}
_SETTING_SOURCES = {"job": "", "group": " (from the group)", "default": " (default)"}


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
    """Store a job, replacing any with the same id. It needs one schedule, and a handler, webhook or group.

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
    stored = await _existing(client, job.id)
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
    if_empty = f"{nothing} in namespace {client.namespace}."
    await output.print_listing(jobs, as_json, _JOB_HEADINGS, lambda stored: _job_row(stored, now), if_empty)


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
        f"{last.status} {words.relative(last.finished_at or last.scheduled_at, now)}" if last else "-",
        words.describe_target(definition) if definition else "-",
        words.schedule_or_problem(stored),
    )


@connected
async def show(client: Client, id: JobId, as_json: Json = False) -> None:
    """Show a job's state, its settings and where each comes from, and its latest runs."""
    stored, stats = await _existing(client, id, history=5), await client.stats()
    if as_json:
        output.print_json(stored)
        return
    output.print_facts(_state_facts(stored, stats.now))
    if job := stored.definition:
        output.say()
        output.print_facts(await _setting_facts(client, job))
    if latest := words.latest_runs(stored):
        output.say()
        output.print_table(_RUN_HEADINGS, [_run_row(run, stats) for run in latest])
    failure = words.last_failure(await client.runs(id)) if stored.failing else None
    if failure and failure.error:
        output.say()
        output.say(f"Last failure, of run {failure.id}:", "red")
        for line in failure.error.split("\n"):
            output.say(f"  {line}")


def _state_facts(stored: StoredJob, now: datetime) -> dict[str, str]:
    state = words.paused(stored.pause, now) if stored.pause else stored.state
    if stored.paused_by in ("group", "host"):
        state += f", by its {stored.paused_by}"
    if stored.failing:
        state += ", failing"
    facts = {"id": stored.id, "state": state, "problem": stored.problem}
    if job := stored.definition:
        facts |= {"description": job.description, "schedule": job.describe(), "cron": job.cron}
        fields = document(job)
        facts |= {name: output.value_text(fields[name]) for name in _OWN_LINES if name in fields}
        for name, fire in (("next fire", stored.next_fire), ("last fire", stored.last_fire)):
            facts[name] = words.when(words.local_time(fire, job), now) if fire else None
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
async def list_runs(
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
        most = limit or 100
        runs = await client.active_runs(limit=most) + await client.recent_failures(limit=most)
        await output.print_listing(
            runs[:limit],
            as_json,
            ("JOB", *_RUN_HEADINGS),
            lambda run: (run.job_id, *_run_row(run, stats)),
            "No run is active, and none failed lately. For a job's history, give its id.",
        )
        return
    if not (runs := await client.runs(id)):
        await _existing(client, id)
    await output.print_listing(
        runs[:limit], as_json, _RUN_HEADINGS, lambda run: _run_row(run, stats), "It has not run yet."
    )


def _run_row(run: Run, stats: Stats) -> output.Row:
    details = [
        f"{run.count:,} fires" if run.count > 1 else "",
        "triggered" if run.triggered else "",
        words.waiting_for(run, stats) if run.status == "waiting" else run.reason or "",
        (run.error or "").partition("\n")[0],
    ]
    is_first_start = run.started_at and run.attempt == 1
    return (
        run.id,
        run.status,
        words.relative(run.scheduled_at, stats.now),
        words.length(run.started_at - run.scheduled_at) if run.started_at and is_first_start else "-",
        "-" if run.duration is None else words.length(run.duration),
        str(run.attempt or "-"),
        run.node or "-",
        "; ".join(filter(None, details)),
    )


@connected
async def pause(
    client: Client, id: JobId, until: Until = None, hold: Hold = False, as_json: Json = False
) -> None:
    """Skip a job's fires until it is resumed. A one-off waits instead."""
    await client.pause(id, until=until, hold=hold)
    stored = await _existing(client, id)
    _report(stored, as_json, f"{id}: {words.paused(stored.pause, await client.now())}")


@connected
async def resume(client: Client, id: JobId, as_json: Json = False) -> None:
    """End a job's own pause."""
    await client.resume(id)
    stored, text = await _existing(client, id), f"{id}: resumed"
    if stored.pause:
        text += f", but its {stored.paused_by} still stops it; see `keyspace-cron {stored.paused_by} resume`"
    elif stored.next_fire:
        text += f"; next fire {words.when(stored.next_fire, await client.now())}"
    _report(stored, as_json, text)


@connected
async def trigger(client: Client, id: JobId, as_json: Json = False) -> int:
    """Run a job now, even if it is paused. Fails if its overlap policy forbids another run."""
    run = await client.trigger(id)
    if run.status == "skipped":
        output.answer(as_json, run, f"{id}: not run: {run.reason}")
        return 1
    output.answer(as_json, run, f"{id}: triggered run {run.id}")
    if not as_json and not any(node.live for node in await client.nodes()):
        output.note("No node is running, so it waits; start one with `keyspace-cron run`.")
    return 0


@connected
async def skip(client: Client, id: JobId, as_json: Json = False) -> None:
    """Leave out a job's next fire."""
    fire = await client.skip_next(id)
    text = f"{id}: skipping the fire of {words.when(fire, await client.now())}"
    output.answer(as_json, {"skipped": write_instant(fire.astimezone(UTC))}, text)


@connected
async def cancel_run(
    client: Client,
    id: JobId,
    run_id: Annotated[str | None, option("RUN", "Only this run.", "--run-id")] = None,
    as_json: Json = False,
) -> None:
    """Cancel a job's active runs, on whatever node."""
    count = await client.cancel_run(id, run_id=run_id)
    text = f"cancelled {counted(count, 'run')}" if count else "no active run to cancel"
    output.answer(as_json, {"cancelled": count}, f"{id}: {text}")


@connected
async def remove(
    client: Client,
    ids: Annotated[list[str] | None, argument("ID", "The jobs. Or choose them with the options.")] = None,
    group: InGroup = None,
    host: OnHost = None,
    state: InState = None,
    search: Search = None,
    every_job: Annotated[bool, flag("Every job of the namespace.", "--all")] = False,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Remove jobs, with their waiting runs and history. An attempt under way goes on."""
    # A blank filter is a script's unset variable, and must not widen the choice.
    filters = [value for value in (group, host, state, search) if value is not None]
    if not all(map(str.strip, filters)):
        raise InvalidInput("a filter is empty; give it a value, or leave it out")
    if bool(ids) == bool(filters or every_job):
        raise InvalidInput(
            "name the jobs by id, or else choose them with --group, --host, --state, -q or --all"
        )
    if ids:
        chosen = list(dict.fromkeys(ids))
        for id in chosen:  # A mistyped id must fail before anything is removed.
            await _existing(client, id, history=0)
        await check_removal(client.store, chosen)
    else:
        matches = client.jobs(group=group, host=host, state=state, q=search, history=0)
        chosen = [stored.id async for stored in matches]
    if not yes and len(chosen) > (output.MANY_JOBS if ids else 1):
        output.confirm(f"Remove {counted(len(chosen), 'job')} ({words.some(chosen, 3)})?")
    removed = [id for id in chosen if await client.delete(id)] if ids else await client.delete_many(chosen)
    text = f"removed {counted(len(removed), 'job')}: {words.some(removed)}"
    output.answer(as_json, {"removed": removed}, text if removed else "no job was removed")
    if kept := len(chosen) - len(removed):
        output.note(f"{counted(kept, 'job')} left alone: declared by a node, or gone already.")


async def _existing(client: Client, id: str, history: int = 1) -> StoredJob:
    if stored := await client.get(id, history=history):
        return stored
    raise NotFound.named("job", id)


def _report(stored: StoredJob, as_json: bool, text: str) -> None:
    output.answer(as_json, stored, text)
    if stored.definition is None and not as_json:
        output.note(f"{stored.id}: {stored.problem}")
