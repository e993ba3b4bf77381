"""What each route of the API does, for jobs, groups, hosts, runs and nodes."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from keyspace_cron.client.client import MAX_PAGE, STATE_FILTERS, Client
from keyspace_cron.client.edits import BreakingEdit
from keyspace_cron.errors import Conflict, InvalidInput, Modified, NotFound
from keyspace_cron.model import no_fire
from keyspace_cron.model.base import FieldType, Model, option
from keyspace_cron.model.fields import (
    FLAG,
    ID,
    INSTANT,
    MAX_DEPTH,
    NAME,
    TEXT,
    Instant,
    choice,
    text,
    whole_number,
    write_instant,
)
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.targets import masked, unmasked
from keyspace_cron.model.views import Page, StoredGroup, StoredHost, StoredJob, WriteResult
from keyspace_cron.present.documents import document, own_fields, preview_document, schedule_alone
from keyspace_cron.text import safe_repr
from keyspace_cron.timing.instants import to_ms
from keyspace_cron.web.api import conditions
from keyspace_cron.web.api.calls import Call, Handle, a_batch, an_object, query_of, reply
from keyspace_cron.web.http import Response

OUTCOME_HEADER = "Kcron-Outcome"
_LIMIT = whole_number(1, MAX_PAGE)


# What routes take in their query. As models, these are checked and described like a job's fields.


def _write_cursor(after: str | None) -> str | None:
    return None if after is None else urlsafe_b64encode(b">" + after.encode()).decode().rstrip("=")


def _read_cursor(value: object) -> str:
    try:
        given = text(value)
        after = b64decode(given + "=" * (-len(given) % 4), b"-_", validate=True).decode()
        if after.startswith(">"):
            return after[1:]
    except ValueError:
        pass
    raise ValueError("is not one that this API gave out; pass the `next` of the page before")


def _read_until(value: object) -> str:
    return str(value) if isinstance(value, int | float) else text(value)


_UNTIL = FieldType(
    _read_until, lambda: {"type": ["string", "number"], "examples": ["2h", "2030-01-31T18:00Z"]}
)


class Paging(Model):
    cursor: str | None = option(FieldType(_read_cursor, TEXT.schema), "The `next` of the page before.")
    limit: int = option(_LIMIT, "The most items on the page.", 100)


class JobFilter(Paging):
    group: str | None = option(NAME, "Only the jobs of this group.")
    host: str | None = option(NAME, "Only the jobs aimed at this host.")
    state: str | None = option(choice(*STATE_FILTERS), "Only the jobs in this state, or failing.")
    q: str | None = option(TEXT, "Only the jobs with this text in their id.")


class RunFilter(Model):
    node: str | None = option(NAME, "Only the runs of this node.")
    limit: int = option(_LIMIT, "The most active runs, and the most failures.", 100)


class RetryingFilter(Model):
    limit: int = option(_LIMIT, "The most runs.", 100)


class AuditFilter(Paging):
    job: str | None = option(ID, "Only the changes to this job, even if it has been removed.")


class Explaining(Model):
    reason: str | None = option(TEXT, "Why, in up to 200 characters. It shows on the pause and in the audit.")


class Pausing(Explaining):
    until: str | None = option(_UNTIL, "A time with its offset, or a duration. Default: until resumed.")
    hold: bool = option(FLAG, "On resume, run each job once if it was due meanwhile.", False)


class Cancelling(Model):
    run_id: str | None = option(NAME, "Only this run. Default: all the job's active runs.")


class Retrying(Model):
    run_id: str | None = option(NAME, "The run to retry. Default: the last one that failed.")


class RetryingFailed(Model):
    group: str | None = option(NAME, "Only the jobs of this group.")


class Backfilling(Model):
    start: str = option(NAME, "A date or a time. With no offset, it is in the job's time zone.", ...)
    end: str = option(NAME, "The same, and included. A date stands for its whole day.", ...)
    dry_run: bool = option(FLAG, "List the fires, and run none.", False)


class Removing(Model):
    with_jobs: bool = option(FLAG, "Remove its jobs too.", False)


class Syncing(Model):
    allow_empty: bool = option(FLAG, "Accept an empty array, which removes every job of the group.", False)
    skip_invalid: bool = option(FLAG, "Store the good items, and report the others in `rejected`.", False)


class Previewing(Model):
    count: int = option(whole_number(1, 100), "How many fires.", 5)
    after: Instant = option(INSTANT, "As if the job were stored at this time. Default: now.")


# What jobs, groups and hosts have in common.


@dataclass(frozen=True)
class Collection:
    """Lists, creates, reads, replaces, edits and removes jobs, groups or hosts, by the client's methods."""

    model: type[Model]
    key: str  # the field that names one
    get: Callable[[Client, str], Awaitable[Any]]
    put: Callable[..., Awaitable[WriteResult]]
    delete: Callable[..., Awaitable[bool]]
    page: Callable[..., Awaitable[Page[Any]]]

    @property
    def kind(self) -> str:
        return self.model.__name__.lower()

    async def existing(self, client: Client, name: str) -> Any:
        if stored := await self.get(client, name):
            return stored
        raise NotFound.named(self.kind, name)

    async def list_page(self, call: Call) -> Response:
        page = await self.page(call.client, **call.options)
        return _page(call, page.items, _write_cursor(page.next))

    async def show(self, call: Call) -> Response:
        return _tagged(call.visible(await self.existing(call.client, call.name)))

    async def read(self, call: Call) -> Response:
        return conditions.unless_known(call.request, _tagged(await self._expected(call, must_exist=True)))

    def guarded(self, act: Handle) -> Handle:
        """A handler that acts on a record only if the record meets the request's conditions."""

        async def handle(call: Call) -> Response:
            if conditions.is_conditional(call.request):
                await self._expected(call, must_exist=True)
            return await act(call)

        return handle

    async def create(self, call: Call) -> Response:
        model = self.model.parse(own_fields(self.model, an_object(call.body)))
        outcome = await self.put(call.client, model, only_new=True)
        call.name = getattr(model, self.key)
        response = await self._written(call, outcome)
        # Relative to the request's URL, which may have a prefix that a proxy hides from us.
        response.headers["Location"] = f"{self.kind}s/{quote(call.name, safe='')}"
        return response

    async def replace(self, call: Call) -> Response:
        fields = self._fields(call)
        if conditions.is_conditional(call.request) or _has_masks(fields):
            return await self._rewrite(call, lambda old: unmasked(fields, old.to_dict() if old else None))
        return await self._written(call, await self.put(call.client, fields))

    async def edit(self, call: Call) -> Response:
        patch = self._fields(call)

        def patched(old: Model) -> Model:
            # Merged into the masked form, so that a secret cannot follow a new URL to another origin.
            fields = unmasked(_merge(masked(old.to_dict()), patch), old.to_dict())
            return old.replace(**{name: fields.get(name) for name in patch})

        return await self._rewrite(call, patched, must_exist=True)

    async def remove(self, call: Call) -> Response:
        is_conditional = conditions.is_conditional(call.request)
        version = (await self._expected(call, must_exist=True)).version if is_conditional else None
        if not await self.delete(call.client, call.name, if_version=version, **call.options):
            raise NotFound.named(self.kind, call.name)
        return Response(204)

    def _fields(self, call: Call) -> dict[str, Any]:
        fields = own_fields(self.model, an_object(call.body))
        given, name = fields.get(self.key), call.name
        if given not in (None, name):
            what = f"is {safe_repr(given)}, but the path has {safe_repr(name)}"
            raise InvalidInput.at(self.key, f"{what}; leave it out, since it cannot be changed")
        return fields | {self.key: name}

    async def _expected(self, call: Call, must_exist: bool) -> Any:
        """What is stored, or None, provided that it meets the request's conditions."""
        stored = call.visible(await (self.existing if must_exist else self.get)(call.client, call.name))
        conditions.check(call.request, f"{self.kind} {safe_repr(call.name)}", stored and stored.version)
        return stored

    async def _rewrite(
        self, call: Call, build: Callable[[Any], object], must_exist: bool = False
    ) -> Response:
        """Store something that depends on what is stored, starting again if another write gets between."""
        while True:
            stored = await self._expected(call, must_exist)
            old = stored and _definition(stored)
            if must_exist and old is None:
                why = f": {stored.problem}" if stored.needs else "; replace it with PUT"
                raise Conflict(f"{self.kind} {safe_repr(call.name)} cannot be read{why}")
            new, version = build(old), stored and stored.version
            try:
                outcome = await self.put(call.client, new, if_version=version, only_new=not stored)
            except Conflict as error:
                if isinstance(error, BreakingEdit) or (stored and not (old and isinstance(error, Modified))):
                    raise
                if not stored and not await self.get(call.client, call.name):
                    # It reads as absent and yet is there, so starting again would end the same way.
                    what = f"{self.kind} {safe_repr(call.name)} exists already, but cannot be read"
                    raise Modified(what, "replace it with a PUT that has no condition") from None
            else:
                return await self._written(call, outcome)

    async def _written(self, call: Call, outcome: WriteResult) -> Response:
        response = await self.show(call)
        response.status = 201 if outcome == "created" else 200
        response.headers[OUTCOME_HEADER] = outcome
        return response


