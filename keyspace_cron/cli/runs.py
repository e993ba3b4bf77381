"""The commands that list, read, start, repeat and cancel runs."""

from dataclasses import replace
from datetime import datetime
from typing import Annotated

from keyspace_cron.cli import output
from keyspace_cron.cli.parameters import JobId, Json, Limit, argument, connected, existing_job, flag, option
from keyspace_cron.client.client import Client
from keyspace_cron.client.validate import within
from keyspace_cron.errors import InvalidInput
from keyspace_cron.model.fields import write_instant
from keyspace_cron.model.run import Attempt, Run
from keyspace_cron.model.views import Stats
from keyspace_cron.present import words
from keyspace_cron.text import counted

RUN_HEADINGS = ("RUN", "STATUS", "CAUSE", "SCHEDULED", "LATE", "TOOK", "ATTEMPT", "NODE", "DETAIL")
_ATTEMPT_HEADINGS = ("ATTEMPT", "STATUS", "STARTED", "TOOK", "NODE")
_RANGE_OPTIONS = {"start": "--from", "end": "--to"}


@connected
async def list_runs(
    client: Client,
    id: Annotated[str | None, argument("ID", "A job. Default: active runs and recent failures.")] = None,
    limit: Limit = None,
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
            ("JOB", *RUN_HEADINGS),
            lambda run: (run.job_id, *run_row(run, stats)),
            "No run is active, and none failed lately. For a job's history, give its id.",
        )
        return
    if not (runs := await client.runs(id)):
        await existing_job(client, id)
    await output.print_listing(
        runs[:limit], as_json, RUN_HEADINGS, lambda run: run_row(run, stats), "It has not run yet."
    )


def run_row(run: Run, stats: Stats) -> output.Row:
    details = [f"{run.count:,} fires" if run.count > 1 else "", words.run_detail(run, stats)]
    is_first_start = run.started_at and run.attempt == 1 and run.cause != "backfill"
    return (
        run.id,
        run.status,
        run.cause,
        words.relative(run.scheduled_at, stats.now),
        words.length(run.started_at - run.scheduled_at) if run.started_at and is_first_start else "-",
        "-" if run.duration is None else words.length(run.duration),
        str(run.attempt or "-"),
        run.node or "-",
        "; ".join(filter(None, details)),
        words.first_line(run.error or ""),
    )


@connected
async def logs(
    client: Client,
    id: JobId,
    run_id: Annotated[str | None, argument("RUN", "A run's id, from `runs`. Default: the latest.")] = None,
    as_json: Json = False,
) -> None:
    """Show a run's attempts, its error, the end of its output, and its result."""
    run = await client.get_run(id, run_id)
    if as_json:
        output.print_json(run)
        return
    stats = await client.stats()
    output.print_facts(
        {
            "run": f"{run.id}, of job {run.job_id}",
            "status": f"{run.status} {words.run_detail(run, stats)}".strip(),
            "cause": run.cause,
            "scheduled": words.when(run.scheduled_at, stats.now),
        }
    )
    if run.attempts:
        output.say()
        output.print_table(_ATTEMPT_HEADINGS, [_attempt_row(attempt, stats.now) for attempt in run.attempts])
    result = None if run.result is None else output.value_text(run.result)
    output_title = "Output of all attempts" if run.attempt > 1 else "Output"
    for title, text in (("Error", run.error), (output_title, run.output), ("Result", result)):
        if text:
            output.say()
            output.say(f"{title}:", "bold")
            output.print_lines(text)
    if not run.output:
        output.note(words.why_no_output(run))


def _attempt_row(attempt: Attempt, now: datetime) -> output.Row:
    return (
        str(attempt.number),
        attempt.status,
        words.when(attempt.started_at, now),
        words.length(attempt.finished_at - attempt.started_at) if attempt.finished_at else "-",
        attempt.node or "-",
        words.first_line(attempt.error or ""),
    )


@connected
async def trigger(client: Client, id: JobId, as_json: Json = False) -> int:
    """Run a job now, even if it is paused. Fails if its overlap policy forbids another run."""
    run = await client.trigger(id)
    if run.status == "skipped":
        output.answer(as_json, run, f"{id}: not run: {run.reason}")
        return 1
    output.answer(as_json, run, f"{id}: triggered run {run.id}")
    if not as_json:
        await _note_no_node(client, id)
    return 0


