"""How pages are shown: the answer to a visit, the templates, and the static files.

Every page lives directly under the dashboard's root, with ids in the query. So each link can be a bare
relative one, which works under any prefix, and no id can be mistaken for a path.
"""

import asyncio
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial
from hashlib import sha256
from importlib.resources import files
from secrets import token_hex
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup
from multidict import CIMultiDict, MultiDict, MultiMapping

from keyspace_cron.client.client import Client
from keyspace_cron.model.run import Run
from keyspace_cron.model.targets import TARGETS
from keyspace_cron.model.views import Pause
from keyspace_cron.present import words
from keyspace_cron.present.readers import for_reader
from keyspace_cron.present.words import RUN_TONES, Tone, exact, relative
from keyspace_cron.text import counted
from keyspace_cron.timing.kinds import KINDS, kind_of
from keyspace_cron.web.access import Site, Visitor
from keyspace_cron.web.http import Request, Response

ROWS = 40  # The length of a list's page.
FIRES = 5  # How many of a job's next fires are shown.
_SLICE_S = 0.0003
_OWN_PAGE = re.compile(r"(?:ns/(?!(?:\.|%2[Ee])+/)[\w.%-]+/)?(?:\./|[a-z-]+)(?:\?[!-~]*)?", re.ASCII)
_CONTENT_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


@dataclass
class Visit:
    """One request for a page, and the ways to answer it."""

    site: Site
    request: Request
    visitor: Visitor | None  # None until they have signed in.
    form: MultiMapping[str] = field(default_factory=MultiDict)

    @cached_property
    def client(self) -> Client:
        return self.site.client_for(self.visitor)

    @property
    def can_write(self) -> bool:
        return bool(self.visitor and self.visitor.viewer.can_write)

    @property
    def query(self) -> MultiMapping[str]:
        return self.request.query

    @property
    def is_post(self) -> bool:
        return self.request.method == "POST"

    def visible(self, view: Any) -> Any:
        """As much of a stored job or group as this visitor may see."""
        return view if self.can_write else for_reader(view)

    @property
    def here(self) -> str:
        """A relative link to the page that was asked for."""
        query = self.request.url.raw_query_string
        return (self.request.url.name or "./") + (f"?{query}" if query else "")

    async def page(self, template: str, /, status: int = 200, **values: Any) -> Response:
        """A page under the namespace's totals. They are read here, unless `stats` is among the values."""
        values["stats"] = values.get("stats") or await self.client.stats()
        return await self.plain_page(template, status, **values)

    async def plain_page(self, template: str, /, status: int = 200, **values: Any) -> Response:
        """A page that needs no Redis. It renders in slices, for a node may share the event loop."""
        # A refresh in another tab must not take the notice that is meant for this one.
        is_refresh = "Dashboard-Refresh" in self.request.headers
        notice = "" if is_refresh else self.site.read_cookie(self.request, "notice")
        context = {
            "namespace": self.site.namespace,
            "has_front": bool(self.request.home),
            "visitor": self.visitor,
            "can_write": self.can_write,
            "here": self.here,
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
        response = Response.of(body, "text/html; charset=utf-8", status, HEADERS)
        if notice:
            self.site.write_cookie(self.request, response, "notice", "", 0)
        return response

    def redirect(self, target: str, notice: str = "", tone: Tone = "good") -> Response:
        """The notice travels in a cookie, so no link can fake one."""
        response = Response(303, CIMultiDict(HEADERS, Location=own_page(target)))
        if notice:
            value = quote(f"{tone}:{notice}".encode()[:900], "")
            self.site.write_cookie(self.request, response, "notice", value, 30)
        return response


def link(page: str, /, **query: object) -> str:
    pairs = "&".join(f"{name}={quote(str(value), safe='')}" for name, value in query.items() if value)
    return f"{page}?{pairs}" if pairs else page


def own_page(target: str) -> str:
    """The target if it is a link within the dashboard, or else the overview."""
    return target if _OWN_PAGE.fullmatch(target) else "./"


def pause_id(pause: Pause | None) -> str:
    """What tells a pause from a later one, since every change of a pause renews its time."""
    return pause.at.isoformat() if pause and pause.at else "none"


class Asset(NamedTuple):
    body: bytes
    content_type: str
    version: str


@cache
def assets() -> dict[str, Asset]:
    found = {}
    for file in (files(__package__) / "static").iterdir():
        if content_type := _CONTENT_TYPES.get(file.name.rpartition(".")[2]):
            body = file.read_bytes() + (_rules_for_kinds() if file.name == "base.css" else b"")
            found[file.name] = Asset(body, f"{content_type}; charset=utf-8", sha256(body).hexdigest()[:10])
    return found


def _rules_for_kinds() -> bytes:
    """CSS cannot match one element's attribute against another's, so each kind needs a rule of its own."""
    rule = "form:has([type=radio][value={0}]:checked) [data-when~={0}] {{ display: block; }}\n"
    return "".join(map(rule.format, (*KINDS, *TARGETS, "none"))).encode()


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
        pause_id=pause_id,
        nonce=lambda: token_hex(8),
        words=words,
        counted=counted,
        kind_of=kind_of,
        time=_time,
        stamp=_stamp,
        strip=_strip,
        asset=lambda name: f"static/{name}?v={assets()[name].version}",
    )
    environment.filters["json"] = partial(json.dumps, indent=2, ensure_ascii=False)
    environment.filters["number"] = "{:,}".format
    return {name: environment.get_template(name) for name in environment.list_templates(["html"])}


def _time(moment: datetime, now: datetime) -> Markup:
    text = relative(moment, now).replace("<", "&lt;")
    return Markup(f'<time datetime="{moment.isoformat()}" title="{exact(moment)}">{text}</time>')


def _stamp(moment: datetime, now: datetime) -> Markup:
    """A time from now, with the exact one under it, since a finger or a keyboard cannot hover."""
    return _time(moment, now) + Markup(f'<small class="exact">{moment:%Y-%m-%d %H:%M:%S %Z}</small>')


def _strip(runs: list[Run]) -> Markup:
    """Runs as bars, oldest first. Not a macro, because a page has hundreds; it holds no user's text."""
    bars = "".join(
        f'<i class="{RUN_TONES[run.status]}" '
        f'title="{run.status}, {run.scheduled_at.isoformat(" ")[:19]} UTC"></i>'
        for run in reversed(runs)
    )
    statuses = [run.status for run in runs]
    summary = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    return Markup(
        f'<span class="strip" role="img" aria-label="Recent runs: {summary or "none"}">{bars}</span>'
    )
