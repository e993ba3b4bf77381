"""Creating, reading, replacing, editing and removing: the same for jobs, groups and hosts."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from aiohttp import web

from keyspace_cron.client.base import missing
from keyspace_cron.client.client import Client
from keyspace_cron.errors import Conflict, InvalidInput, Modified
from keyspace_cron.model.base import Model
from keyspace_cron.model.fields import MAX_DEPTH
from keyspace_cron.model.group import Group
from keyspace_cron.model.host import Host
from keyspace_cron.model.job import Job
from keyspace_cron.model.targets import masked, unmasked
from keyspace_cron.model.views import Page, WriteResult
from keyspace_cron.present.documents import document, own_fields
from keyspace_cron.text import safe_repr
from keyspace_cron.web.api.bodies import an_object, reply
from keyspace_cron.web.api.options import write_cursor
from keyspace_cron.web.api.routing import Call

OUTCOME_HEADER = "Kcron-Outcome"


@dataclass(frozen=True)
class Records:
    """The handlers for one kind of record, given the client's methods for it."""

    model: type[Model]
    key: str  # the field that names one
    get: Callable[[Client, str], Awaitable[Any]]
    put: Callable[..., Awaitable[WriteResult]]
    delete: Callable[..., Awaitable[bool]]
    page: Callable[..., Awaitable[Page[Any]]]
    definition: Callable[[Any], Model | None]  # of what `get` returns

    @property
    def kind(self) -> str:
        return self.model.__name__.lower()

    async def list_page(self, call: Call) -> web.Response:
        page = await self.page(call.client, **dict(call.options))
        return reply({"items": list(map(document, page.items)), "next": write_cursor(page.next)})

    async def show(self, call: Call) -> web.Response:
        stored = await self.get(call.client, call.name)
        if stored is None:
            raise missing(self.kind, call.name)
        return reply(document(stored), headers={"ETag": f'"{stored.version}"'})

    async def create(self, call: Call) -> web.Response:
        model = self.model.parse(own_fields(self.model, an_object(call.body)))
        outcome = await self.put(call.client, model, only_new=True)
        call.name = getattr(model, self.key)
        response = await self._written(call, outcome)
        response.headers["Location"] = f"{call.request.rel_url.raw_path}/{quote(call.name, safe='')}"
        return response

    async def replace(self, call: Call) -> web.Response:
        fields = self._fields(call)
        if _is_conditional(call) or _has_masks(fields):
            return await self._rewrite(call, lambda old: unmasked(fields, old.to_dict() if old else None))
        return await self._written(call, await self.put(call.client, fields))

    async def edit(self, call: Call) -> web.Response:
        patch = self._fields(call)

        def patched(old: Model | None) -> Model:
            if old is None:
                raise Conflict(f"{self.kind} {safe_repr(call.name)} cannot be read; replace it with PUT")
            # Merged into the masked form, so that a secret cannot follow a new URL to another origin.
            fields = unmasked(_merge(masked(old.to_dict()), patch), old.to_dict())
            return old.replace(**{name: fields.get(name) for name in patch})

        return await self._rewrite(call, patched, must_exist=True)

    async def remove(self, call: Call) -> web.Response:
        options = dict(call.options or ())
        if _is_conditional(call) and (stored := await self._expected(call, must_exist=True)):
            options["if_version"] = stored.version
        if not await self.delete(call.client, call.name, **options):
            raise missing(self.kind, call.name)
        return web.Response(status=204)

    def _fields(self, call: Call) -> dict[str, Any]:
        fields = own_fields(self.model, an_object(call.body))
        given, name = fields.get(self.key), call.name
        if given not in (None, name):
            fix = "leave it out, since it cannot be changed"
            raise InvalidInput.at(
                self.key, f"is {safe_repr(given)}, but the path has {safe_repr(name)}; {fix}"
            )
        return fields | {self.key: name}

    async def _expected(self, call: Call, must_exist: bool) -> Any:
        """What is stored, or None, provided that it meets the request's conditions."""
        stored = await self.get(call.client, call.name)
        if stored is None and must_exist:
            raise missing(self.kind, call.name)
        what = f"{self.kind} {safe_repr(call.name)}"
        matching = {"*", stored.version} if stored else set()
        if "If-Match" in call.request.headers and not matching & _tags(call, "If-Match"):
            raise Modified(f"{what} has changed since it was read; read it again")
        if matching & _tags(call, "If-None-Match"):
            raise Modified(f"{what} exists already")
        return stored

    async def _rewrite(
        self, call: Call, build: Callable[[Model | None], object], must_exist: bool = False
    ) -> web.Response:
        """Store something that depends on what is stored, starting again if another write gets between."""
        while True:
            stored = await self._expected(call, must_exist)
            old = stored and self.definition(stored)
            new = build(old)
            try:
                outcome = await self.put(
                    call.client, new, if_version=stored and stored.version, only_new=not stored
                )
            except Conflict as error:
                if stored and not (old and isinstance(error, Modified)):
                    raise
            else:
                return await self._written(call, outcome)

    async def _written(self, call: Call, outcome: WriteResult) -> web.Response:
        response = await self.show(call)
        response.set_status(201 if outcome == "created" else 200)
        response.headers[OUTCOME_HEADER] = outcome
        return response


def _is_conditional(call: Call) -> bool:
    return "If-Match" in call.request.headers or "If-None-Match" in call.request.headers


def _tags(call: Call, header: str) -> set[str]:
    """A proxy that compresses makes an ETag weak, and people leave out its quotes. Neither changes it."""
    tags = ",".join(call.request.headers.getall(header, ())).split(",")
    return {tag.strip().removeprefix("W/").strip('"') for tag in tags}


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


JOBS = Records(Job, "id", Client.get, Client.put, Client.delete, Client.jobs_page, lambda one: one.definition)
GROUPS = Records(
    Group,
    "name",
    Client.get_group,
    Client.put_group,
    Client.delete_group,
    Client.groups_page,
    lambda one: one.group,
)
HOSTS = Records(
    Host,
    "name",
    Client.get_host,
    Client.put_host,
    Client.delete_host,
    Client.hosts_page,
    # The switch is outside the version, so an edit that does not name it must not write it back.
    lambda one: one.host.replace(enabled=None),
)
