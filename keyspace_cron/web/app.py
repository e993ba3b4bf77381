"""The aiohttp application: the API, the monitoring endpoints and the dashboard."""

from typing import TYPE_CHECKING

from aiohttp import web

from keyspace_cron.client.client import Client
from keyspace_cron.web.access import CLIENT, NODE, TOKENS, Tokens
from keyspace_cron.web.api.routes import ROUTES
from keyspace_cron.web.api.routing import add_routes
from keyspace_cron.web.dashboard.routes import add_dashboard

if TYPE_CHECKING:
    from keyspace_cron.node.scheduler import Scheduler


def create_app(
    client: Client, *, token: str, read_token: str | None = None, node: "Scheduler | None" = None
) -> web.Application:
    """An application to serve as it is, or to mount with `add_subapp`. The caller closes the client.

    With a `node`, /readyz and /metrics report on it.
    """
    app = web.Application()
    app[CLIENT], app[NODE], app[TOKENS] = client, node, Tokens(token, read_token)
    add_routes(app, ROUTES)
    add_dashboard(app)
    app.on_response_prepare.append(_discard_unread)
    return app


async def _discard_unread(request: web.Request, response: web.StreamResponse) -> None:
    """aiohttp would decompress all the rest of a refused body, on the loop that a node may be using."""
    if "Content-Encoding" in request.headers and not request.content.is_eof():
        request.protocol.close()  # what still arrives is dropped unparsed, and the response still goes out
        response.force_close()
        response.headers["Connection"] = "close"