def _tagged(stored: StoredJob | StoredGroup | StoredHost) -> Response:
    response = reply(document(stored))
    response.headers["ETag"] = conditions.etag(stored.version, response.body)
    return response


def _has_masks(fields: dict[str, Any]) -> bool:
    try:
        unmasked(fields, None)
    except InvalidInput:
        return True
    return False


def _merge(target: Any, patch: Any, depth: int = 0) -> Any:
    """RFC 7396. What is too deep is passed on as it is, for the model to refuse."""
    if not isinstance(patch, dict) or depth > 2 * MAX_DEPTH:
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value, depth + 1)
    return merged


def _definition(stored: StoredJob | StoredGroup | StoredHost) -> Model | None:
    if isinstance(stored, StoredHost):
        # The switch is outside the version, so an edit that does not name it must not write it back.
        return stored.host.replace(enabled=None)
    return stored.group if isinstance(stored, StoredGroup) else stored.definition


JOBS = Collection(Job, "id", Client.get, Client.put, Client.delete, Client.jobs_page)
GROUPS = Collection(
    Group, "name", Client.get_group, Client.put_group, Client.delete_group, Client.groups_page
)
HOSTS = Collection(Host, "name", Client.get_host, Client.put_host, Client.delete_host, Client.hosts_page)
COLLECTIONS = {collection.kind: collection for collection in (JOBS, GROUPS, HOSTS)}


