"""Where each page of the dashboard is served, who may ask for it, and what shows when it fails."""

import logging
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from keyspace_cron.errors import Conflict, InvalidInput, NotFound, StoreRefused, StoreUnavailable
from keyspace_cron.timing.schedule import describe
from keyspace_cron.web.access import TOKENS
from keyspace_cron.web.dashboard import actions, editing, pages, render, session

log = logging.getLogger("keyspace_cron")

_PAGES: dict[str, Handler] = {
    "/jobs": pages.jobs,
    "/job": pages.job,
    "/runs": pages.runs,
    "/groups": pages.groups,
    "/group": pages.group,
    "/hosts": pages.hosts,
    "/nodes": pages.nodes,
}
_FORMS: dict[str, Handler] = {
    "/job-form": editing.job_form,
    "/group-form": editing.group_form,
    "/host-form": editing.host_form,
}
_FAILURES: dict[type[Exception], tuple[int, str]] = {
    InvalidInput: (400, "That request will not do"),
    NotFound: (404, "Not found"),
    Conflict: (409, "That cannot be done"),
    StoreUnavailable: (503, "Redis is not answering"),
    StoreRefused: (503, "Redis refused the request"),
}


def add_dashboard(app: web.Application) -> None:
    render.templates()
    render.assets()
    describe(
        {"cron": "0 9 * * MON"}
    )  # loads the library behind it now, not in a request that a node waits behind
    router = app.router
    router.add_get("/", _guarded(pages.overview), name="dashboard")
    router.add_get("", _add_slash)  # reached only when the application is mounted under a prefix
    router.add_get("/static/{name}", _static)
    router.add_get("/login", _login)
    router.add_post("/login", _login)
    router.add_post("/logout", _guarded(_logout))
    router.add_post("/act", _guarded(actions.act, writes=True))
    for path, handler in _PAGES.items():
        router.add_get(path, _guarded(handler))
    for path, handler in _FORMS.items():
        router.add_get(path, _guarded(handler, writes=True))
        router.add_post(path, _guarded(handler, writes=True))
    app.middlewares.append(_no_such_page)


def _guarded(handler: Handler, *, writes: bool = False) -> Handler:
    async def guard(request: web.Request) -> web.StreamResponse:
        visitor = session.visitor(request)
        if visitor is None:
            return await _login_page(request, render.here(request) if request.method != "POST" else "./")
        if writes and not visitor.can_write:
            return await _error(request, 403, "Read only", "This token can look, but not change anything.")
        if request.method == "POST":
            given = render.first_values(await render.posted(request)).get("csrf", "")
            if not session.is_same(given, visitor.csrf):
                detail = "It is from another site or an earlier sign-in. Reload the page and try again."
                return await _error(request, 403, "The form was not accepted", detail)
        try:
            return await handler(request)
        except Exception as error:
            for kind, (status, title) in _FAILURES.items():
                if isinstance(error, kind):
                    return await _error(request, status, title, str(error))
            log.exception("the dashboard met a bug on %s", request.rel_url.raw_path)
            return await _error(request, 500, "Something went wrong", "The server's log has the details.")

    return guard


async def _error(request: web.Request, status: int, title: str, detail: str, root: str = "") -> web.Response:
    retries = status == 503 and request.method == "GET"
    return await render.page(
        request, "error", status, code=status, title=title, detail=detail, retries=retries, root=root
    )


@web.middleware
async def _no_such_page(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.match_info.http_exception and "text/html" in request.headers.get("Accept", ""):
        path = request.rel_url.raw_path.removeprefix(request.app.router["dashboard"].canonical)
        if not path.startswith(("api/", "metrics", "openapi.json")):
            status, root = request.match_info.http_exception.status, "../" * path.count("/")
            return await _error(request, status, "Not found", "There is no page at this address.", root)
    return await handler(request)


async def _login(request: web.Request) -> web.Response:
    given = render.first_values(await render.posted(request)) if request.method == "POST" else request.query
    token, target = given.get("token", "").strip(), given.get("next", "./")
    if role := request.app[TOKENS].role(token):
        response = render.redirect(request, target)
        session.sign_in(request, response, role)
        return response
    if token:
        return await _login_page(request, target, refused=True)
    return await render.page(request, "login", target=target, refused=False)


async def _login_page(request: web.Request, target: str, *, refused: bool = False) -> web.Response:
    response = await render.page(request, "login", 401, target=target, refused=refused)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _logout(request: web.Request) -> web.Response:
    response = render.redirect(request, "login", "Signed out.")
    session.write_cookie(request, response, "session", "", 0)
    return response


async def _add_slash(request: web.Request) -> web.Response:
    return web.Response(status=308, headers={"Location": f"./{quote(request.rel_url.name)}/"})


async def _static(request: web.Request) -> web.Response:
    asset = render.assets().get(request.match_info["name"])
    if asset is None:
        raise web.HTTPNotFound
    # In a rolling deploy, a page from one release may ask a node of another.
    is_current = request.query.get("v") == asset.version
    headers = render.HEADERS | ({"Cache-Control": "max-age=31536000, immutable"} if is_current else {})
    return web.Response(body=asset.body, content_type=asset.content_type, charset="utf-8", headers=headers)
