"""The adapter for aiohttp: an application to serve or to mount, and a server for it."""

import errno
import logging
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from keyspace_cron.client.client import Client
from keyspace_cron.errors import KeyspaceCronError
from keyspace_cron.text import safe_repr
from keyspace_cron.web.api.callbacks import hide_tokens
from keyspace_cron.web.http import Request, Router
from keyspace_cron.web.routing import listed, router_for
from keyspace_cron.web.tokens import Tokens

if TYPE_CHECKING:
    from keyspace_cron.node.scheduler import Scheduler

LAST_REQUESTS_S = 2  # How long a stopping server waits for requests under way.
# A browser sends the cookies of every application on this host, and proxies add headers of their own.
_LIMITS: dict[str, Any] = {"max_line_size": 64 * 1024, "max_field_size": 64 * 1024, "max_headers": 256}
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def create_app(
    client: Client | Iterable[Client],
    *,
    token: str | None = None,
    read_token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    node: "Scheduler | None" = None,
) -> web.Application:
    """An application to serve as it is, or to mount with `add_subapp`. The caller closes the clients.

    It needs a `token`, a `token_file` or both. With a `node`, /readyz and /metrics report on it.
    """
    logging.getLogger("aiohttp.access").addFilter(hide_tokens)  # Whoever serves it may keep an access log.
    return app_for(router_for(listed(client, Client), Tokens(token, read_token, token_file), node))


def app_for(router: Router) -> web.Application:
    async def handle(request: web.Request) -> web.Response:
        response = await router.respond(
            Request(
                request.method,
                request.rel_url,
                request.headers,
                _chunks(request) if request.body_exists else None,
                request.scheme,
                prefix=root.canonical.removesuffix("/"),
            )
        )
        return web.Response(status=response.status, headers=response.headers, body=response.body or None)

    app = web.Application()
    # Mounting puts the prefix in front of each resource's path, which is how `handle` learns it.
    root = app.router.add_resource("")
    root.add_route("*", handle)
    app.router.add_route("*", "/{path:(?s:.*)}", handle)
    app.on_response_prepare.append(_discard_unread)
    return app


async def _chunks(request: web.Request) -> AsyncIterator[bytes]:
    try:
        if not request.can_read_body:  # A middleware of the outer application has read it, and it was kept.
            yield await request.read()
        while chunk := await request.content.readany():
            yield chunk
    except (web.RequestPayloadError, HttpProcessingError) as error:
        raise ConnectionError from error


async def _discard_unread(request: web.Request, response: web.StreamResponse) -> None:
    """aiohttp would decompress all the rest of a refused body, on the loop that a node may be using."""
    if "Content-Encoding" in request.headers and not request.content.is_eof():
        request.protocol.close()  # What still arrives is dropped unparsed, and the response goes out.
        response.force_close()
        response.headers["Connection"] = "close"


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a traceback and the offending line, which may hold a token."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


log = logging.getLogger("keyspace_cron.http")
log.addFilter(_is_our_fault)


@asynccontextmanager
async def serve(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    """Serve `app` and yield its base URL. Port 0 picks a free one."""
    # No access log: a login link has a token in its query, and a callback has one in its path.
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=LAST_REQUESTS_S, **_LIMITS)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except (OSError, OverflowError, UnicodeError) as error:
            raise KeyspaceCronError(
                f"cannot listen on {safe_repr(host)}, port {port}: {_cause(error)}"
            ) from None
        address, port = min(runner.addresses, key=len)[:2]  # IPv4, if a name has both
        address = _LOOPBACK_OF.get(address, address)
        yield f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
    finally:
        await runner.cleanup()


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None) or 0
    if number == errno.EADDRINUSE:
        return "it is in use; stop what listens there, or choose another port"
    cause = os.strerror(number).lower() if number > 0 else "there is no such address"
    return f"{cause}; give an address of this machine and a free port"
