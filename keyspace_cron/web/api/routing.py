"""What every API request goes through: its token, its method, its input, and its errors.

This wraps the API's own handlers and is no middleware, so it cannot touch the dashboard's routes or those of
an application that the API is mounted in.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from keyspace_cron.client.client import Client
from keyspace_cron.errors import InvalidInput, KeyspaceCronError
from keyspace_cron.model.base import Model
from keyspace_cron.text import safe_repr
from keyspace_cron.web.access import CLIENT, TOKENS, Role
from keyspace_cron.web.api.bodies import MAX_REQUEST_BYTES, MIB, an_object, read_json
from keyspace_cron.web.api.problems import Refusal, problem

log = logging.getLogger("keyspace_cron")

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass(slots=True)
class Call:
    """A request that has passed its checks."""

    request: web.Request
    client: Client
    name: str  # the id or name in the path
    options: Any  # an instance of the route's model
    body: Any


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    operation: str  # its id in the OpenAPI document
    summary: str
    handle: Callable[[Call], Awaitable[web.Response]]
    replies: Mapping[int, str]  # by status: a schema's name, several joined by "|", a media type, or nothing
    options: type[Model] | None = None  # from the query; also from the body of a POST that has no other
    body: str = ""  # its schema, as for replies
    needs: Role | None = "admin"
    versioned: bool = False  # whether it takes If-Match and gives an ETag
    reads_query: bool = False  # whether the handler reads the query itself

    @property
    def in_api(self) -> bool:
        return self.path.startswith("/api/")


def add_routes(app: web.Application, routes: Iterable[Route]) -> None:
    by_path: dict[str, dict[str, Route]] = {}
    for route in routes:
        by_path.setdefault(route.path, {})[route.method] = route
    for path, methods in by_path.items():
        # aiohttp's own pattern for a variable would refuse a name with braces in it.
        app.router.add_route("*", path.replace("}", ":[^/]+}"), _endpoint(methods))
    app.router.add_route("*", "/api/{rest:(?s:.*)}", _endpoint({}))


def _endpoint(methods: Mapping[str, Route]) -> Handler:
    async def endpoint(request: web.Request) -> web.Response:
        try:
            route = _admit(request, methods)
            response = await route.handle(await _call(request, route))
        except KeyspaceCronError as error:
            response = problem(error)
        except Exception:
            log.exception("the HTTP API met a bug")
            response = problem(Refusal(500, "keyspace-cron met a bug; the server's log has the details"))
        response.headers.update(_HEADERS)
        return response

    return endpoint


def _admit(request: web.Request, methods: Mapping[str, Route]) -> Route:
    route = methods.get("GET" if request.method == "HEAD" else request.method)
    if route and route.needs is None:
        return route
    scheme, _, token = request.headers.get("Authorization", "").strip().partition(" ")
    role = request.app[TOKENS].role(token) if scheme.lower() == "bearer" else None
    if role is None:
        cause = "the token is wrong" if token and scheme.lower() == "bearer" else "a token is required"
        raise Refusal(401, f"{cause}; send it as Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})
    if not methods:
        raise Refusal(404, "there is no such route; see /openapi.json, and write a / in an id as %2F")
    if route is None:
        allowed = ", ".join(methods)
        raise Refusal(405, f"this route takes {allowed}, not {safe_repr(request.method)}", {"Allow": allowed})
    if route.needs == "admin" and role != "admin":
        raise Refusal(403, "this token may only read")
    return route


async def _call(request: web.Request, route: Route) -> Call:
    body = options = None
    takes_options_in_body = route.options and route.method == "POST" and not route.body
    if route.body or route.method == "POST":
        body = await read_json(request, MAX_REQUEST_BYTES if route.needs == "admin" else MIB)
    if route.options:
        in_body = an_object(body) if takes_options_in_body and body is not None else {}
        options = route.options.parse(query_of(request) | in_body)
    elif route.in_api and not route.reads_query and (request.query_string or (body and not route.body)):
        # To pass over `?dry_run=true` or `{"until": "2h"}` would do something other than what was asked.
        raise InvalidInput("this route takes no options; leave them out")
    return Call(request, request.app[CLIENT], next(iter(request.match_info.values()), ""), options, body)


def query_of(request: web.Request, repeatable: str = "") -> dict[str, Any]:
    """The query's fields. An empty one counts as not given."""
    given: dict[str, Any] = {}
    for name, value in request.query.items():
        if not value.strip():
            continue
        if name == repeatable:
            given.setdefault(name, []).append(value)
        elif given.setdefault(name, value) != value:
            raise InvalidInput.at("", f"{safe_repr(name)} is in the query twice; keep one")
    return given
