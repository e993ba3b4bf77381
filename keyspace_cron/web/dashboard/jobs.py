"""The pages about jobs: their list, one job, and the form that creates or edits one."""

import asyncio
import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from keyspace_cron.client.client import STATE_FILTERS, Client
from keyspace_cron.errors import Conflict, InvalidInput, NotFound, Problem
from keyspace_cron.model.job import Job
from keyspace_cron.model.run import ACTIVE
from keyspace_cron.model.targets import DEFAULT_TARGET, unmasked
from keyspace_cron.model.views import Page, StoredJob
from keyspace_cron.present.documents import schedule_alone
from keyspace_cron.present.words import job_settings, last_failure, next_fires
from keyspace_cron.text import counted
from keyspace_cron.timing.kinds import SCHEDULE_FIELDS
from keyspace_cron.web.dashboard import forms
from keyspace_cron.web.dashboard.forms import Form
from keyspace_cron.web.dashboard.render import ROWS, Visit, link
from keyspace_cron.web.http import Response

_FIRES = 5
_STRIP_RUNS = 12
_JOBS_AT_ONCE = 10
_SUGGESTIONS = 60


async def jobs(visit: Visit) -> Response:
    client = visit.client
    filters = {name: visit.query.get(name, "").strip() for name in ("q", "state", "group", "host")}
    cursor = visit.query.get("cursor", "")
    found = await job_rows(client, ROWS, cursor, **filters)
    return await visit.page(
        "jobs", stats=await client.stats(), found=found, filters=filters, cursor=cursor, states=STATE_FILTERS
    )


async def job(visit: Visit) -> Response:
    client = visit.client
    stored = await _existing(client, visit.query.get("id", ""))
    runs = await client.runs(stored.id)
    await asyncio.sleep(0)  # Let a node work, since decoding up to a thousand rows has held the event loop.
    ended = stored.history = [run for run in runs if run.status not in ACTIVE]
    durations = [run.duration for run in ended if run.duration is not None]
    settings = []
    if stored.definition:
        group = await client.get_group(stored.job.group) if stored.job.group else None
        settings = forms.settings_rows(job_settings(stored.job, group.group if group else None))
    skip = visit.query.get("skip", "")
    first = int(skip) if skip.isdecimal() and len(skip) < 6 else 0
    return await visit.page(
        "job",
        stats=await client.stats(),
        stored=stored,
        settings=settings,
        fires=next_fires(stored, _FIRES),
        recent=runs[:60],
        runs=runs[first : first + ROWS],
        first=first,
        older=first + ROWS if len(runs) > first + ROWS else None,
        average=sum(durations, timedelta()) / len(durations) if durations else None,
        succeeded=sum(run.status == "succeeded" for run in ended),
        ran=sum(run.status not in ("skipped", "missed") for run in ended),
    )


async def _existing(client: Client, id: str) -> StoredJob:
    if stored := await client.get(id, history=0):
        return stored
    raise NotFound.named("job", id)


async def job_rows(client: Client, limit: int, cursor: str = "", **filters: Any) -> Page[StoredJob]:
    """Jobs for a table, read a few at a time: decoding holds the event loop, which a node may share."""
    found: Page[StoredJob] = Page([], cursor)
    while found.next is not None and len(found.items) < limit:
        wanted = min(_JOBS_AT_ONCE, limit - len(found.items))
        part = await client.jobs_page(cursor=found.next, limit=wanted, history=_STRIP_RUNS, **filters)
        found.items += [await _with_failure(client, stored) for stored in part.items]
        found.next = part.next
        if len(part.items) < wanted:  # The list has ended, or the client's search has used up its time.
            break
    return found


async def with_history(client: Client, stored: StoredJob) -> StoredJob:
    return await _with_failure(client, await client.get(stored.id, history=_STRIP_RUNS) or stored)


async def _with_failure(client: Client, stored: StoredJob) -> StoredJob:
    """A failing job's row shows its error, even when that has left its latest rows."""
    is_unexplained = stored.failing and not last_failure(stored.history)
    if is_unexplained and (failure := last_failure(await client.runs(stored.id))):
        stored.history.append(failure)
    return stored


# The form.


