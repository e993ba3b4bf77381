"""The dashboard: where each page is served, who may ask for it, and what shows when it fails."""

import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from multidict import CIMultiDict

from keyspace_cron.errors import Conflict, InvalidInput, NotFound, StoreRefused, StoreUnavailable
from keyspace_cron.web.access import Role, Site, is_same
from keyspace_cron.web.dashboard import actions, forms, front, pages, questions, render
from keyspace_cron.web.dashboard.render import Visit
from keyspace_cron.web.http import Endpoint, Refusal, Request, Response

log = logging.getLogger("keyspace_cron")

_GET, _POST = ("GET", "HEAD"), ("POST",)
_PLAIN_TEXT = "text/plain; charset=utf-8"
_FAILURES: dict[type[Exception], tuple[int, str]] = {
    InvalidInput: (400, "That request will not do"),
    NotFound: (404, "Not found"),
    Conflict: (409, "That cannot be done"),
    StoreUnavailable: (503, "Redis is not answering"),
    StoreRefused: (503, "Redis refused the request"),
}


class _Route(NamedTuple):
    handle: Callable[[Visit], Awaitable[Response]]
    methods: tuple[str, ...] = _GET
    needs: Role | None = "reader"


def endpoints(site: Site) -> dict[str, Endpoint]:
    routes = {
        "/": _Route(pages.overview),
        "/runs": _Route(pages.runs),
        "/run": _Route(pages.run),
        "/audit": _Route(pages.audit),
        "/nodes": _Route(pages.nodes),
        "/jobs": _Route(pages.jobs),
        "/job": _Route(pages.job),
        "/job-form": _Route(forms.job_form, _GET + _POST, "admin"),
        "/groups": _Route(partial(pages.groups_or_hosts, "group")),
        "/group": _Route(pages.group),
        "/group-form": _Route(partial(forms.group_or_host_form, "group"), _GET + _POST, "admin"),
        "/hosts": _Route(partial(pages.groups_or_hosts, "host")),
        "/host-form": _Route(partial(forms.group_or_host_form, "host"), _GET + _POST, "admin"),
        "/confirm": _Route(questions.confirm, needs="admin"),
        "/backfill": _Route(questions.backfill, needs="admin"),
        "/act": _Route(actions.act, _POST, "admin"),
    }
    return _with_common_routes(site, routes)


def front_endpoints(site: Site, namespaces: Sequence[Site]) -> dict[str, Endpoint]:
    return _with_common_routes(site, {"/": _Route(partial(_front_page, namespaces), needs=None)})


def _with_common_routes(site: Site, routes: dict[str, _Route]) -> dict[str, Endpoint]:
    render.templates()
    render.assets()
    common = {
        "/login": _Route(_login, _GET + _POST, needs=None),
        "/logout": _Route(_logout, _POST, needs=None),
        "/static/{name}": _Route(_static, needs=None),
        "": _Route(_add_slash, needs=None),
        "*": None,
    }
    return {path: partial(_answer, site, route) for path, route in (routes | common).items()}


async def no_such_namespace(site: Site, request: Request) -> Response:
    return await _no_such_page(Visit(site, request, None), None, "../" * request.path.count("/") + "../")


async def _answer(site: Site, route: _Route | None, request: Request) -> Response:
    is_public = route is not None and route.needs is None
    visit = Visit(site, request, None if is_public else await site.visitor(request))
    if route is None or request.method not in route.methods:
        return await _no_such_page(visit, route, "../" * (request.path.count("/") - 1))
    try:
        return await _turn_away(visit, route) or await route.handle(visit)
    except Refusal as refusal:
        return Response.of(str(refusal).encode(), _PLAIN_TEXT, refusal.status)
    except Exception as error:
        for kind, (status, title) in _FAILURES.items():
            if isinstance(error, kind):
                return await _error(visit, status, title, str(error))
        log.exception("the dashboard met a bug on %s", request.url.raw_path)
        return await _error(visit, 500, "Something went wrong", "The server's log has the details.")


