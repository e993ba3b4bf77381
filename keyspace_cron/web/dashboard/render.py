"""Turns a template into a response without holding up a node that shares the event loop.

Every page lives directly under the dashboard's root, with ids in the query. So each link can be a bare
relative one, which works under any prefix, and no id can be mistaken for a path.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from keyspace_cron.model.run import Run
from keyspace_cron.present.words import exact, length, relative, target_name, waiting_for
from keyspace_cron.text import counted
from keyspace_cron.web.access import CLIENT
from keyspace_cron.web.dashboard import session, words

_SLICE_S = 0.0003
_OWN_PAGE = re.compile(r"(?:\./|[a-z-]+)(?:\?[!-~]*)?")
_CONTENT_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Asset(NamedTuple):
    body: bytes
    content_type: str
    version: str


@cache
def assets() -> dict[str, Asset]:
    found = {}
    for file in (files(__package__) / "static").iterdir():
        if content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
            body = file.read_bytes()
            found[file.name] = Asset(body, content_type, sha256(body).hexdigest()[:10])
    return found


def link(page: str, /, **query: object) -> str:
    pairs = "&".join(f"{name}={quote(str(value), safe='')}" for name, value in query.items() if value)
    return f"{page}?{pairs}" if pairs else page


def here(request: web.Request) -> str:
    """A relative link to the page that was asked for."""
    query = request.rel_url.raw_query_string
    return (request.rel_url.name or "./") + (f"?{query}" if query else "")


def own_page(target: str) -> str:
    """The target if it is a link within the dashboard, or else the overview."""
    return target if _OWN_PAGE.fullmatch(target) else "./"


def _time(moment: datetime, now: datetime) -> Markup:
    text = relative(moment, now).replace("<", "&lt;")
    return Markup(f'<time datetime="{moment.isoformat()}" title="{exact(moment)}">{text}</time>')


def _strip(runs: list[Run]) -> Markup:
    """Runs as bars, oldest first. Not a macro, because a page has hundreds; it holds no user's text."""
    bars = "".join(
        f'<i class="{words.RUN_TONES[run.status]}" '
        f'title="{run.status}, {run.scheduled_at.isoformat(" ")[:19]} UTC"></i>'
        for run in reversed(runs)
    )
    statuses = [run.status for run in runs]
    summary = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    return Markup(
        f'<span class="strip" role="img" aria-label="Recent runs: {summary or "none"}">{bars}</span>'
    )


@cache
def templates() -> Mapping[str, Template]:
    """All of them, compiled at start-up so that no request pays for that."""
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        link=link,
        words=words,
        counted=counted,
        duration=length,
        exact=exact,
        relative=relative,
        target_name=target_name,
        waiting_for=waiting_for,
        time=_time,
        strip=_strip,
        asset=lambda name: f"static/{name}?v={assets()[name].version}",
    )
    environment.filters["number"] = "{:,}".format
    return {name: environment.get_template(name) for name in environment.list_templates(["html"])}


async def page(request: web.Request, template: str, /, status: int = 200, **values: Any) -> web.Response:
    visitor = session.visitor(request)
    # A refresh in another tab must not take the notice that is meant for this one.
    notice = "" if "Dashboard-Refresh" in request.headers else session.read_cookie(request, "notice")
    context = {
        "namespace": request.app[CLIENT].namespace,
        "visitor": visitor,
        "can_write": bool(visitor and visitor.can_write),
        "here": here(request),
        "root": "",
        "stats": None,
        "notice": unquote(notice).partition(":")[::2] if notice else None,
    }
    chunks = []
    pause_at_s = 0.0
    for chunk in templates()[f"{template}.html"].generate(context | values):
        chunks.append(chunk)
        if time.perf_counter() > pause_at_s:
            await asyncio.sleep(0)
            pause_at_s = time.perf_counter() + _SLICE_S
    body = "".join(chunks).encode(errors="replace")
    response = web.Response(
        body=body, status=status, content_type="text/html", charset="utf-8", headers=HEADERS
    )
    if notice:
        session.write_cookie(request, response, "notice", "", 0)
    return response


def redirect(request: web.Request, target: str, notice: str = "", tone: words.Tone = "good") -> web.Response:
    """The notice travels in a cookie, so no link can fake one."""
    response = web.Response(status=303, headers=HEADERS | {"Location": own_page(target)})
    if notice:
        session.write_cookie(request, response, "notice", quote(f"{tone}:{notice}".encode()[:900], ""), 30)
    return response


async def posted(request: web.Request) -> dict[str, list[str]]:
    """A form's text fields, with the line ends that a textarea shows."""
    try:
        data = await request.post()
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form could not be read.") from None
    fields: dict[str, list[str]] = {}
    for name, value in data.items():
        if isinstance(value, str):
            fields.setdefault(name, []).append(value.replace("\r\n", "\n"))
    return fields


def first_values(fields: Mapping[str, list[str]]) -> dict[str, str]:
    return {name: values[0] for name, values in fields.items()}
