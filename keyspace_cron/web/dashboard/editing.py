"""The forms that create and edit jobs, groups and hosts."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from aiohttp import web

from keyspace_cron.client.base import missing
from keyspace_cron.client.client import Client
from keyspace_cron.client.fleet import refusal
from keyspace_cron.errors import Conflict, InvalidInput, Problem, StoreError
from keyspace_cron.model.definition import spec_lines
from keyspace_cron.model.job import Job
from keyspace_cron.model.targets import masked, unmasked
from keyspace_cron.model.views import StoredJob
from keyspace_cron.present.documents import schedule_alone
from keyspace_cron.text import counted
from keyspace_cron.web.access import CLIENT
from keyspace_cron.web.dashboard import fields, pages, render

_SUGGESTIONS = 60


@dataclass(slots=True)
class Form:
    """One showing of a form: what is in its fields, and what is wrong with that."""

    sections: fields.Sections
    stored: dict[str, Any] | None  # with its real secrets, so never shown
    texts: dict[str, str]
    lists: dict[str, list[str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)

    @classmethod
    async def of(
        cls, request: web.Request, sections: fields.Sections, stored: dict[str, Any] | None, version: str
    ) -> "Form":
        if request.method != "POST":
            return cls(
                sections, stored, fields.to_texts(sections, masked(stored or {})) | {"version": version}
            )
        lists = await render.posted(request)
        return cls(sections, stored, render.first_values(lists), lists)

    def read(self) -> dict[str, Any]:
        """What was typed, masks and all. Text that cannot be read is noted and left out."""
        model, self.problems = fields.from_texts(self.sections, self.texts, masked(self.stored or {}))
        return model

    async def save(
        self, model: dict[str, Any], store: Callable[[dict[str, Any]], Awaitable[web.Response]]
    ) -> web.Response | None:
        """What stops the write is shown in the form, with everything that was typed."""
        try:
            return None if self.problems else await store(unmasked(model, self.stored))
        except InvalidInput as error:
            self.problems += error.problems
        except (Conflict, StoreError) as error:
            self.problems.append(Problem("", str(error)))
        return None

    @property
    def guard(self) -> dict[str, Any]:
        """Neither a new record nor an edit may overwrite what its author has not seen."""
        return {"only_new": True} if self.stored is None else {"if_version": self.texts.get("version") or "?"}

    async def show(self, request: web.Request, template: str, **values: Any) -> web.Response:
        names = {one.name for section in self.sections.values() for one in section} | {"hosts"}
        is_refused = bool(self.problems) and "preview" not in self.texts
        return await render.page(
            request,
            template,
            422 if is_refused else 200,
            sections=self.sections,
            texts=self.texts,
            errors=fields.beside_fields(names, self.problems),
            is_new=self.stored is None,
            is_refused=is_refused,
            **values,
        )


async def group_form(request: web.Request) -> web.Response:
    client, name = request.app[CLIENT], request.query.get("name", "")
    stored = await client.get_group(name) if name else None
    if name and not stored:
        raise missing("group", name)
    form = await Form.of(
        request, fields.GROUP, stored.group.to_dict() if stored else None, stored.version if stored else ""
    )

    async def store(model: dict[str, Any]) -> web.Response:
        await client.put_group(model, **form.guard)
        return render.redirect(request, render.link("group", name=model["name"]), "Saved the group.")

    if request.method == "POST" and (saved := await form.save(_named(form.read(), "name", name), store)):
        return saved
    return await form.show(request, "group_form", name=name, stats=await client.stats())


async def host_form(request: web.Request) -> web.Response:
    client, name = request.app[CLIENT], request.query.get("name", "")
    stored = await client.get_host(name) if name else None
    if name and not stored:
        raise missing("host", name)
    form = await Form.of(
        request, fields.HOST, stored.host.to_dict() if stored else None, stored.version if stored else ""
    )

    async def store(model: dict[str, Any]) -> web.Response:
        await client.put_host(model, **form.guard)
        return render.redirect(request, "hosts", f"Saved host {model['name']}.")

    if request.method == "POST" and (saved := await form.save(_named(form.read(), "name", name), store)):
        return saved
    return await form.show(request, "host_form", name=name, stats=await client.stats())


async def job_form(request: web.Request) -> web.Response:
    client, id = request.app[CLIENT], request.query.get("id", "")
    stored = await pages.existing_job(client, id) if id else None
    if stored and stored.source == "declared":
        raise refusal("job", id, "D")
    for_hosts = not stored and request.query.get("for") == "hosts"
    # A job whose record cannot be read is repaired by filling in the form afresh.
    old = (stored.job.to_dict() if stored.definition else {}) if stored else None
    form = await Form.of(request, fields.JOB, old, stored.version if stored else "")
    if request.method != "POST" and not stored:
        group = request.query.get("group", "")
        form.texts |= {"group": group, "target": "none" if group else "handler"}

    async def store(model: dict[str, Any]) -> web.Response:
        if for_hosts:
            return await _put_for_hosts(request, form, model)
        job = Job.parse(model)
        outcome = await client.put(job, **form.guard)
        notice = "Nothing was changed." if outcome == "unchanged" else f"{outcome.capitalize()} the job."
        return render.redirect(request, render.link("job", id=job.id), notice)

    model = _named(form.read(), "id", id)
    if request.method == "POST":
        form.problems += _mistakes(model, old)
        if "preview" not in form.texts:
            form.problems += _left_empty(form.texts, model)
            if saved := await form.save(model, store):
                return saved
    stats = await client.stats()
    return await form.show(
        request,
        "job_form",
        stats=stats,
        id=id,
        for_hosts=for_hosts,
        hosts_field=fields.HOSTS,
        hosts_id_field=fields.HOSTS_ID,
        chosen=set(form.lists.get("chosen", ())),
        preview=_preview(model, stored, stats.now),
        groups=[one.group.name for one in (await client.groups_page(limit=_SUGGESTIONS)).items],
        hosts=[one.host.name for one in (await client.hosts_page(limit=_SUGGESTIONS)).items],
    )


def _named(model: dict[str, Any], key: str, name: str) -> dict[str, Any]:
    """An edit cannot rename, whatever is posted."""
    return model | {key: name} if name else model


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
    if stored and stored.definition and job.delay is None:
        is_unchanged = spec_lines(job.canonical)[0] == spec_lines(stored.job.canonical)[0]
        if is_unchanged:
            return job.describe(), pages.next_fires(stored)
    is_past = job.at is not None and job.at <= now
    warning = ". That is past, so it runs at once." if is_past else ""
    return job.describe() + warning, job.upcoming(now, pages.FIRES)


async def _put_for_hosts(request: web.Request, form: Form, model: dict[str, Any]) -> web.Response:
    client = request.app[CLIENT]
    try:
        outcomes = await client.put_for_hosts(model, await _chosen_hosts(client, form))
    except InvalidInput as error:
        # Each copy reports the same mistake, under its own position.
        places = ((problem.inner or problem).place for problem in error.problems)
        problems = (
            Problem("hosts" if place == "host" else place, problem.message)
            for place, problem in zip(places, error.problems, strict=True)
        )
        raise InvalidInput(dict.fromkeys(problems)) from None
    tally = Counter(outcomes.values())
    notice = ", ".join(f"{counted(count, 'job')} {outcome}" for outcome, count in tally.items())
    stem = max(model.get("id", "").split("{host}"), key=len)
    return render.redirect(request, render.link("jobs", q=stem, group=model.get("group")), f"{notice}.")


async def _chosen_hosts(client: Client, form: Form) -> list[str]:
    if "all_hosts" in form.texts:
        return [stored.host.name async for stored in client.hosts()]
    typed = re.split(r"[\n,]", form.texts.get("hosts", ""))
    return [*form.lists.get("chosen", ()), *filter(str.strip, typed)]
