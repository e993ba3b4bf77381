"""The pages about groups and hosts: their lists, one group, and their forms."""

from collections.abc import Awaitable, Callable
from typing import Any

from keyspace_cron.errors import NotFound
from keyspace_cron.model.views import Page
from keyspace_cron.present.documents import document
from keyspace_cron.web.dashboard import forms
from keyspace_cron.web.dashboard.forms import Form
from keyspace_cron.web.dashboard.jobs import job_rows
from keyspace_cron.web.dashboard.render import ROWS, Visit, link
from keyspace_cron.web.http import Response

_Operation = Callable[..., Awaitable[Any]]


async def groups(visit: Visit) -> Response:
    found = await visit.client.groups_page(cursor=_name_cursor(visit), limit=ROWS)
    return await _names_page(visit, "groups", found, [stored.group.name for stored in found.items])


async def hosts(visit: Visit) -> Response:
    found = await visit.client.hosts_page(cursor=_name_cursor(visit), limit=ROWS)
    return await _names_page(visit, "hosts", found, [stored.host.name for stored in found.items])


def _name_cursor(visit: Visit) -> str:
    """Names are listed in order, so those with a prefix follow the last possible name before it."""
    prefix = visit.query.get("q", "").strip()
    before = prefix[:-1] + chr(max(ord(prefix[-1]) - 1, 0)) + "\U0010ffff" if prefix else ""
    return visit.query.get("cursor") or before


async def _names_page(visit: Visit, template: str, found: Page[Any], names: list[str]) -> Response:
    prefix = visit.query.get("q", "").strip()
    items = [item for item, name in zip(found.items, names, strict=True) if name.startswith(prefix)]
    return await visit.page(
        template,
        stats=await visit.client.stats(),
        found=Page(items, found.next if len(items) == len(names) else None),
        q=prefix,
        cursor=visit.query.get("cursor", ""),
    )


async def group(visit: Visit) -> Response:
    client, name = visit.client, visit.query.get("name", "")
    stored = await client.get_group(name)
    if stored is None:
        raise NotFound.named("group", name)
    own = document(stored.group).items()
    settings = [(field, value, "") for field, value in own if field not in ("name", "description")]
    return await visit.page(
        "group",
        stored=stored,
        settings=forms.settings_rows(settings),
        found=await job_rows(client, 20, group=name, state="failing" if stored.failing else ""),
        stats=await client.stats(),
    )


async def group_form(visit: Visit) -> Response:
    return await _form(visit, "group", forms.GROUP, visit.client.get_group, visit.client.put_group)


async def host_form(visit: Visit) -> Response:
    return await _form(visit, "host", forms.HOST, visit.client.get_host, visit.client.put_host)


async def _form(
    visit: Visit, kind: str, sections: forms.Sections, get: _Operation, put: _Operation
) -> Response:
    name = visit.query.get("name", "")
    stored = await get(name) if name else None
    if name and not stored:
        raise NotFound.named(kind, name)
    old = getattr(stored, kind).to_dict() if stored else None
    form = Form.of(visit, sections, old, stored.version if stored else "")

    async def store(model: dict[str, Any]) -> Response:
        await put(model, **form.guard)
        if kind == "group":
            return visit.redirect(link("group", name=model["name"]), "Saved the group.")
        return visit.redirect("hosts", f"Saved host {model['name']}.")

    if visit.is_post and (saved := await form.save(form.read(name=name), store)):
        return saved
    back = link("group", name=name) if name and kind == "group" else f"{kind}s"
    return await form.show(visit, "form", kind=kind, name=name, back=back, stats=await visit.client.stats())
