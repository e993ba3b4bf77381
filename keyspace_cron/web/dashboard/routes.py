"""Where each page of the dashboard is served."""

from aiohttp import web


def add_dashboard(app: web.Application) -> None:
    app.router.add_get("/", _to_api)


async def _to_api(request: web.Request) -> web.Response:
    raise web.HTTPFound("openapi.json")
