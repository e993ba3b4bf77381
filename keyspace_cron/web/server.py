"""Listens on a port, for as long as a block lasts."""

import errno
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from keyspace_cron.errors import KeyspaceCronError
from keyspace_cron.text import safe_repr

LAST_REQUESTS_S = 2  # how long a stopping server waits for requests under way
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a malformed request with a traceback and the offending line, which may hold a token."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


log = logging.getLogger("keyspace_cron.http")
log.addFilter(_is_our_fault)


@asynccontextmanager
async def serve(app: web.Application, host: str, port: int) -> AsyncIterator[str]:
    """Serve `app` and yield its base URL. Port 0 picks a free one."""
    # No access log: a login link has the token in its query.
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=LAST_REQUESTS_S)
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