@connected
async def retry(
    client: Client,
    id: Annotated[str | None, argument("ID", "The job's id.")] = None,
    run_id: Annotated[
        str | None, argument("RUN", "A run's id, from `runs`. Default: the last failed.")
    ] = None,
    failed: Annotated[bool, flag("Every finished job whose run failed, in place of ID.", "--failed")] = False,
    group: Annotated[str | None, option("NAME", "With --failed: only this group's jobs.", "--group")] = None,
    as_json: Json = False,
) -> None:
    """Give a failed run a fresh set of attempts, under the same id and with the job's present definition."""
    if failed == (id is not None):
        raise InvalidInput("give either a job's id, or --failed for every finished job whose run failed")
    if id is None:
        await _retry_failed(client, group, as_json)
        return
    if group is not None:
        raise InvalidInput("--group goes with --failed; leave it out to retry one job")
    run = await client.retry(id, run_id)
    scheduled = words.when(run.scheduled_at, await client.now())
    output.answer(as_json, run, f"{id}: retrying run {run.id}, scheduled for {scheduled}")
    await _note_pause(client, id)
    await _note_no_node(client, id)


async def _retry_failed(client: Client, group: str | None, as_json: bool) -> None:
    count = await client.retry_failed(group)
    text = f"retrying {counted(count, 'job')}" if count else "no finished job has a failed run"
    output.answer(as_json, {"retried": count}, text)
    if count:
        await _note_no_node(client)
    else:
        output.note(
            "A job that is still scheduled, or manual, is retried by its id: `keyspace-cron retry ID`."
        )


@connected
async def backfill(
    client: Client,
    id: JobId,
    start: Annotated[str, option("TIME", "A date or a time, by default in the job's time zone.", "--from")],
    end: Annotated[str, option("TIME", "The same, and included. A date means all of that day.", "--to")],
    dry_run: Annotated[bool, flag("List the fires, and run none.", "--dry-run")] = False,
    as_json: Json = False,
) -> None:
    """Run a job's past fires, oldest first and one at a time. The nodes do it; this returns at once.

    \b
    keyspace-cron backfill report --from 2026-03-01 --to 2026-03-07 --dry-run
    """
    try:
        if dry_run:
            await _print_fires(client, id, await client.past_fires(id, start=start, end=end), as_json)
            return
        count = await client.backfill(id, start=start, end=end)
    except InvalidInput as error:  # To a user of the command line, `start` and `end` are fields of the job.
        problems = [replace(one, place=_RANGE_OPTIONS.get(one.place, one.place)) for one in error.problems]
        raise InvalidInput(problems) from None
    text = f"backfilling {counted(count, 'fire')}; `show` has its progress, and `cancel-run` ends it"
    output.answer(as_json, {"count": count}, f"{id}: {text if count else 'no fire is in that range'}")
    if count:
        await _note_pause(client, id)
        await _note_no_node(client, id)


async def _print_fires(client: Client, id: str, fires: list[datetime], as_json: bool) -> None:
    if as_json:
        output.print_json({"count": len(fires), "fires": [write_instant(fire) for fire in fires]})
        return
    job = (await existing_job(client, id, history=0)).job
    for fire in fires:
        output.say(words.exact(words.local_time(fire, job)))
    output.say(f"{id}: would run {counted(len(fires), 'fire')}; nothing was changed")


@connected
async def cancel_run(
    client: Client,
    id: JobId,
    run_id: Annotated[str | None, option("RUN", "Only this run.", "--run-id")] = None,
    as_json: Json = False,
) -> None:
    """Cancel a job's active runs, on whatever node, and end its backfill."""
    before = await client.get(id, history=0)
    count = await client.cancel_run(id, run_id=run_id)
    text = f"cancelled {counted(count, 'run')}" if count else "no active run to cancel"
    if before and before.backfill and not (await existing_job(client, id, history=0)).backfill:
        text += f", and ended its backfill with {words.backfill_progress(before.backfill)}"
    output.answer(as_json, {"cancelled": count}, f"{id}: {text}")


async def _note_pause(client: Client, id: str) -> None:
    if (stored := await client.get(id, history=0)) and stored.pause:
        output.note(f"The {stored.paused_by} is paused, so this waits until it is resumed.")


async def _note_no_node(client: Client, id: str | None = None) -> None:
    stats = await client.stats()
    stored = await client.get(id, history=0) if id and stats.absent_agents else None
    if stored and stored.definition and stored.job.host in stats.absent_agents:
        output.note(f'The agent of host "{stored.job.host}" is away, so this waits until it is back.')
    elif not any(node.working for node in stats.nodes):
        output.note(
            "No node is taking runs, so this waits; start one with `keyspace-cron run`, or resume one."
        )