async def _turn_away(visit: Visit, route: _Route) -> Response | None:
    """The page that refuses this visitor, if they may not go on. If they may, their form has been read."""
    if route.needs is None:
        return None
    if visit.visitor is None:
        return await _login_page(visit, visit.here if "GET" in route.methods else "./")
    if visit.visitor.outage:
        raise visit.visitor.outage
    if route.needs == "admin" and not visit.can_write:
        holder = "token" if visit.site.has_tokens else "user"
        return await _error(visit, 403, "Read only", f"This {holder} can look, but not change anything.")
    if visit.is_post:
        visit.form = await visit.request.form()
        if not is_same(visit.form.get("csrf", ""), visit.visitor.csrf):
            return await _refuse_form(visit)
    return None


async def _refuse_form(visit: Visit) -> Response:
    detail = "It is from another site or an earlier sign-in. Go back, reload the page and try again."
    return await _error(visit, 403, "The form was not accepted", detail)


async def _error(visit: Visit, status: int, title: str, detail: str, root: str = "") -> Response:
    retries = status == 503 and visit.request.method == "GET"
    return await visit.plain_page(
        "error", status, code=status, title=title, detail=detail, retries=retries, root=root
    )


async def _no_such_page(visit: Visit, route: _Route | None, root: str) -> Response:
    """A page for a browser, and one line for any other program."""
    status = 405 if route else 404
    if "text/html" in visit.request.headers.get("Accept", ""):
        return await _error(visit, status, "Not found", "There is no page at this address.", root)
    headers = {"Allow": ",".join(route.methods)} if route else {}
    return Response.of(f"{status}: {HTTPStatus(status).phrase}".encode(), _PLAIN_TEXT, status, headers)


async def _front_page(namespaces: Sequence[Site], visit: Visit) -> Response:
    rows = await front.rows(namespaces, visit.request)
    if visit.site.has_tokens:
        visit.visitor = await visit.site.visitor(visit.request)
    elif rows:
        visit.visitor = rows[0].visitor
    if visit.visitor is None:
        return await _login_page(visit, "./")
    return await visit.plain_page("front", rows=rows)


async def _login(visit: Visit) -> Response:
    if not visit.site.has_tokens:
        return visit.redirect("./")
    given = await visit.request.form() if visit.is_post else visit.query
    token, target = given.get("token", "").strip(), given.get("next", "./")
    response = visit.redirect(target)
    if await visit.site.sign_in(visit.request, response, token):
        return response
    if token:
        return await _login_page(visit, target, refused=True)
    return await visit.plain_page("login", target=target, refused=False)


async def _login_page(visit: Visit, target: str, *, refused: bool = False) -> Response:
    if visit.site.has_tokens:
        target = visit.request.home + target
        response = await visit.plain_page("login", 401, target=target, refused=refused)
    else:
        detail = "Sign in to the application as a user who may see this page, and then reload it."
        response = await _error(visit, 401, "No access", detail)
    response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _logout(visit: Visit) -> Response:
    site, request = visit.site, visit.request
    if not await site.may_sign_out(request, (await request.form()).get("csrf", "")):
        return await _refuse_form(visit)
    if not site.read_cookie(request, "session"):  # Another site's form comes without it.
        return visit.redirect("login")
    if await site.revoke(request):
        response = visit.redirect("login", "Signed out.")
    else:
        notice = "This browser has dropped its cookie. But Redis is away, so a copy of it would still work."
        response = visit.redirect("login", notice, "bad")
    site.write_cookie(request, response, "session", "", 0)
    return response


async def _add_slash(visit: Visit) -> Response:
    """Links are relative, so they would lead astray from a prefix without its last slash."""
    return Response(308, CIMultiDict(Location=f"./{quote(visit.request.url.name)}/"))


async def _static(visit: Visit) -> Response:
    asset = render.assets().get(visit.request.name)
    if asset is None:
        raise Refusal(404, "404: Not Found")
    # In a rolling deploy, a page from one release may ask a node of another.
    is_current = visit.query.get("v") == asset.version
    headers = render.HEADERS | ({"Cache-Control": "max-age=31536000, immutable"} if is_current else {})
    return Response.of(asset.body, asset.content_type, headers=headers)
