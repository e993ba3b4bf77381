"""Calling a webhook: one attempt is one HTTP request."""

import asyncio
import errno
import math
import socket
import ssl
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult

from keyspace_cron.targets.addresses import AddressRules
from keyspace_cron.targets.base import Call, Fail, Retry, RunContext, RunnerOptions, cut
from keyspace_cron.targets.webhook.request import Request

MAX_CONNECT_S = 10
MAX_RETRY_AFTER_S = 3600
MAX_READ_BYTES = 64 * 1024
MAX_BODY_WAIT_S = 0.5
# Below the idle limits of common servers (gunicorn's 2 s is among the shortest), so that we close first and
# never write to a connection that the server is just closing.
KEEP_ALIVE_S = 1.5


class _Refused(Exception):
    """The address rules forbid a connection. Not an OSError, which aiohttp would wrap and merge."""


class _Dropped(Exception):
    """The connection was lost. Not one of aiohttp's errors, so that it does not send the request again."""


class WebhookRunner:
    def __init__(self, options: RunnerOptions) -> None:
        self._sender = Sender(options.address_rules)

    def call(self, call: Call) -> Awaitable[None]:
        settings = call.settings
        if settings.prepared is None:
            settings.prepared = Request(settings.target_value, settings.address, settings.timeout_ms)
        return self._sender.send(settings.prepared, call.run, settings.arguments(call.arguments)[1])

    async def close(self) -> None:
        await self._sender.close()


class Sender:
    """Sends webhooks over one pool of connections. The caller limits concurrency and enforces the timeout."""

    def __init__(self, rules: AddressRules) -> None:
        self._rules = rules
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: Request, run: RunContext, kwargs: Mapping[str, Any]) -> None:
        """Return on a 2xx reply; otherwise raise Retry or Fail, with a reason that is safe to show."""
        session = self._session or self._open_session()
        try:
            url, headers, body = request.build(run, kwargs)
            response = await session.request(
                request.method,
                url,
                headers=headers,
                data=body,
                allow_redirects=False,
                timeout=_connect_timeout(request.timeout_ms),
                middlewares=None if request.method == "POST" else (_send_once,),
            )
        except Exception as error:
            failure = _failure(error, request)
        else:
            try:
                if 200 <= response.status < 300:
                    if not response.content.is_eof():
                        await _read_some(response, request)  # only a finished reply frees its connection
                    return
                failure = _rejection(response, await _read_some(response, request), request, run)
            finally:
                response.close()  # a finished reply has already handed its connection back to the pool
        # Raised out here so that it has no `__context__`: aiohttp's errors hold the URL and the headers.
        raise failure

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    def _open_session(self) -> aiohttp.ClientSession:
        connector = aiohttp.TCPConnector(
            limit=0,
            keepalive_timeout=KEEP_ALIVE_S,
            resolver=_Resolver(self._rules),
            socket_factory=self._open_socket,
        )
        self._session = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False, trust_env=False
        )
        return self._session

    def _open_socket(self, address_info: aiohttp.AddrInfoType) -> socket.socket:
        """Every connection passes here with its final address, whether the URL had a name or a number."""
        family, kind, protocol, _, address = address_info
        if refusal := self._rules.refusal(str(address[0])):
            raise _Refused(refusal)
        return socket.socket(family, kind, protocol)


class _Resolver(aiohttp.ThreadedResolver):
    """Leaves out refused addresses, so that a name which also has permitted ones still works."""

    def __init__(self, rules: AddressRules) -> None:
        super().__init__()
        self._rules = rules

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        # With none left, opening the socket gives the reason.
        return [result for result in found if not self._rules.refusal(result["host"])] or found[:1]


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """aiohttp would silently repeat a GET, PUT or DELETE whose connection drops, even with `retries=0`."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _Dropped from None


@lru_cache(maxsize=64)
def _connect_timeout(timeout_ms: int) -> aiohttp.ClientTimeout:
    """Connecting ends before the attempt does, so an attempt that times out has sent its request."""
    connect_s = min(MAX_CONNECT_S, timeout_ms * 0.8 / 1000)
    return aiohttp.ClientTimeout(total=None, connect=connect_s, ceil_threshold=math.inf)


async def _read_some(response: aiohttp.ClientResponse, request: Request) -> bytes:
    """The start of the body. The status has settled the outcome, so a slow or broken body is no error."""
    body = bytearray()
    with suppress(Exception):
        async with asyncio.timeout(min(MAX_BODY_WAIT_S, request.timeout_ms * 0.1 / 1000)):
            while len(body) < MAX_READ_BYTES and (chunk := await response.content.read(MAX_READ_BYTES)):
                body += chunk
    return bytes(body)


def _rejection(
    response: aiohttp.ClientResponse, body: bytes, request: Request, run: RunContext
) -> Retry | Fail:
    status = response.status
    reason = f"HTTP {status} from {request.origin}"
    if 300 <= status < 400:
        reason += ": redirects are not followed"  # the body would repeat the new URL
    elif response.headers.get("Content-Encoding", "identity").lower() != "identity":
        reason += ": (compressed body)"
    elif text := body.decode(errors="replace").strip():
        reason += f": {request.mask(text, run)}"
    if status in (408, 429) or 500 <= status < 600:
        return Retry(cut(reason), after=retry_after_s(response.headers.get("Retry-After", ""), time.time()))
    return Fail(cut(reason))


def retry_after_s(header: str, now_s: float) -> int | None:
    """The wait that a Retry-After header asks for. None leaves it to the job's backoff."""
    header = header.strip()
    try:
        if header.replace(".", "", 1).isdecimal():
            wait_s = float(header)
        else:
            date = parsedate_to_datetime(header)
            wait_s = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now_s
    except (ValueError, OverflowError):
        return None
    return math.ceil(min(wait_s, MAX_RETRY_AFTER_S)) if wait_s > 0 else None


def _failure(error: Exception, request: Request) -> Retry | Fail:
    """A plain phrase of our own: the text of aiohttp's errors can hold the whole URL."""
    origin = request.origin
    match error:
        case Fail():
            return Fail(str(error))
        case _Refused():
            return Fail(f"not allowed to call {origin}: {error}; the node's `allow` option can permit it")
        case TimeoutError():
            connect_s = _connect_timeout(request.timeout_ms).connect
            return Retry(f"cannot connect to {origin} within {connect_s:g} s")
        case aiohttp.ClientConnectorCertificateError():
            problem = getattr(error.certificate_error, "verify_message", "it cannot be verified")
            return Retry(f"bad certificate at {origin}: {problem}")
        case aiohttp.ClientConnectorDNSError():
            return Retry(f"cannot resolve the host of {origin}")
        case aiohttp.ClientConnectorError(os_error=ssl.SSLError() as cause):
            return Retry(f"TLS handshake with {origin} failed ({cause.reason or 'no reason given'})")
        case aiohttp.ClientConnectorError(errno=errno.ECONNREFUSED):
            return Retry(f"connection refused by {origin}")
        case aiohttp.ClientConnectorError():
            return Retry(f"cannot connect to {origin} ({errno.errorcode.get(error.errno or 0, 'no route')})")
        case _Dropped() | aiohttp.ClientConnectionError() | OSError():
            return Retry(f"connection to {origin} closed before a reply")
        case aiohttp.ClientResponseError():
            return Fail(f"the reply from {origin} is not valid HTTP")
        case _:
            return Fail(f"cannot make a request to {origin}: check its URL, headers and body")