async def job_form(visit: Visit) -> Response:
    client, id = visit.client, visit.query.get("id", "")
    stored = await _existing(client, id) if id else None
    if stored and stored.source == "declared":
        raise Conflict.declared("job", id)
    for_hosts = not stored and visit.query.get("for") == "hosts"
    # A job whose record cannot be read is repaired by filling in the form afresh.
    old = (stored.job.to_dict() if stored.definition else {}) if stored else None
    form = Form.of(visit, forms.JOB, old, stored.version if stored else "")
    if not visit.is_post and not stored:
        group = visit.query.get("group", "")
        form.texts |= {"group": group, "target": "none" if group else DEFAULT_TARGET.name}

    async def store(model: dict[str, Any]) -> Response:
        if for_hosts:
            return await _put_for_hosts(visit, model)
        job = Job.parse(model)
        outcome = await client.put(job, **form.guard)
        notice = "Nothing was changed." if outcome == "unchanged" else f"{outcome.capitalize()} the job."
        return visit.redirect(link("job", id=job.id), notice)

    model = form.read(id=id)
    if visit.is_post:
        form.problems += _mistakes(model, old)
        if "preview" not in form.texts:
            form.problems += _left_empty(form.texts, model)
            if saved := await form.save(model, store):
                return saved
    stats = await client.stats()
    return await form.show(
        visit,
        "job_form",
        stats=stats,
        id=id,
        problem=stored.problem if stored and not stored.definition else None,
        for_hosts=for_hosts,
        hosts_field=forms.HOSTS,
        hosts_id_field=forms.HOSTS_ID,
        chosen=set(visit.form.getall("chosen", ())),
        preview=_preview(model, stored, stats.now),
        groups=[one.group.name for one in (await client.groups_page(limit=_SUGGESTIONS)).items],
        hosts=[one.host.name for one in (await client.hosts_page(limit=_SUGGESTIONS)).items],
    )


def _mistakes(model: dict[str, Any], stored: dict[str, Any] | None) -> list[Problem]:
    """What is wrong in the fields that are filled in. The rest may be still to come."""
    try:
        Job.parse(unmasked(model, stored))
    except InvalidInput as error:
        return [problem for problem in error.problems if problem.place.partition(".")[0] in model]
    return []


def _left_empty(texts: Mapping[str, str], model: Mapping[str, Any]) -> list[Problem]:
    """The model would say that the job has no schedule or target; the form knows which one was meant."""
    kinds = [texts.get("schedule", ""), texts.get("target", "")]
    return [Problem(kind, "is required") for kind in kinds if kind not in ("", "none", *model)]


def _preview(
    model: Mapping[str, Any], stored: StoredJob | None, now: datetime
) -> tuple[str, list[datetime]] | None:
    """The schedule in English and its next fires, however unfinished the rest of the form is."""
    try:
        job = schedule_alone(model)
    except InvalidInput:
        return None
    if stored and stored.definition and _is_same_schedule(job, stored.definition):
        return job.describe(), next_fires(stored, _FIRES)
    is_past = job.at is not None and job.at <= now
    warning = ". That is past, so it runs at once." if is_past else ""
    return job.describe() + warning, job.upcoming(now, _FIRES)


def _is_same_schedule(one: Job, other: Job) -> bool:
    return all(one.canonical.get(name) == other.canonical.get(name) for name in SCHEDULE_FIELDS)


async def _put_for_hosts(visit: Visit, model: dict[str, Any]) -> Response:
    client = visit.client
    try:
        outcomes = await client.put_for_hosts(model, await _chosen_hosts(visit))
    except InvalidInput as error:
        # Each copy reports the same mistake, under its own position.
        problems = (problem.inner or problem for problem in error.problems)
        named = (Problem("hosts" if one.place == "host" else one.place, one.message) for one in problems)
        raise InvalidInput(dict.fromkeys(named)) from None
    tally = Counter(outcomes.values())
    notice = ", ".join(f"{counted(count, 'job')} {outcome}" for outcome, count in tally.items())
    stem = max(model.get("id", "").split("{host}"), key=len)
    return visit.redirect(link("jobs", q=stem, group=model.get("group")), f"{notice}.")


async def _chosen_hosts(visit: Visit) -> list[str]:
    if "all_hosts" in visit.form:
        return [stored.host.name async for stored in visit.client.hosts()]
    typed = re.split(r"[\n,]", visit.form.get("hosts", ""))
    return [*visit.form.getall("chosen", ()), *filter(str.strip, typed)]