def switching(switch: Callable[..., Awaitable[object]], show: Handle) -> Handle:
    """A handler that calls one of the client's pause or resume methods, and shows the result."""

    async def handle(call: Call) -> Response:
        with suppress(NotFound):
            await show(call)  # A later release's group or host is refused here, before anything changes.
        await switch(call.client, call.name, **call.options)
        return await show(call)

    return handle


# Jobs.


async def create_jobs(call: Call) -> Response:
    if not isinstance(call.body, list):
        return await JOBS.create(call)
    jobs: list[Job] = []

    def parsed() -> Iterator[Any]:
        """Parsed here to learn the generated ids. From the first bad item on, it is left to the client."""
        items = _own(a_batch(call.body))
        for item in items:
            try:
                job = Job.parse(item)
            except InvalidInput:
                yield item
                yield from items
            else:
                jobs.append(job)
                yield job

    outcomes = await call.client.put_many(parsed())
    now_ms, items = to_ms(await call.client.now()), []
    for job, outcome in zip(jobs, outcomes, strict=True):
        why = no_fire.foreseen(job.canonical, now_ms) if outcome == "created" else None
        items.append({"id": job.id, "outcome": outcome} | ({"problem": why} if why else {}))
    return reply({"items": items}, 201 if "created" in outcomes else 200)


async def sync(call: Call) -> Response:
    jobs = _own(a_batch(call.body))
    await GROUPS.existing(call.client, call.name)
    return reply(document(await call.client.sync(jobs, group=call.name, **call.options)))


def _own(items: list[Any]) -> Iterator[Any]:
    return (own_fields(Job, item) if isinstance(item, dict) else item for item in items)


async def trigger(call: Call) -> Response:
    return reply(document(await call.client.trigger(call.name)))


async def skip(call: Call) -> Response:
    return reply({"skipped": write_instant(await call.client.skip_next(call.name))})


async def cancel_run(call: Call) -> Response:
    return reply({"cancelled": await call.client.cancel_run(call.name, **call.options)})


async def retry(call: Call) -> Response:
    return reply(document(await call.client.retry(call.name, **call.options)))


async def retry_failed(call: Call) -> Response:
    return reply({"retried": await call.client.retry_failed(**call.options)})


async def backfill(call: Call) -> Response:
    if not call.options.pop("dry_run"):
        return reply({"count": await call.client.backfill(call.name, **call.options)})
    fires = await call.client.past_fires(call.name, **call.options)
    return reply({"count": len(fires), "fires": list(map(write_instant, fires))})


async def preview(call: Call) -> Response:
    """Takes a whole job as readily as a schedule alone, so that a form can send what it has."""
    given = query_of(call.request, repeatable="exclude")
    if call.body is not None:
        given |= own_fields(Job, an_object(call.body))
    options = Previewing.parse({name: given.pop(name, None) for name in Previewing.model_fields})
    job = schedule_alone(given)
    return reply(preview_document(job, job.upcoming(options.after, options.count)))


# Runs, the audit, nodes and totals.


async def job_runs(call: Call) -> Response:
    runs = await call.client.runs(call.name)
    if not runs:
        await JOBS.existing(call.client, call.name)
    return _page(call, runs)


async def job_run(call: Call) -> Response:
    _, run_id = call.request.variables
    run = await call.client.get_run(call.name, None if run_id.lower() == "latest" else run_id)
    return reply(document(call.visible(run)))


async def runs(call: Call) -> Response:
    node, limit = call.options["node"], call.options["limit"]
    active = await call.client.active_runs(node=node, limit=limit)
    failures = await call.client.recent_failures(limit=limit)
    return _page(call, active + [run for run in failures if node in (None, run.node)])


async def retrying_runs(call: Call) -> Response:
    return _page(call, await call.client.retrying_runs(**call.options))


async def audit(call: Call) -> Response:
    page = await call.client.audit_page(**call.options)
    return _page(call, page.items, _write_cursor(page.next))


async def nodes(call: Call) -> Response:
    return _page(call, await call.client.nodes())


async def node(call: Call) -> Response:
    for found in await call.client.nodes():
        if found.name == call.name.strip():
            return reply(document(call.visible(found)))
    raise NotFound.named("node", call.name)


async def stats(call: Call) -> Response:
    return reply(document(call.visible(await call.client.stats())))


def _page(call: Call, views: Iterable[object], cursor: str | None = None) -> Response:
    return reply({"items": [document(call.visible(view)) for view in views], "next": cursor})
