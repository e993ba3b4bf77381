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
    return app
